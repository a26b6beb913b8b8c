"""Laying overlapping tiles over a picture, and joining what was found in them."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from treadle.data.arrays import Flags, Floats
from treadle.data.sources.images import Size
from treadle.data.structures import outlines, pairs, rectangles
from treadle.jobkit.objects.prediction import Boxes

Span = tuple[int, int]

LEAST_OVERLAP = 0.25
# A box that ends within this share of a tile from its edge may go on beyond it.
EDGE = 0.015
SAME_OBJECT = 0.5
# The whole picture is asked only for objects that take this share of a tile, and so many of the input's pixels.
LARGE_IN_TILES, LARGE_IN_OVERVIEW = 0.5, 16
# A box with this share of itself inside one of its class is the same object, or a piece of it.
PIECE = 0.7


def tile_size(tile: int, size: Size) -> Size:
    """Return the size in a picture's pixels of a tile that has the shape of `size`, and this longer side."""
    return max(1, round(tile * size[0] / max(size))), max(1, round(tile * size[1] / max(size)))


def spans(length: int, side: int) -> list[Span]:
    """Lay out the fewest spans of this side that cover the length and overlap enough."""
    side = min(side, length)
    starts = np.linspace(0, length - side, math.ceil((length - side) / (side * (1 - LEAST_OVERLAP))) + 1)
    return [(start, start + side) for start in starts.round().astype(int).tolist()]


def are_large(corners: Floats, tile: int, zooms: Floats | float) -> Flags:
    """Tell which boxes tiles may cut up, and the whole picture still shows at these zooms."""
    sides = corners[:, 2:] - corners[:, :2]
    return (sides.max(axis=1) > LARGE_IN_TILES * tile) & (np.sqrt(sides.prod(axis=1)) * zooms >= LARGE_IN_OVERVIEW)


def with_overview(tiled: Boxes, large: Boxes, tile: int) -> Boxes:
    """Add the `large` objects of the whole picture to those of its tiles. Of two sights of one, the surer stays."""
    near = pairs.of_boxes(tiled.corners, large.corners, crowds=np.ones(len(large), bool))
    lengths = (tiled.corners[:, 2:] - tiled.corners[:, :2]).max(axis=1)
    is_piece = (near.overlap > PIECE) & (tiled.labels[near.first] == large.labels[near.second])
    pieces, wholes, _ = near.where(is_piece & (lengths[near.first] > LEAST_OVERLAP * tile))
    beaten = wholes[tiled.scores[pieces] > large.scores[wholes]]
    replaced = pieces[~np.isin(wholes, beaten)]
    return Boxes.joined([_without(tiled, replaced), _without(large, beaten)])


def _without(found: Boxes, rows: Sequence[int] | np.ndarray) -> Boxes:
    return found[np.delete(np.arange(len(found)), rows)]


class _Seen(NamedTuple):
    found: Boxes
    start: int
    end: int


def stitch_grid(parts: Sequence[Boxes], across: Sequence[Span], down: Sequence[Span]) -> Boxes:
    """Join what was found in all the tiles, which are given row by row."""
    rows = [stitch(parts[start : start + len(across)], across, axis=0) for start in range(0, len(parts), len(across))]
    return stitch(rows, down, axis=1)


def stitch(parts: Sequence[Boxes], covered: Sequence[Span], axis: int) -> Boxes:
    """Join what was found in a row of tiles (axis 0) or a column of rows (axis 1), with each object once."""
    margin = EDGE * (covered[0][1] - covered[0][0])
    seen = (_Seen(part, *span) for part, span in zip(parts, covered, strict=True))
    return reduce(partial(_across_seam, axis=axis, margin=margin), seen).found


def _across_seam(first: _Seen, second: _Seen, axis: int, margin: float) -> _Seen:
    """Join the objects of two neighbouring tiles.

    The two share a strip. An object there is seen twice, and either sight of it may be cut short.
    """
    low, high = second.start, first.end

    def reaches(found: Boxes) -> tuple[np.ndarray, np.ndarray]:
        return found.corners[:, axis] < low + margin, found.corners[:, axis + 2] > high - margin

    # Of a piece that is cut at one side of the strip alone, the other tile sees all and more.
    (back, on), (back_too, on_too) = reaches(first.found), reaches(second.found)
    before, after = first.found[back | ~on], second.found[on_too | ~back_too]
    ours, theirs = _twins(before, after, axis, low, high)
    is_cut = reaches(before)[1][ours] | reaches(after)[0][theirs]
    joined = [_as_one(before[[i]], after[[j]], cut) for i, j, cut in zip(ours, theirs, is_cut, strict=True)]
    return _Seen(Boxes.joined([_without(before, ours), _without(after, theirs), *joined]), first.start, second.end)


def _twins(before: Boxes, after: Boxes, axis: int, low: int, high: int) -> tuple[list[int], list[int]]:
    """Find the pairs that look alike within the strip, the surest first, with no box in two."""

    def within(found: Boxes) -> tuple[np.ndarray, Floats]:
        corners = found.corners.copy()
        corners[:, axis::2] = corners[:, axis::2].clip(low, high)
        rows = np.flatnonzero(corners[:, axis + 2] > corners[:, axis])
        return rows, corners[rows]

    (rows, first), (columns, second) = within(before), within(after)
    near = pairs.of_boxes(first, second)
    ours, theirs = rows[near.first], columns[near.second]
    is_alike = (near.overlap > SAME_OBJECT) & (before.labels[ours] == after.labels[theirs])
    ours, theirs = ours[is_alike], theirs[is_alike]
    twins: dict[int, int] = {}
    taken: set[int] = set()
    for pair in np.argsort(-before.scores[ours] * after.scores[theirs], kind="stable"):
        if ours[pair] not in twins and theirs[pair] not in taken:
            twins[ours[pair]] = theirs[pair]
            taken.add(theirs[pair])
    return list(twins), list(twins.values())


def _as_one(first: Boxes, second: Boxes, is_cut: bool) -> Boxes:
    """Choose the surer sight of an object, or both together where neither has all of it."""
    both = Boxes.joined([first, second])
    if is_cut:
        both.corners[0] = *both.corners[:, :2].min(axis=0), *both.corners[:, 2:].max(axis=0)
        if both.masks is not None:
            both.masks[0] = outlines.union(list(both.masks))
        if both.keypoints is not None:
            both.keypoints[0] = np.take_along_axis(both.keypoints, both.keypoints[None, ..., 2:].argmax(axis=1), 0)[0]
        if both.rectangles is not None:
            both.rectangles[0] = rectangles.around(both.rectangles.reshape(-1, 2))
    return both[[0]]
