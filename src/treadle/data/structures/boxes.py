"""Annotated objects, as every detection layout gives them and as training needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from treadle.data.augment.geometry import Floats
from treadle.data.samples import Facts, Sample, Skips
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.images import SIDEWAYS, Size

# Rounding, and tools that count pixels from 1, overshoot the edge by this much without meaning anything.
HARMLESS_OVERSHOOT = 1.0


class Box(NamedTuple):
    """Corners in pixels. A `difficult` object need not be found; a `crowd` is a region of many."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False
    crowd: bool = False


@dataclass(frozen=True)
class Objects:
    """An image's boxes. `frame` is the image's size according to the annotation; (1, 1) means shares of it."""

    boxes: tuple[Box, ...] = ()
    frame: Size | None = None

    def corners(self) -> Floats:
        return np.array([box[1:5] for box in self.boxes], np.float64).reshape(-1, 4)


def settled(sample: Sample[Objects], skips: Skips) -> Sample[Objects]:
    """The sample with its boxes in the upright image's pixels, inside it and in a fixed order."""
    size = (sample.facts.width, sample.facts.height)
    drawn = _in_upright_pixels(sample, skips)
    corners = drawn.clip(0, size * 2).round(2)
    kept: list[Box] = []
    for box, before, after in zip(sample.target.boxes, drawn, corners, strict=True):
        if not (before[2:] > before[:2]).all():
            skips.note(sample.path, "empty box dropped")
        elif not (after[2:] > after[:2]).all():
            skips.note(sample.path, "box outside the image dropped")
        else:
            if np.abs(before - after).max() > HARMLESS_OVERSHOOT:
                skips.note(sample.path, "box cut at the image's edge")
            x1, y1, x2, y2 = after.tolist()
            kept.append(box._replace(x1=x1, y1=y1, x2=x2, y2=y2))
    boxes = tuple(sorted(kept))
    return replace(sample, target=Objects(boxes, size), label=fingerprint(map(tuple, boxes)))


def _in_upright_pixels(sample: Sample[Objects], skips: Skips) -> Floats:
    facts, frame, corners = sample.facts, sample.target.frame, sample.target.corners()
    size = (facts.width, facts.height)
    if frame == (1, 1):
        return corners * (size * 2)
    if frame is None or frame == size or not len(corners):
        return corners
    # Most tools draw on the picture as it is shown. One that ignored the EXIF tag gives itself away by the size.
    if frame == size[::-1] and facts.orientation in SIDEWAYS:
        return _turned_upright(corners, facts)
    skips.note(sample.path, "size differs from its annotation's, whose boxes are used as written")
    return corners


def _turned_upright(corners: Floats, facts: Facts) -> Floats:
    x1, y1, x2, y2 = corners[:, [1, 0, 3, 2]].T
    if facts.orientation in (6, 7):
        x1, x2 = facts.width - x2, facts.width - x1
    if facts.orientation in (7, 8):
        y1, y2 = facts.height - y2, facts.height - y1
    return np.stack([x1, y1, x2, y2], axis=1)


def classes_in(samples: Sequence[Sample[Objects]]) -> tuple[str, ...]:
    """The names that have a box, in order, so that a layout's ids and unused categories do not matter."""
    return tuple(sorted({box.label for sample in samples for box in sample.target.boxes}))
