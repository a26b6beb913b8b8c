"""Mean average precision on many resamples of the pictures at once, from detections that were matched only once."""

import numpy as np

from treadle.data.augment.geometry import Floats
from treadle.data.sources.store import Rows
from treadle.jobkit.resampling import Bootstrap, Flags, mean_of_defined


def mean_ap_bootstrap(
    pictures: Rows, labels: Rows, scores: Floats, hits: Flags, ignored: Flags, objects: Rows, envelope: bool = True
) -> Bootstrap:
    """The mean over classes and overlap thresholds of the area under precision, or under its `envelope`.

    The first five have an entry for each detection; `hits` and `ignored` have the shape (thresholds, detections).
    `objects` has the number to find in each picture and class.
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
        """For each column of weights, the sum of the precision at every hit, as a mean over the thresholds."""
        total = np.zeros(by_picture.shape[1])
        for pictures_hit, stretches in self._thresholds:
            found = by_picture[pictures_hit]
            precision = found.cumsum(axis=0) / np.maximum((stretches @ by_picture).cumsum(axis=0), 1)
            if envelope:
                precision = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
            total += (precision * found).sum(axis=0)
        return total / len(self._thresholds)
