"""One picture's objects: as arrays on the host, and as the prediction that a user gets."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from treadle.data.arrays import Floats, Rows
from treadle.data.sources import images
from treadle.data.structures import outlines, pairs
from treadle.jobkit.prediction import WaryPrediction
from treadle.report.pictures import with_boxes
from treadle.torch_types import Tensor

Corners = TypeVar("Corners", Tensor, np.ndarray)

# A window's sides over those of its box, which leaves room for what a tight box cuts off.
WINDOW_IN_BOXES = 1.25


@dataclass(frozen=True)
class Boxes:
    """Best first, in the picture's pixels. `cut_short` says that the network's list had no room for some.

    Where the network gives them, each has a `Region` in `masks`, rows of x, y and a score in `keypoints`, or the
    x and y of four corners in `rectangles`.
    """

    corners: Floats
    labels: Rows
    scores: Floats
    cut_short: bool = False
    masks: NDArray[np.object_] | None = None
    keypoints: Floats | None = None
    rectangles: Floats | None = None
    unfamiliar: bool = False

    @classmethod
    def joined(cls, parts: Sequence["Boxes"]) -> "Boxes":
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._columns()
        }
        joined = replace(parts[0], cut_short=any(part.cut_short for part in parts), **columns)
        return joined[np.argsort(-joined.scores, kind="stable")]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, kept: np.ndarray | list[int]) -> "Boxes":
        return replace(self, **{name: column[kept] for name, column in self._columns().items()})

    def by_masks(self, overlap: float) -> "Boxes":
        """Refine the objects by their masks.

        A mask is more exact than the box that it was drawn in. So it gives the box, and decides what is a repeat.
        """
        if self.masks is None or not len(self):
            return self
        around = np.array([outlines.box(mask) for mask in self.masks], np.float64)
        corners = np.where(around[:, 2:3] > around[:, :1], around, self.corners)
        near = pairs.of_regions(list(self.masks), list(self.masks))
        is_alike = (near.overlap > overlap) & (self.labels[near.first] == self.labels[near.second])
        kept = np.ones(len(self), bool)
        for later, earlier, _ in zip(*near.where(is_alike & (near.first > near.second)), strict=True):
            kept[later] &= not kept[earlier]
        return replace(self, corners=corners)[kept]

    def _columns(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def windows_around(boxes: Corners) -> Corners:
    return boxes + (boxes - boxes[..., [2, 3, 0, 1]]) * ((WINDOW_IN_BOXES - 1) / 2)


@dataclass(frozen=True)
class Detection(WaryPrediction):
    """Boxes as x1, y1, x2, y2 in the upright input's pixels, best first, with their classes and scores.

    Where objects are tracked, each has one of the `ids`. `crossed` has the ids that crossed a line in this frame,
    `inside` those that are in a zone, and `tally` the counts so far.
    """

    boxes: list[list[float]]
    labels: list[str]
    scores: list[float]
    ids: list[int] | None = field(default=None, kw_only=True)
    crossed: list[int] | None = field(default=None, kw_only=True)
    inside: list[int] | None = field(default=None, kw_only=True)
    tally: Any = field(default=None, kw_only=True, repr=False, compare=False)

    def keep(self, rows: list[int], **tracked: Any) -> None:
        """Drop all other objects and note what tracking found, on a prediction that is otherwise frozen."""
        columns = {name: column for name, column in vars(self).items() if isinstance(column, list)}
        vars(self).update({name: [column[row] for row in rows] for name, column in columns.items()}, **tracked)

    def plain(self) -> dict[str, Any]:
        values = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "tally"}
        return {name: value for name, value in values.items() if value is not None} | self.about_input()

    def areas(self) -> list[float]:
        """Compute each object's area in pixels: that of its mask or turned box, if it has one, or else of its box."""
        return [(right - left) * (bottom - top) for left, top, right, bottom in self.boxes]

    def draw(self) -> Image.Image:
        return self.tally.overlay(super().draw()) if self.tally else super().draw()

    @property
    def xyxy(self) -> NDArray[np.float32]:
        """The boxes as an array, with a row of x1, y1, x2, y2 for each."""
        return np.array(self.boxes, np.float32).reshape(-1, 4)

    @property
    def xywh(self) -> NDArray[np.float32]:
        """The boxes as an array, with a row of left, top, width and height for each."""
        first, last = np.hsplit(self.xyxy, 2)
        return np.hstack([first, last - first])

    def __str__(self) -> str:
        counts = Counter(self.labels).most_common()
        # A count and a class that is itself a number would read as one number.
        phrases = (f"{count} x {label}" if label[:1].isdigit() else f"{count} {label}" for label, count in counts)
        return self.with_warning(", ".join(phrases) or "nothing")

    def overlay(self, picture: Image.Image) -> Image.Image:
        return with_boxes(picture, self.boxes, self.labels, self.scores, self.ids or ())

    def save(self, stem: Path, image: Callable[[], Image.Image]) -> dict[str, str]:
        path = Path(f"{stem}.boxes.jpg")
        drawn = self.overlay(image())
        images.save(path, self.tally.overlay(drawn) if self.tally else drawn)
        return {"picture": str(path)}
