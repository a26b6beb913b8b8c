from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, roc_curve
from sklearn.model_selection import KFold

from treadle import UserError
from treadle.data.samples import Sample, Skips
from treadle.jobs.face import layouts
from treadle.jobs.face.layouts import Face
from treadle.jobs.face.verification import verification_scores


@given(seed=st.integers(0, 1000), count=st.sampled_from([60, 3000]))
def test_scores_equal_the_protocol_in_scikit_learn(seed, count):
    rng, same = np.random.default_rng(seed), np.arange(count) % 2 == 0
    similarities = np.tanh(rng.normal(same * 0.5, 0.3)).round(3)
    accuracies = []
    for others, own in KFold(10).split(same):
        false, true, accepted = roc_curve(same[others], similarities[others], drop_intermediate=False)
        best = np.flatnonzero(np.isclose(true - false, max(true - false)))[-1]
        accuracies.append(accuracy_score(same[own], similarities[own] > accepted[best : best + 2].mean()))
    false, true, _ = roc_curve(same, similarities, drop_intermediate=False)
    scores = verification_scores(similarities, same, np.arange(count) * 10 // count)
    assert (scores["verification_accuracy"], scores["verification_std"]) == pytest.approx(
        (np.mean(accuracies), np.std(accuracies))
    )
    assert scores["tar_at_far"] == pytest.approx(true[false <= 1e-3].max())


def people(sizes):
    return [Sample("", Path(f"{name}_{i + 1:04}.jpg"), Face(name)) for name, size in sizes.items() for i in range(size)]


@given(sizes=st.lists(st.integers(1, 6), min_size=1, max_size=5))
def test_drawn_pairs_are_distinct_and_balanced_in_every_fold(sizes):
    samples = people({"first": 3} | {f"p{number}": size for number, size in enumerate(sizes)})
    drawn = layouts.draw_pairs(samples)
    same = np.array([samples[a].target == samples[b].target for a, b in drawn.rows])
    assert len({frozenset(row) for row in drawn.rows.tolist() if row[0] != row[1]}) == len(same)
    assert all(same[drawn.folds == fold].mean() == 0.5 for fold in set(drawn.folds))


LISTED = "2\t1\nAnn\t1\t2\nAnn\t1\tBo\t1\nBo\t1\t2\nAnn\t2\tBo\t9\n"


@pytest.mark.parametrize(
    "text", [LISTED, LISTED.replace("\t", " "), LISTED.replace("\t", ";").upper().replace("\n", "\r\n\r\n")]
)
def test_a_file_of_pairs(text):
    Path("pairs.txt").write_text(text, "utf-8-sig")
    listed = layouts.read_pairs(Path("pairs.txt"), people({"Ann": 2, "Bo": 2}), skips := Skips())
    assert (listed.rows.tolist(), listed.folds.tolist()) == ([[0, 1], [0, 2], [2, 3]], [0, 0, 1])
    assert str(skips) == "pair with a missing image dropped (1)"


def test_a_bad_line_is_named():
    Path("pairs.txt").write_text(LISTED + "Ann one two")
    with pytest.raises(UserError, match=r"pairs.txt, line 6"):
        layouts.read_pairs(Path("pairs.txt"), people({"Ann": 2}), Skips())
