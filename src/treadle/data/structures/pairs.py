"""The pairs of objects that overlap, found without comparing each with each."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.structures import outlines
from treadle.data.structures.outlines import Region


class Pairs(NamedTuple):
    """Places in a `first` and a `second` list of objects, in order, and how much each two overlap."""

    first: Rows
    second: Rows
    overlap: Floats

    def where(self, kept: np.ndarray) -> "Pairs":
        return Pairs(self.first[kept], self.second[kept], self.overlap[kept])


def touching(first: Floats, second: Floats) -> tuple[Rows, Rows]:
    """List the pairs of boxes that have a point in common, by their places."""
    rows, columns = shapely.STRtree(shapely.box(*second.T)).query(shapely.box(*first.T))
    order = np.lexsort((columns, rows))
    return rows[order], columns[order]


def of_boxes(first: Floats, second: Floats, crowds: Flags | None = None) -> Pairs:
    """Compute the IoU of boxes. The overlap with one of the `crowds` among the second is a share of the first."""
    rows, columns = touching(first, second)
    ours, theirs = first[rows], second[columns]
    shared = (np.minimum(ours[:, 2:], theirs[:, 2:]) - np.maximum(ours[:, :2], theirs[:, :2])).prod(axis=1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (ours, theirs)]
    return Pairs(rows, columns, _share(shared, areas, False if crowds is None else crowds[columns]))


def of_polygons(first: Floats, second: Floats, crowds: Flags | None = None) -> Pairs:
    """Compute the same for convex polygons, of shape (objects, corners, 2)."""
    rows, columns = touching(extents(first), extents(second))
    ours, theirs = shapely.polygons(first)[rows], shapely.polygons(second)[columns]
    shared, areas = shapely.area(shapely.intersection(ours, theirs)), [shapely.area(ours), shapely.area(theirs)]
    return Pairs(rows, columns, _share(shared, areas, False if crowds is None else crowds[columns]))


def of_regions(first: Sequence[Region], second: Sequence[Region], crowds: Flags | None = None) -> Pairs:
    """Compute the same for masks."""
    rows, columns = touching(*(np.reshape([*map(outlines.box, side)], (-1, 4)) for side in (first, second)))
    overlap, crowds = np.zeros(len(rows)), np.zeros(len(second), bool) if crowds is None else crowds
    for start, stop in pairwise([*np.unique(rows, return_index=True)[1].tolist(), len(rows)]):
        near = columns[start:stop]
        overlap[start:stop] = outlines.overlaps(first[rows[start]], [second[n] for n in near], crowds[near])
    return Pairs(rows, columns, overlap)


def extents(points: Floats) -> Floats:
    """Return the box around each object's points."""
    return np.hstack([points.min(axis=1), points.max(axis=1)])


def _share(shared: Floats, areas: list[Floats], is_crowd: Flags | bool) -> Floats:
    whole = np.where(is_crowd, areas[0], areas[0] + areas[1] - shared)
    return np.divide(shared, whole, out=np.zeros(len(whole)), where=whole > 0)
