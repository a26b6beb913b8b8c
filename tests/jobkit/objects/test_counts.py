import numpy as np
import pytest
from scipy import stats

from treadle.data.structures.boxes import Box, Objects
from treadle.jobkit.objects.counts import Counts
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.prediction import Boxes


def test_the_counting_error_is_that_of_the_boxes_which_pass_their_threshold():
    rng = np.random.default_rng(0)
    true, counted = rng.integers(1, 9, 60), rng.integers(0, 9, 60)
    truths = [Objects(tuple(Box("a", 20 * n, 0, 20 * n + 9, 9) for n in range(number))) for number in true]
    corners = np.array([[20.0 * n, 0, 20 * n + 9, 9] for n in range(10)])
    found = [Boxes(corners, np.zeros(10, int), np.where(np.arange(10) < number, 0.9, 0.2)) for number in counted]
    counts, errors = Counts.of(Matching(truths, found, ["a"]), np.array([0.5])), abs(true - counted)
    mean, *interval = counts.metrics(np.arange(60, dtype=np.uint64)).values()
    assert mean == pytest.approx(errors.mean())
    assert interval == pytest.approx(stats.ttest_1samp(errors, 0).confidence_interval(), abs=0.08)
    assert counts.chart().series[""] == (true.tolist(), counted.tolist())
