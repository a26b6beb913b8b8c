"""Masks that are in no one file. They are drawn once into the cache, and then read like any other."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from treadle.data.arrays import Pixels
from treadle.data.listing import stamp
from treadle.data.samples import Facts
from treadle.data.sources import images
from treadle.data.sources.images import Decoder, UnsuitableImageError
from treadle.data.structures import masks, outlines
from treadle.data.structures.boxes import SHARES, Objects
from treadle.data.structures.masks import IGNORED, DrawnMask, Legend, Values
from treadle.data.structures.outlines import NO_OUTLINE

BACKGROUND = "background"
SPECIAL_NUMBERS = {"_background_": 0, "__ignore__": IGNORED}  # labelme's.


@dataclass(frozen=True)
class Outlined(DrawnMask):
    """Objects on a background. Crowds count as their class."""

    objects: Objects
    classes: tuple[str, ...]

    def identity(self) -> Iterable[object]:
        return self.objects.boxes, self.objects.frame, self.classes, *self.objects.outlines

    def faults(self) -> list[str]:
        return [NO_OUTLINE for outline in self._outlines if not outlines.is_drawn(outline)]

    @property
    def _outlines(self) -> tuple[bytes, ...]:
        return self.objects.outlines or (b"",) * len(self.objects.boxes)

    def draw(self, photo: Facts, decoder: Decoder) -> Pixels:
        frame = self.objects.frame
        size = frame if frame and frame != SHARES else (photo.width, photo.height)
        if math.prod(size) > decoder.max_pixels:
            raise ValueError("its image's stated size is more than --max-pixels")
        scale, canvas, regions = size if frame == SHARES else (1, 1), np.zeros(size[::-1], np.uint8), []
        for box, outline in zip(self.objects.boxes, self._outlines, strict=True):
            if region := outlines.region(outline, size, scale):
                number = SPECIAL_NUMBERS[box.label] if box.label in SPECIAL_NUMBERS else self.classes.index(box.label)
                regions.append((outlines.area(region), number, region))
            else:
                x1, y1, x2, y2 = np.multiply(box[1:5], scale * 2).tolist()
                x, y, across, down = (max(0, round(round(value, 6))) for value in (x1, y1, x2 - x1, y2 - y1))
                canvas[y : y + down, x : x + across] = IGNORED
        # The largest first, so that a small object in front of a large one stays visible.
        for _, number, region in sorted(regions, key=lambda entry: -entry[0]):
            canvas[outlines.pixels(region)] = number
        return canvas


@dataclass(frozen=True)
class Layers(DrawnMask):
    """Several files, each with the class number of all that it marks, or with None to keep its own values."""

    files: tuple[tuple[Path, int | None], ...]

    def identity(self) -> Iterable[object]:
        return ((stamp(path), number) for path, number in self.files)

    def draw(self, photo: Facts, decoder: Decoder) -> Pixels:
        canvas, layers = np.zeros((photo.height, photo.width), np.uint8), []
        for path, number in self.files:
            values = _values(path, photo, decoder)
            found = np.unique(values).tolist()
            levels = {value: masks.grey_level(value) for value in found}
            if number is not None and len(found) > 2:
                raise ValueError(f"{path} is in the folder of one class, and has {len(found)} values")
            known = {value: 0 if level == 0 else number or level or 255 for value, level in levels.items()}
            layers.append(masks.translate(values, known))
        for layer in sorted(layers, key=lambda layer: -np.count_nonzero(layer)):
            canvas[layer > 0] = layer[layer > 0]
        return canvas


@dataclass(frozen=True)
class Renumbered(DrawnMask):
    """A file whose values mean what its `listed` legend says, in the numbers of the dataset's `classes`."""

    path: Path
    listed: Legend
    classes: tuple[str, ...]

    def identity(self) -> Iterable[object]:
        return stamp(self.path), self.listed, self.classes

    def draw(self, photo: Facts, decoder: Decoder) -> Pixels:
        values = _values(self.path, photo, decoder)
        numbers = dict.fromkeys(self.listed.ignored, IGNORED)
        numbers[255] = self.classes.index(self.listed.names[1]) if len(self.listed.names) == 2 else IGNORED
        for name, meant in zip(self.listed.names, self.listed.values, strict=True):
            numbers |= dict.fromkeys(meant, self.classes.index(name))
        for value in np.unique(values).tolist():
            if (key := value if value in numbers else masks.grey_level(value)) not in numbers:
                raise ValueError(f"{self.path} holds {masks.shown(value)}, which its folder's list of classes lacks")
            numbers[value] = numbers[key]
        return masks.translate(values, numbers)


@dataclass(frozen=True)
class Coloured(DrawnMask):
    """A file in the colours that it shows, whatever indices its palette gives them."""

    path: Path

    def identity(self) -> Iterable[object]:
        return "coloured", stamp(self.path)

    def draw(self, photo: Facts, decoder: Decoder) -> Pixels:
        values = _values(self.path, photo, decoder)
        if palette := masks.palette(self.path, images.read(self.path), decoder):
            values = np.array(palette, np.int32).take(values, mode="clip")
        coloured = np.where(values < masks.COLOUR, values * 0x010101, values)
        return np.stack([coloured >> shift & 255 for shift in (16, 8, 0)], axis=-1).astype(np.uint8)


def _values(path: Path, photo: Facts, decoder: Decoder) -> Values:
    values = masks.read(path, images.read(path), photo, decoder)
    if values.shape != (photo.height, photo.width):
        raise UnsuitableImageError(f"{values.shape[1]}x{values.shape[0]}, and its image is not. Give {path} that size")
    return values
