"""Samples that are unlike all the others."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from treadle.data.related.thumbnails import Thumbnails
from treadle.jobkit.doubts import deviations

BLANK, FLAT, UNLIKE = "blank", "mostly one colour", "unlike the others"
FEWEST_SAMPLES = 20
DEVIATIONS_OF_AN_OUTLIER, LEAST_EXTRA_DISTANCE = 6.0, 1.5
BLANK_LEVELS = 4
# Screenshots and drawings among photos have this much more of one grey level than nearly all the others have.
NEARLY_ALL, EXTRA_FLAT_SHARE = 0.95, 0.25


def find(thumbnails: Thumbnails, similarities: Tensor) -> Iterator[tuple[int, str, float]]:
    """The row, the problem and a score from 0 to 1 of each. `similarities` are those to each sample's neighbours."""
    levels = thumbnails[np.arange(len(thumbnails))].flatten(1).numpy()
    found = dict.fromkeys(np.flatnonzero(np.ptp(levels, axis=1) <= BLANK_LEVELS).tolist(), (BLANK, 1.0))
    if len(levels) >= FEWEST_SAMPLES:
        # The farthest neighbour, so that a few odd ones cannot vouch for each other.
        distances = 1 - similarities[:, -1].double().numpy()
        far = deviations(distances) / DEVIATIONS_OF_AN_OUTLIER
        for row in np.flatnonzero((far >= 1) & (distances >= LEAST_EXTRA_DISTANCE * np.median(distances))).tolist():
            found.setdefault(row, (UNLIKE, far[row] / (1 + far[row])))
        flat = np.array([np.bincount(picture_levels).max() for picture_levels in levels]) / levels.shape[1]
        for row in np.flatnonzero(flat >= np.quantile(flat, NEARLY_ALL) + EXTRA_FLAT_SHARE).tolist():
            found.setdefault(row, (FLAT, flat[row]))
    return ((row, problem, float(score)) for row, (problem, score) in found.items())
