"""Masks of class ids or colours, and what their values mean."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from treadle.data.arrays import Pixels
from treadle.data.samples import Facts
from treadle.data.sources import images
from treadle.data.sources.images import Decoder

IGNORED = 255
"""The class number of a pixel that counts for nothing."""

COLOUR = 1 << 24
"""Added to a colour's 0xRRGGBB, so that colours and ids are values of one kind and never equal."""

PIXELS_PER_STRIP = 2**22

Values = NDArray[np.int32]


@dataclass(frozen=True)
class Legend:
    """A dataset's classes: their names, the mask values that mean each, and those that mean none."""

    names: tuple[str, ...]
    values: tuple[tuple[int, ...], ...]
    ignored: tuple[int, ...] = ()

    @classmethod
    def numbered(cls, names: tuple[str, ...], ignored: tuple[int, ...] = ()) -> "Legend":
        return cls(names, tuple((number,) for number in range(len(names))), ignored)


class DrawnMask(ABC):
    """How to make a mask that is in no one file."""

    @abstractmethod
    def identity(self) -> Iterable[object]:
        """Return what changes whenever the mask would."""

    @abstractmethod
    def draw(self, photo: Facts, decoder: Decoder) -> Pixels:
        """Draw the mask. Raises `ValueError` for an annotation that is not valid."""

    def faults(self) -> list[str]:
        return []


@dataclass(frozen=True)
class Mask:
    """A mask's file, which a scan makes if there is a `drawing`.

    The scan also fills in the `values` that it holds, how many `pixels` each has, and their colours in its `palette`.
    """

    path: Path
    legend: Legend | None = None
    values: tuple[int, ...] = ()
    pixels: tuple[int, ...] = ()
    palette: tuple[int, ...] = ()
    drawing: DrawnMask | None = None


def colour(red: int, green: int, blue: int) -> int:
    return COLOUR | red << 16 | green << 8 | blue


def channels(value: int) -> tuple[int, int, int]:
    return value >> 16 & 255, value >> 8 & 255, value & 255


def grey_level(value: int) -> int | None:
    """Return a value's grey level, if it has one. An RGB file may hold plain ids, as three equal channels."""
    red, green, blue = channels(value)
    return value if value < COLOUR else red if red == green == blue else None


def shown(value: int) -> str:
    return f"the colour {channels(value)}" if value >= COLOUR else f"the id {value}"


def read(path: Path, content: bytes, photo: Facts, decoder: Decoder) -> Values:
    """Read the value of each pixel, turned like its photo where the mask was drawn on the unturned one."""
    with decoder.opened(path, content) as image:
        image.load()
        lossy = image.format == "JPEG"
        follows_photo = image.size != (photo.width, photo.height) and images.orientation(image) == 1
        image = images.turn_upright(image, photo.orientation if follows_photo else images.orientation(image))
        if lossy and _is_nearly_binary(grey := np.asarray(image.convert("L"))):
            return np.where(grey > 127, 255, 0).astype(np.int32)
        if image.mode in ("RGB", "RGBA"):
            red, green, blue = np.moveaxis(np.asarray(image.convert("RGB")).astype(np.int32), -1, 0)
            return COLOUR | red << 16 | green << 8 | blue
        # A palette image's ids are its indices, which is what its array holds.
        return np.asarray(image.convert("L") if image.mode in ("1", "LA") else image).astype(np.int32)


def palette(path: Path, content: bytes, decoder: Decoder) -> list[int]:
    """Return the colour of each id, for a file with a palette."""
    with decoder.opened(path, content) as image:
        levels = image.getpalette() if image.mode == "P" else None
    return [colour(*levels[start : start + 3]) for start in range(0, len(levels), 3)] if levels else []


def _is_nearly_binary(grey: Pixels) -> bool:
    """Say whether a mask is black and white but for its edges.

    JPEG smears a mask's edges, which can be undone only where it had two values.
    """
    return bool(((grey > 64) & (grey < 192)).mean() < 0.02 and grey.max() > 127)


def translate(values: Values, numbers: Mapping[int, int]) -> Pixels:
    """Put class numbers in place of values, all of which `numbers` has."""
    known = np.array(sorted(numbers), np.int32)
    table = np.array([numbers[value] for value in known.tolist()], np.uint8)
    # In strips, because the positions take eight bytes a pixel.
    strips = np.array_split(values, 1 + values.size // PIXELS_PER_STRIP)
    return np.concatenate([table[np.searchsorted(known, strip).clip(max=len(known) - 1)] for strip in strips])


def save(path: Path, numbers: Pixels, colours: list[tuple[int, int, int]]) -> None:
    """Write class numbers as the indices of a palette PNG."""
    image = Image.fromarray(numbers)
    image.putpalette([level for rgb in colours for level in rgb])
    images.save(path, image, bits=8)
