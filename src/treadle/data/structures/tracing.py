"""From a mask to polygons that a person can correct: few corners, and one ring for each connected region."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import contourpy
import numpy as np

from treadle.data.arrays import Flags, Floats
from treadle.data.structures.outlines import extent

# In pixels. A straight edge is drawn as steps, and this is enough to take them for one line.
MOST_DEVIATION = 0.9
DEVIATION_PER_SIDE = 1 / 60


def polygons(inside: Flags) -> list[Floats]:
    """Trace a mask's polygons, each of shape (corners, 2), in pixels from the picture's top left corner.

    A hole is joined to its region.
    """
    left, top, right, bottom = extent(inside)
    if left == right:
        return []
    padded = np.pad(inside[top:bottom, left:right], 1).astype(np.float64)
    traced: Any = contourpy.contour_generator(z=padded, fill_type="OuterOffset").filled(0.5, 2)
    rings = ([points[start:stop] for start, stop in pairwise(offsets)] for points, offsets in zip(*traced, strict=True))
    return [join_rings(list(map(_simplify, ring))) + np.array([left - 0.5, top - 0.5]) for ring in rings]


def join_rings(rings: Sequence[Floats]) -> Floats:
    """Join rings into one ring that goes to each of the others and back along the same line, which encloses nothing."""
    whole = rings[0]
    for ring in rings[1:]:
        here = np.linalg.norm(whole - ring.mean(axis=0), axis=1).argmin()
        there = np.linalg.norm(ring - whole[here], axis=1).argmin()
        whole = np.concatenate([whole[: here + 1], ring[there:], ring[: there + 1], whole[here:]])
    return whole


def area(polygon: Floats) -> float:
    x, y = polygon.T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def _simplify(closed: Floats) -> Floats:
    """Simplify a ring.

    Ramer, Douglas and Peucker's method, on a ring whose last point is its first. A small ring keeps more.
    """
    tolerance = min(MOST_DEVIATION, DEVIATION_PER_SIDE * area(closed) ** 0.5)
    farthest = int(np.linalg.norm(closed - closed[0], axis=1).argmax())
    kept, spans = [0, farthest], [(0, farthest), (farthest, len(closed) - 1)]
    while spans:
        first, last = spans.pop()
        x, y = (closed[first : last + 1] - closed[first]).T
        deviations = np.abs(x * y[-1] - y * x[-1]) / np.hypot(x[-1], y[-1])
        if deviations.max() > tolerance:
            kept.append(middle := first + int(deviations.argmax()))
            spans += [(first, middle), (middle, last)]
    return closed[sorted(kept)]
