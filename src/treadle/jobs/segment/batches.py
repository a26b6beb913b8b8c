"""Images and masks cut into pieces that can be cached, and a step's augmented crops of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from treadle.data.arrays import Floats, Pixels
from treadle.data.augment import geometry
from treadle.data.augment.colour import GREY, as_floats, random_colours, recolour
from treadle.data.listing import Samples
from treadle.data.samples import Facts, Sample
from treadle.data.sources import images
from treadle.data.sources.images import Decoder, Size
from treadle.data.sources.preprocessors import scene, size_for_most
from treadle.data.sources.store import Preprocessor, Store
from treadle.data.structures import masks
from treadle.data.structures.masks import IGNORED, Mask
from treadle.engine.batch_loader import Batch, slice_batch
from treadle.engine.randomness import RandomSampler, generator
from treadle.jobkit import mirroring
from treadle.jobs.segment.recipe import SegmentRecipe
from treadle.jobs.segment.spec import STRIDE, equal_spans, working_scale
from treadle.nn.backbone import TOKEN_STRIDE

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


def cut_pieces(samples: Sequence[Sample[Mask | None]], base_size: int | None, crop: Size) -> Iterator[Sample[Piece]]:
    for sample in samples:
        size = sample.facts.width, sample.facts.height
        scale = working_scale(size, base_size)
        across, down = (equal_spans(side, math.ceil(side * scale / (LONGEST_PIECE * max(crop)))) for side in size)
        for (top, bottom), (left, right) in product(down, across):
            piece = Piece(sample.target.path if sample.target else None, (left, top, right, bottom), scale)
            yield Sample(sample.name, sample.path, piece, sample.label, facts=sample.facts)


def stored_size(pieces: Sequence[Piece], room: float) -> Size:
    """Choose a size that suits most pieces at `room` times their working scale, and that enlarges none of those."""
    return size_for_most([np.multiply(piece.size, min(1, piece.scale * room)) for piece in pieces])


def cached_size(pieces: Sequence[Piece]) -> Size:
    """Return the size of the usual piece at its working scale, in whole cells of a feature map."""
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


@dataclass(frozen=True)
class MaskBatches:
    """`sizes` has each piece's width and height at the working scale, and `unlabelled` marks those without a mask.

    With cached features, `cells` has the columns and rows of their map. A crop then starts at a cell's edge, so that
    at its usual scale it takes the features as they are, and not blurred by interpolation.
    """

    recipe: SegmentRecipe
    order: RandomSampler
    sizes: Floats
    cells: Size | None = None
    unlabelled: NDArray[np.bool_] | None = None

    def __call__(self, step: int, part: slice) -> Batch:
        recipe, rows = self.recipe, self.order(step)
        rng = generator(recipe.seed, "augmentation", step)
        turned = (rng.random(len(rows)) < 0.5) & recipe.turns
        crop = np.where(turned[:, None], recipe.size[::-1], recipe.size)
        maps = geometry.random_windows(
            rng, crop / (self.sizes[rows] * geometry.random_scales(rng, len(rows), recipe.scale))
        )
        if self.cells:
            corners = (maps[:, :, 2] - maps.diagonal(axis1=1, axis2=2) + 1) / 2 * self.cells
            maps[:, :, 2] += (corners.round() - corners) * 2 / self.cells
        if recipe.turns:
            maps = geometry.turn(maps, turned + 2 * rng.integers(2, size=len(rows)))
        drawn: dict[str, np.ndarray] = {
            "rows": rows,
            "views": rows,
            "maps": geometry.flip_randomly(rng, maps, recipe.flip),
            "colours": random_colours(rng, len(rows), recipe.color),
        }
        if self.unlabelled is not None:
            drawn["unlabelled"] = self.unlabelled[rows]
        return slice_batch(drawn, part)


def augment(size: Size, batch: Batch) -> Batch:
    """Make `images`, their `labels`, and which pixels are `counted`.

    The others get class 0, so that shapes stay static.
    """
    pixels, grid = batch["pixels"], geometry.sampling_grid(batch["maps"], size)
    outside = geometry.outside(grid)
    images = recolour(geometry.warp(as_floats(pixels[..., :3]), grid), batch["colours"])
    labels = geometry.warp(pixels[:, None, :, :, 3].float(), grid, "nearest").long()
    counted = (labels != IGNORED) & ~outside
    augmented = {"images": images.masked_fill(outside, GREY), "labels": labels * counted, "counted": counted}
    if "unlabelled" in batch:
        augmented["unlabelled"] = batch["unlabelled"].bool().view(-1, 1, 1, 1) & ~outside
    if "features" in batch:  # Cached for the whole piece, and moved as its pixels are.
        cells = geometry.sampling_grid(batch["maps"], (size[0] // TOKEN_STRIDE, size[1] // TOKEN_STRIDE))
        augmented["features"] = geometry.warp(batch["features"], cells)
    return augmented
