"""A predicted mask, and its pictures."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from treadle.data.arrays import Pixels
from treadle.data.sources import images
from treadle.data.structures import masks
from treadle.data.structures.masks import COLOUR, Legend
from treadle.jobkit.prediction import Prediction
from treadle.report.pictures import class_colour, with_mask

Colours = list[tuple[int, int, int]]


@dataclass(frozen=True, eq=False)
class Segmentation(Prediction):
    """`mask` has each pixel's position in the model's `classes`; `shares` the part of the image that each covers."""

    mask: Pixels = field(repr=False)
    shares: dict[str, float]
    colours: Colours = field(repr=False)

    def __str__(self) -> str:
        return "  ".join(f"{name} {share:.1%}" for name, share in self.shares.items())

    def overlay(self, picture: Image.Image) -> Image.Image:
        return with_mask(picture, self.mask, self.colours)

    def plain(self) -> dict[str, Any]:
        return {**self.about_input(), "shares": self.shares}

    def save(self, stem: Path, image: Callable[[], Image.Image]) -> dict[str, str]:
        mask, overlay = Path(f"{stem}.png"), Path(f"{stem}.overlay.jpg")
        masks.save(mask, self.mask, self.colours)
        images.save(overlay, self.overlay(image()))
        return {"mask": str(mask), "picture": str(overlay)}


def segmentation(path: Path | None, mask: Pixels, legend: Legend) -> Segmentation:
    pixels = Image.fromarray(mask).histogram()
    order = sorted(np.flatnonzero(pixels).tolist(), key=lambda number: -pixels[number])
    return Segmentation(path, mask, {legend.names[n]: pixels[n] / mask.size for n in order}, colours(legend))


def colours(legend: Legend) -> Colours:
    """The dataset's own colours where it has them."""
    if all(values[-1] >= COLOUR for values in legend.values):
        return [masks.channels(values[-1]) for values in legend.values]
    if len(legend.names) == 2:
        return [(0, 0, 0), (255, 255, 255)]
    return [(0, 0, 0), *map(class_colour, range(len(legend.names) - 1))]
