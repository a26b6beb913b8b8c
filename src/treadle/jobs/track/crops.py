"""Square crops around a target. A box here is its centre's x and y, its width and its height."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from treadle.data.augment.colour import GREY
from treadle.data.augment.geometry import Floats
from treadle.data.formats.sequences import Track
from treadle.data.listing import Samples
from treadle.data.samples import Sample
from treadle.data.sources.clips import FrameFolder
from treadle.data.sources.images import Decoder
from treadle.data.sources.store import Pixels, Preprocessor

CONTEXT = 0.5
STORED_SIDES = 3
"""A stored crop spans this many templates, which leaves room to shift and scale a search crop."""

MOST_FRAMES_PER_SEQUENCE = 100


def centred(corner_boxes: Floats) -> Floats:
    """From x, y, width and height."""
    return np.concatenate([corner_boxes[..., :2] + corner_boxes[..., 2:] / 2, corner_boxes[..., 2:]], axis=-1)


def template_side(sizes: Floats) -> Floats:
    """The side of the square that holds targets of these widths and heights with their context."""
    width, height = sizes[..., 0], sizes[..., 1]  # NumPy is slow to reduce over a short last axis.
    context = CONTEXT * (width + height)
    return np.sqrt((width + context) * (height + context))


def cropped(image: Image.Image, centre: Floats, side: float, pixels: int) -> Pixels:
    """The square of `side` around `centre`, at so many `pixels` a side and grey beyond the image."""
    corner = centre - side / 2
    left, top = np.floor(corner).astype(int).tolist()
    canvas = Image.new("RGB", (math.ceil(side) + 1,) * 2, (round(255 * GREY),) * 3)
    canvas.paste(image, (-left, -top))
    x, y = (corner - (left, top)).tolist()
    return np.array(canvas.resize((pixels, pixels), Image.Resampling.BILINEAR, (x, y, x + side, y + side)))


class Sighting(NamedTuple):
    """An object in one frame. Its `number` is the same in all frames of a sequence."""

    number: int
    frame: int
    box: tuple[float, ...]


def sightings(samples: Sequence[Sample[Track]]) -> Iterator[Sample[Sighting]]:
    number = 0
    for sample in samples:
        track, size = sample.target, (sample.facts.width, sample.facts.height)
        paths = [] if track.still else FrameFolder(sample.path).files()[track.first :]
        step = 1 if track.still else math.ceil(len(track.present) / MOST_FRAMES_PER_SEQUENCE)
        for row in track.present[::step].tolist():
            box = plausible(centred(track.boxes[row]), size)
            seen = Sighting(number + row * track.still, row, tuple(box.tolist()))
            yield Sample(sample.name, paths[row] if paths else sample.path, seen, facts=sample.facts)
        number += len(track.boxes) if track.still else 1


def plausible(box: Floats, image_size: tuple[int, int]) -> Floats:
    """The box with its centre in the image, and no larger than that."""
    return box.clip((0, 0, 1, 1), image_size * 2)


@dataclass(frozen=True)
class Surroundings(Preprocessor):
    decoder: Decoder
    pixels: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels, self.pixels, 3

    def identity(self, samples: Samples[Sighting]) -> Iterable[object]:
        return (sample.target for sample in samples)

    def load(self, sample: Sample[Sighting]) -> Pixels:
        box = np.array(sample.target.box)
        return cropped(self.decoder(sample.path), box[:2], STORED_SIDES * float(template_side(box[2:])), self.pixels)
