"""What a stored anomaly model says about itself, and how it looks at a picture."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from pydantic import PositiveInt

from treadle.data.sources.images import Size
from treadle.jobkit.spec import Spec

# In cells. Attention's cost grows with the square of their number, so a larger picture goes in tiles.
MOST_WHOLE, TILE, MARGIN = 1600, 32, 2
FEWEST_ACROSS = 2


class Span(NamedTuple):
    """Along one side, in cells: what a tile shows, and the part of the picture that it answers for."""

    seen: slice
    own: slice

    @property
    def own_in_tile(self) -> slice:
        return slice(self.own.start - self.seen.start, self.own.stop - self.seen.start)


class AnomalySpec(Spec):
    """A picture is scaled to the area of the input's size, in whole cells of `cell` pixels.

    A cell's heat is its distance from the nearest of `bank` good ones, and a picture's score is the mean heat of its
    `worst` cells. Both are scaled so that at most the share `false_alarms` of good pictures score over 1.
    """

    cell: PositiveInt
    bank: PositiveInt
    worst: PositiveInt
    false_alarms: float

    def score(self, heat: np.ndarray) -> float:
        return float(np.sort(heat, axis=None)[-self.worst :].mean())


def grid_of(picture: Size, size: Size, cell: int) -> Size:
    """Count the columns and rows of cells in a picture that is scaled to the area of `size`."""
    scale = math.sqrt(math.prod(size) / math.prod(picture)) / cell
    columns, rows = (max(FEWEST_ACROSS, round(side * scale)) for side in picture)
    return columns, rows


def tiles_of(grid: Size) -> list[tuple[Span, Span]]:
    """Lay out tiles of one size that cover a grid. Each has its span of rows, and then of columns."""
    longest = max(grid) if math.prod(grid) <= MOST_WHOLE else TILE
    return list(product(_spans(grid[1], longest), _spans(grid[0], longest)))


def _spans(length: int, longest: int) -> list[Span]:
    parts = 1 if length <= longest else math.ceil(length / (longest - 2 * MARGIN))
    seen = min(length, math.ceil(length / parts) + 2 * MARGIN)
    spans = []
    for part in range(parts):
        start, stop = length * part // parts, length * (part + 1) // parts
        first = min(max(0, start - MARGIN), length - seen)
        spans.append(Span(slice(first, first + seen), slice(start, stop)))
    return spans
