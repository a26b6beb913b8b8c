"""Saying whether more labels are likely to help a model whose backbone is frozen."""

import copy
from typing import Any

import numpy as np

from treadle.engine import distributed
from treadle.engine.evaluation import unit_results
from treadle.engine.randomness import generator
from treadle.errors import UserError
from treadle.jobkit.exam import Exam
from treadle.jobkit.foundation_job import PooledJob
from treadle.jobkit.job import Plan
from treadle.run_folder import Record
from treadle.training.calibrating import draw_samples
from treadle.training.features import head_inputs
from treadle.training.setup import Setup

LIKELY, UNLIKELY = "More labels are likely to help", "More labels are unlikely to help much"
# In the units of an error or a score, from 0 to 1.
GAIN_WORTH_LABELLING, GAP_WORTH_LABELLING = 0.01, 0.05
FEWEST_GROUPS, HALVES, MOST_SCORED = 12, 3, 32


def describe_outlook(setup: Setup, exam: Exam, network: Any, metrics: Record) -> str:
    """Write a sentence on what more labels would do, or nothing for a run whose backbone trains."""
    job, plan = setup.job, setup.plan
    if setup.recipe.tune_backbone != "none" or not isinstance(plan, Plan):
        return ""
    if len(np.unique(setup.train.groups)) < FEWEST_GROUPS:
        return f"{LIKELY}: there are very few."
    if isinstance(job, PooledJob) and setup.recipe.cache_features == "on":
        return distributed.run_on_main(lambda: _by_halving(job, plan, setup, exam, network))
    return _by_gap(setup, exam, network, metrics)


def _by_halving(job: PooledJob[Any, Any, Any], plan: Plan[Any, Any], setup: Setup, exam: Exam, network: Any) -> str:
    """Compare the head's error on samples left out, when it is fitted to half of the groups and to all."""
    with distributed.alone():
        features, targets = head_inputs(job, plan, network, setup.train, exam.context, final=False)
    spare, groups = copy.deepcopy(network), targets["groups"].numpy()

    def error(kept: np.ndarray) -> float:
        part = {name: values[kept] for name, values in targets.items()}
        return job.fit_head(plan.recipe, plan.spec, spare, features[kept], part)

    draws = (generator(0, "halves", number).permutation(groups.max() + 1) % 2 == 0 for number in range(HALVES))
    half, whole = float(np.mean([error(drawn[groups]) for drawn in draws])), error(groups >= 0)
    verdict = LIKELY if half - whole >= GAIN_WORTH_LABELLING else UNLIKELY
    fewer, more = len(groups) // 2, len(groups)
    return f"{verdict}: the head's error is {half:.1%} with {fewer:,} samples, and {whole:.1%} with {more:,}."


def _by_gap(setup: Setup, exam: Exam, network: Any, metrics: Record) -> str:
    """Compare the score on training samples with that on validation. More labels can close only that gap."""
    metric, lower_is_better = next(iter(setup.job.metrics(exam.spec).items()))
    try:
        scoring = exam.on(draw_samples(setup.train, MOST_SCORED)).scoring
    except UserError:  # Those that were drawn may have no object, or no pair.
        return ""
    results = unit_results(network, scoring)
    trained = distributed.run_on_main(lambda: scoring.merge(results).metrics.get(metric, np.nan))
    gap = metrics[metric] - trained if lower_is_better else trained - metrics[metric]
    if not np.isfinite(gap):
        return ""
    scores = f"{metric} is {trained:.2f} on training samples, and {metrics[metric]:.2f} on validation"
    if gap >= GAP_WORTH_LABELLING * max(1, abs(metrics[metric])):
        return f"{LIKELY}: {scores}."
    return f"{UNLIKELY} yet: {scores}. A longer run may."
