"""One picture's detections, on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from treadle.data.arrays import Floats, Rows
from treadle.data.structures import outlines


@dataclass(frozen=True)
class Boxes:
    """Best first, in the picture's pixels. `cut_short` says that --max-detections left out confident ones.

    Where the network gives them, each has a `Region` in `masks`, or rows of x, y and a score in `keypoints`.
    """

    corners: Floats
    labels: Rows
    scores: Floats
    cut_short: bool = False
    masks: NDArray[np.object_] | None = None
    keypoints: Floats | None = None

    @classmethod
    def joined(cls, parts: Sequence["Boxes"]) -> "Boxes":
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._columns()}
        joined = cls(**columns, cut_short=any(part.cut_short for part in parts))
        return joined[np.argsort(-joined.scores, kind="stable")]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, kept: np.ndarray | list[int]) -> "Boxes":
        return Boxes(**{name: column[kept] for name, column in self._columns().items()}, cut_short=self.cut_short)

    def by_masks(self, overlap: float) -> "Boxes":
        """A mask is more exact than the box that it was drawn in. So it gives the box, and decides what is a repeat."""
        if self.masks is None or not len(self):
            return self
        around = np.array([outlines.box(mask) for mask in self.masks], np.float64)
        corners = np.where(around[:, 2:3] > around[:, :1], around, self.corners)
        repeats = (outlines.overlaps(list(self.masks)) > overlap) & (self.labels[:, None] == self.labels)
        kept: list[int] = []
        for row, repeated in enumerate(repeats):
            if not repeated[kept].any():
                kept.append(row)
        return replace(self, corners=corners)[kept]

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
