"""How a metric depends on each unit of its data. That gives both its interval and the test between two runs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from treadle.data.arrays import Digests, Flags, Floats, Rows
from treadle.engine.randomness import generator
from treadle.report.verdict import Estimate

T = TypeVar("T")

# Only their spread is used, and this many give it to within 5%.
RESAMPLES = 200
MOST_WEIGHTS_AT_ONCE = 2**21
FEWEST_TO_MERGE_AGAIN = 5


@dataclass(frozen=True)
class Proportion:
    """A metric that is the share of independent units that are `hits`."""

    hits: Flags

    def in_groups(self, groups: Digests) -> "Resampling":
        """Count each group of units as one."""
        if len(np.unique(groups)) == len(groups):
            return self
        return Bootstrap(len(self.hits), partial(weighted_mean, self.hits.astype(np.float64))).in_groups(groups)

    def estimate(self, metric: str, value: float) -> Estimate:
        hits = np.where(self.hits, b"1", b"0").tobytes().decode()
        return Estimate(metric=metric, value=value, units=len(hits), is_share=True, hits=hits)


@dataclass(frozen=True)
class Bootstrap:
    """A metric of so many independent `units`, such as pictures. One that `is_share` lies between 0 and 1.

    `statistic` takes weights of shape (resamples, units), which say how often each unit counts, and gives the metric
    of each resample, or NaN where it has none.
    """

    units: int
    statistic: Callable[[Floats], Floats]
    is_share: bool = True

    @classmethod
    def by_merging(cls, parts: Sequence[T], merge: Callable[[list[T]], float], value: float) -> Self | None:
        """Make a bootstrap for a metric of which nothing is known but that `merge(parts)` gives its `value`.

        None where `merge` relies on the order of the parts, as it does if it keeps their labels elsewhere.
        """
        if len(parts) < FEWEST_TO_MERGE_AGAIN:
            return None

        def merged(rows: NDArray[np.int64]) -> float:
            with suppress(Exception):  # The job was not written with resamples in mind.
                return merge([parts[row] for row in rows.tolist()])
            return np.nan

        rng, rows = generator(0, "order of parts"), np.arange(len(parts))
        if not np.allclose([merged(rows[::-1]), merged(rng.permutation(rows))], value, rtol=1e-5, atol=0):
            return None
        return cls(len(parts), lambda weights: np.array([merged(rows.repeat(w)) for w in weights.astype(int)]), False)

    def in_groups(self, groups: Digests) -> "Bootstrap":
        """Resample whole groups of units. Where the units are not those that have the `groups`, nothing changes."""
        distinct, numbers = np.unique(groups, return_inverse=True)
        if len(groups) != self.units or len(distinct) == self.units:
            return self

        def statistic(weights: Floats) -> Floats:
            at_once = max(1, MOST_WEIGHTS_AT_ONCE // self.units)
            blocks = np.split(weights, range(at_once, len(weights), at_once))
            return np.concatenate([self.statistic(block[:, numbers]) for block in blocks])

        return Bootstrap(len(distinct), statistic, self.is_share)

    def estimate(self, metric: str, value: float) -> Estimate | None:
        """Estimate the metric's interval, or return none where the units do not show how the metric varies."""
        rng, at_once = generator(0, "bootstrap"), max(1, MOST_WEIGHTS_AT_ONCE // self.units)
        replicates: list[float] = []
        while (left := RESAMPLES - len(replicates)) > 0:
            drawn = rng.integers(self.units, size=(min(left, at_once), self.units))
            weights = np.array([np.bincount(picks, minlength=self.units) for picks in drawn], np.float64)
            with np.errstate(invalid="ignore", divide="ignore"):
                replicates += self.statistic(weights).tolist()
        estimate = Estimate(metric=metric, value=value, units=self.units, is_share=self.is_share, replicates=replicates)
        low, high = estimate.interval()
        return estimate if low < high else None


Resampling = Proportion | Bootstrap


def weighted_mean(values: Floats, weights: Floats) -> Floats:
    """Compute, for each row of weights, the mean of the values that are not NaN."""
    known = ~np.isnan(values)
    return weights @ np.where(known, values, 0) / (weights @ known)


def mean_of_defined(values: Floats) -> Floats:
    """Compute the mean of each row without its NaNs: a class that a resample lacks is left out, as it is of the
    metric.
    """
    return np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1)


def mean_ap_bootstrap(
    pictures: Rows, labels: Rows, scores: Floats, hits: Flags, ignored: Flags, objects: Rows, envelope: bool = True
) -> Bootstrap:
    """Make the bootstrap of mean AP.

    The mean over classes and overlap thresholds of the area under precision, or under its `envelope`. The first five
    have an entry for each detection; `hits` and `ignored` have the shape (thresholds, detections). `objects` has the
    number to find in each picture and class.
    """
    order = np.lexsort((-scores, labels))
    by_class = np.split(order, np.searchsorted(labels[order], np.arange(1, objects.shape[1])))
    rankings = [
        _Ranking(pictures[members], hits[:, members], ignored[:, members], len(objects)) for members in by_class
    ]

    def statistic(weights: Floats) -> Floats:
        by_picture = np.ascontiguousarray(weights.T, np.float32)
        areas = np.stack([ranking.area(by_picture, envelope) for ranking in rankings], axis=1)
        return mean_of_defined(areas / (weights @ objects))

    return Bootstrap(len(objects), statistic)


class _Ranking:
    """One class's detections, best first.

    Precision counts only where there is a hit, and most detections are false. So at each threshold those from one hit
    to the next are a row of a sparse matrix, whose product with the pictures' weights is what they weigh together.
    """

    def __init__(self, pictures: Rows, hits: Flags, ignored: Flags, picture_count: int) -> None:
        from scipy.sparse import csr_array  # Slow to import, and most commands have no use for it.

        self._thresholds = []
        for hit, counted in zip(hits, ~ignored, strict=True):
            owners, ends = pictures[counted], np.r_[0, np.flatnonzero(hit[counted]) + 1]
            entries = np.ones(ends[-1], np.float32), owners[: ends[-1]], ends
            self._thresholds.append((owners[ends[1:] - 1], csr_array(entries, shape=(len(ends) - 1, picture_count))))

    def area(self, by_picture: np.ndarray, envelope: bool) -> Floats:
        """Compute, for each column of weights, the sum of the precision at every hit, as a mean over the thresholds."""
        total = np.zeros(by_picture.shape[1])
        for pictures_hit, stretches in self._thresholds:
            found = by_picture[pictures_hit]
            precision = found.cumsum(axis=0) / np.maximum((stretches @ by_picture).cumsum(axis=0), 1)
            if envelope:
                precision = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
            total += (precision * found).sum(axis=0)
        return total / len(self._thresholds)
