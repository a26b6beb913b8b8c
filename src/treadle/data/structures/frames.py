"""From the units in which an annotation was written to the pixels of its upright picture."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treadle.data.augment.geometry import Floats
from treadle.data.listing import Samples
from treadle.data.sources.images import SIDEWAYS
from treadle.data.structures import outlines
from treadle.data.structures.boxes import SHARES, ObjectTable
from treadle.data.structures.outlines import Flags

# Each sideways EXIF orientation swaps x and y, and these then mirror the one or the other.
MIRRORED_ACROSS, MIRRORED_DOWN = (6, 7), (7, 8)


@dataclass(frozen=True)
class PictureFrames:
    """For each picture: its size, the pixels in a unit, and the EXIF turn that its annotation lacks, or 0.

    A picture is `mismatched` where its size is not the one that its annotation states.
    """

    sizes: NDArray[np.int64]
    scales: NDArray[np.int64]
    turns: NDArray[np.uint8]
    mismatched: Flags

    @classmethod
    def of(cls, table: ObjectTable, samples: Samples[Any]) -> Self:
        frames, sizes, turns = table.frames, samples.sizes, samples.facts["orientation"]
        in_shares = (frames == SHARES).all(axis=1)
        differs = frames.any(axis=1) & ~in_shares & (frames != sizes).any(axis=1) & (table.counts > 0)
        # Most tools draw on the picture as it is shown. One that ignored the EXIF tag gives itself away by the size.
        unturned = differs & (frames == sizes[:, ::-1]).all(axis=1) & np.isin(turns, SIDEWAYS)
        return cls(sizes, np.where(in_shares[:, None], sizes, 1), turns * unturned, differs & ~unturned)

    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.sizes, self.scales, self.turns

    def points(self, written: Floats, pictures: NDArray[np.integer]) -> Floats:
        """An array of objects, points, and x and y, where each object is in one of `pictures`."""
        points = written * self.scales[pictures, None]
        if (rows := np.flatnonzero(self.turns[pictures])).size:
            swapped, owners = points[rows, :, ::-1], pictures[rows]
            points[rows] = np.where(self._mirrored(owners)[:, None], self.sizes[owners, None] - swapped, swapped)
        return points

    def boxes(self, written: Floats, pictures: NDArray[np.integer]) -> Floats:
        corners = self.points(written.reshape(-1, 2, 2), pictures)
        rows = np.flatnonzero(self.turns[pictures])
        corners[rows] = np.where(self._mirrored(pictures[rows])[:, None], corners[rows, ::-1], corners[rows])
        return corners.reshape(-1, 4)

    def outline(self, written: bytes, picture: int) -> tuple[bytes, tuple[float, ...]] | None:
        """With the box around it, or None where nothing is drawn. Raises `ValueError` for a bad one."""
        (width, height), turn = self.sizes[picture].tolist(), self.turns[picture]
        size = (height, width) if turn else (width, height)
        if polygons := outlines.polygons(written, size):
            moved = [self.points(polygon[None], np.array([picture]))[0].round(4) for polygon in polygons]
            corners = np.concatenate(moved)
            extent = (*corners.min(axis=0), *corners.max(axis=0))
            return outlines.of_polygons([polygon.ravel().tolist() for polygon in moved]), extent
        if (region := outlines.region(written, size)) is None:
            return None
        inside = outlines.pixels(region)  # Which also checks it.
        if not turn:
            return outlines.of_region(region), outlines.box(region)
        inside = inside.T[:: -1 if turn in MIRRORED_DOWN else 1, :: -1 if turn in MIRRORED_ACROSS else 1]
        return outlines.of_pixels(inside), outlines.extent(inside)

    def _mirrored(self, pictures: NDArray[np.integer]) -> Flags:
        return np.stack([np.isin(self.turns[pictures], turns) for turns in (MIRRORED_ACROSS, MIRRORED_DOWN)], axis=1)
