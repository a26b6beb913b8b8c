"""Images with their masks, cut into pieces small enough to cache and crop from."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from treadle.data.listing import Samples
from treadle.data.samples import Facts, Sample
from treadle.data.sources import images
from treadle.data.sources.images import Decoder, Size
from treadle.data.sources.preprocessors import size_for_most
from treadle.data.sources.scenes import scene
from treadle.data.sources.store import Pixels, Preprocessor, Store
from treadle.data.structures import masks
from treadle.data.structures.masks import Mask
from treadle.jobkit import mirroring
from treadle.jobs.segment.spec import STRIDE, equal_spans, working_scale

# A piece is at most this many crops long. Ordinary photos stay whole.
LONGEST_PIECE = 3


@dataclass(frozen=True)
class Piece:
    """The part `box` of an image, which is `scale` times as large when the network sees it."""

    mask: Path | None
    box: tuple[int, int, int, int]
    scale: float

    @property
    def size(self) -> Size:
        return self.box[2] - self.box[0], self.box[3] - self.box[1]


def cut(samples: Sequence[Sample[Mask | None]], base_size: int | None, crop: Size) -> Iterator[Sample[Piece]]:
    for sample in samples:
        size = sample.facts.width, sample.facts.height
        scale = working_scale(size, base_size)
        across, down = (equal_spans(side, math.ceil(side * scale / (LONGEST_PIECE * max(crop)))) for side in size)
        for (top, bottom), (left, right) in product(down, across):
            piece = Piece(sample.target.path if sample.target else None, (left, top, right, bottom), scale)
            yield Sample(sample.name, sample.path, piece, sample.label, facts=sample.facts)


def stored_size(pieces: Sequence[Piece], room: float) -> Size:
    """A size that suits most pieces at `room` times their working scale, and that enlarges none of those."""
    return size_for_most([np.multiply(piece.size, min(1, piece.scale * room)) for piece in pieces])


def working_size(pieces: Sequence[Piece]) -> Size:
    """The size of the usual piece at its working scale, in whole cells of a feature map."""
    usual = np.median([np.multiply(piece.size, piece.scale) for piece in pieces], axis=0)
    width, height = (max(1, round(side / STRIDE)) * STRIDE for side in usual.tolist())
    return width, height


def regions(store: Store, samples: Samples[Piece]) -> Iterator[mirroring.Example]:
    """Give each class's part of some stored pieces, with all else black."""
    for row in mirroring.some_of_each(np.zeros(len(samples), np.int64)).tolist():
        pixels, group = mirroring.pixels_of(store, row), int(samples[row : row + 1].groups[0])
        numbers = pixels[..., 3].numpy()
        for label in np.flatnonzero(np.bincount(numbers.ravel())[: masks.IGNORED]).tolist():
            inside = numbers == label
            x, y = np.flatnonzero(inside.any(axis=0)), np.flatnonzero(inside.any(axis=1))
            box = np.divide([x[0], y[0], x[-1] + 1, y[-1] + 1], numbers.shape[::-1] * 2) * 2 - 1
            yield mirroring.Example(pixels * torch.from_numpy(inside)[..., None], box, label, group)


@dataclass(frozen=True)
class PiecePreprocessor(Preprocessor):
    """A piece stretched to `size`, with its class numbers as a fourth channel."""

    decoder: Decoder
    size: Size
    numbers: tuple[tuple[int, int], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size[1], self.size[0], 4

    def identity(self, samples: Samples[Piece]) -> Iterable[object]:
        return ((sample.label, sample.target.box) for sample in samples)

    def sources(self, sample: Sample[Piece]) -> Iterable[Path]:
        return filter(None, (sample.path, sample.target.mask))

    def load(self, sample: Sample[Piece]) -> Pixels:
        source, box = (sample.path, sample.target.mask, sample.facts), sample.target.box
        if box == (0, 0, sample.facts.width, sample.facts.height):
            image, numbers = self._decode(*source, at_least=self.size)
        else:
            image, numbers = (whole.crop(box) for whole in scene(self._decode, *source))
        resized = (
            image.resize(self.size, Image.Resampling.BILINEAR),
            numbers.resize(self.size, Image.Resampling.NEAREST),
        )
        return np.dstack([np.asarray(part) for part in resized])

    def _decode(self, photo: Path, mask: Path | None, facts: Facts, at_least: Size | None = None) -> list[Image.Image]:
        if mask is None:
            return [image := self.decoder(photo, at_least), Image.new("L", image.size, masks.IGNORED)]
        numbers = masks.translate(masks.read(mask, images.read(mask), facts, self.decoder), dict(self.numbers))
        return [self.decoder(photo, at_least), Image.fromarray(numbers)]
