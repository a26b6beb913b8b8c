"""Intervals and paired tests, against SciPy, against plain resampling, and by simulation."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.interval_coverage import SIMULATED, coverage, detections, estimate, mean_of
from tests.jobs.multitask.test_job import HEADS, example
from treadle import jobs
from treadle.jobkit.resampling import Proportion, mean_ap_bootstrap
from treadle.jobkit.scoring import estimate_interval
from treadle.jobs.multitask.evaluation import head_scores, score_bootstrap


def proportion(hits):
    return Proportion(np.array(hits, bool)).estimate("m", np.mean(hits))


@given(hits=st.lists(st.booleans(), min_size=1, max_size=60))
def test_a_proportions_interval_is_exact(hits):
    assert proportion(hits).interval() == pytest.approx(tuple(stats.binomtest(sum(hits), len(hits)).proportion_ci()))


def test_perfect_scores_on_twelve_pictures_leave_doubt():
    assert proportion([True] * 12).interval() == pytest.approx((0.7354, 1), abs=1e-4)
    assert estimate(mean_of(np.ones(12))).interval() == pytest.approx((0.7354, 1), abs=1e-4)
    assert estimate(mean_of(np.ones(12), is_share=False)) is None


def plain_mean_ap(pictures, labels, scores, hits, ignored, objects, copies):
    areas = []
    for label in np.flatnonzero(copies @ objects):
        own = np.flatnonzero(labels == label).repeat(copies[pictures[labels == label]])
        own = own[np.argsort(-scores[own])]
        for hit, skipped in zip(hits, ignored, strict=True):
            right = hit[own][~skipped[own]]
            precision = right.cumsum() / np.arange(1, len(right) + 1)
            areas.append(sum(precision[rank:].max() for rank in np.flatnonzero(right)) / (copies @ objects)[label])
    return np.mean(areas)


@given(seed=st.integers(0, 1000), pictures=st.integers(3, 9))
def test_weighing_detections_equals_repeating_their_pictures(seed, pictures):
    rng = np.random.default_rng(seed)
    arrays, copies = detections(rng, pictures), rng.multinomial(pictures, [1 / pictures] * pictures, size=3)
    with np.errstate(invalid="ignore"):
        ours = mean_ap_bootstrap(*arrays).statistic(copies.astype(float))
    assert ours == pytest.approx([plain_mean_ap(*arrays, own) for own in copies], abs=1e-5)


@given(seed=st.integers(0, 1000))
def test_weighing_a_tables_rows_is_like_repeating_them(seed):
    outputs, targets, _ = example(seed, rows=60)
    rng = np.random.default_rng(seed)
    outputs, copies = outputs + rng.normal(0, 1e-6, outputs.shape), rng.integers(3, size=60)
    expected = head_scores(HEADS, outputs.repeat(copies, axis=0), targets.repeat(copies, axis=0))["score"]
    assert score_bootstrap(HEADS, outputs, targets).statistic(copies[None].astype(float)) == pytest.approx([expected])


@pytest.mark.parametrize("kind", SIMULATED)
def test_intervals_cover_the_truth_about_95_times_in_100(kind):
    assert 0.9 <= coverage(kind, datasets=200) < 1


def test_two_proportions_are_compared_where_they_disagree():
    first, second = [1] * 9 + [0] + [1] * 50 + [0] * 40, [0] * 9 + [1] + [1] * 50 + [0] * 40
    assert proportion(first).p_value(proportion(second)) == pytest.approx(stats.binomtest(9, 10).pvalue)
    assert proportion(first).p_value(proportion(first)) == 1


@given(seed=st.integers(0, 1000))
def test_two_means_are_compared_as_by_a_paired_t_test(seed):
    rng = np.random.default_rng(seed)
    first = rng.random(25)
    second = first + rng.normal(0.005, 0.02, 25)
    ours = estimate(mean_of(first, False)).p_value(estimate(mean_of(second, False)))
    assert stats.t.isf(ours / 2, 24) == pytest.approx(abs(stats.ttest_rel(first, second).statistic), rel=0.2)


class Outside(jobs.BatchScoring):
    def __init__(self, merge):
        samples = jobs.Samples.of(jobs.Sample(str(n), Path(), None) for n in range(200))
        super().__init__(None, samples, 10, torch.device("cpu"))
        self._merge = merge

    def score_batch(self, model, pixels, rows):
        raise NotImplementedError

    def merge(self, results):
        return jobs.Scores({"samples": 200, "error": float(self._merge(results))})


VALUES = np.random.default_rng(0).normal(5, 1, 200)


def outside_estimate(result_of, merge):
    scoring, results = Outside(merge), list(map(result_of, np.split(VALUES, 20)))
    return estimate_interval(scoring, results, scoring.merge(results).metrics, ["error"])


@pytest.mark.parametrize(
    ("result_of", "merge", "units"),
    [
        (np.array, lambda results: np.concatenate(results).mean(), 200),
        (torch.tensor, lambda results: torch.cat(results).mean(), 200),
        (list, lambda results: np.mean([value for own in results for value in own]), 200),
        (np.sum, lambda results: sum(results) / 200, 20),
    ],
)
def test_an_outside_job_gets_an_interval_by_merging_again(result_of, merge, units):
    found = outside_estimate(result_of, merge)
    assert found.units == units
    assert found.interval() == pytest.approx(tuple(stats.ttest_1samp(VALUES, 0).confidence_interval()), abs=0.05)


def test_a_merge_that_keeps_its_labels_elsewhere_gets_no_interval():
    assert outside_estimate(np.array, lambda results: np.abs(np.concatenate(results) - VALUES.round()).mean()) is None
