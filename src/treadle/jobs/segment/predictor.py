"""Predicting masks at an image's own size, in memory that does not grow with the image."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from treadle.data.arrays import GREY, Floats, Pixels
from treadle.data.sources import images
from treadle.data.sources.images import Size
from treadle.data.structures import masks
from treadle.data.structures.masks import COLOUR, Legend
from treadle.environment import usable_cores
from treadle.jobkit.prediction import Compute, Input, Predictor, WaryPrediction, decode_inputs, is_mostly
from treadle.jobs.segment.spec import STRIDE, SegmenterSpec, equal_spans, working_scale
from treadle.report.pictures import class_colour, with_mask

Colours = list[tuple[int, int, int]]

# The share of a tile, on each side, that only gives context to its middle.
MARGIN = 1 / 8
VALUES_PER_STRIP, VALUES_PER_BATCH = 2**23, 2**26

Slices = tuple[slice, slice]
Array = Any
"""A NumPy array or a tensor."""


@dataclass(frozen=True, eq=False)
class Segmentation(WaryPrediction):
    """`mask` has each pixel's position in the model's `classes`; `shares` the part of the image that each covers."""

    mask: Pixels = field(repr=False)
    shares: dict[str, float]
    colours: Colours = field(repr=False)

    def __str__(self) -> str:
        return self.with_warning("  ".join(f"{name} {share:.1%}" for name, share in self.shares.items()))

    def overlay(self, picture: Image.Image) -> Image.Image:
        return with_mask(picture, self.mask, self.colours)

    def plain(self) -> dict[str, Any]:
        return {**self.about_input(), "shares": self.shares, **self.flags()}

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
    """Return the dataset's own colours where it has them."""
    if all(values[-1] >= COLOUR for values in legend.values):
        return [masks.channels(values[-1]) for values in legend.values]
    if len(legend.names) == 2:
        return [(0, 0, 0), (255, 255, 255)]
    return [(0, 0, 0), *map(class_colour, range(len(legend.names) - 1))]


class Tile(NamedTuple):
    """The `rows` and `columns` of the image with this `number`, and the part around them that the network sees."""

    number: int
    rows: range
    seen_rows: range
    columns: range
    seen_columns: range
    sizes: tuple[Size, ...]
    """What the seen part is resized to, at each scale."""


class MaskPredictor(Predictor[SegmenterSpec]):
    """The graph sees as many pixels at once as `eval_batch_size` training crops have.

    Its probabilities may be tensors, which then stay on their device while they are enlarged.
    """

    spec_type = SegmenterSpec

    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Segmentation]:
        decoder = self.spec.preprocessing.decoder(self.context.max_pixels)
        for path, image in decode_inputs(inputs, decoder, lambda image: image, self.context):
            yield self._prediction(compute, path, image)

    def _prediction(self, compute: Compute, path: Path | None, image: Image.Image) -> Segmentation:
        flags: list[bool] = []

        def noting_flags(batch: Floats) -> Sequence[Array]:
            outputs = compute(batch)
            flags.extend(self.spec.split_flags(outputs)[1])
            return outputs

        mask = self.mask(replace(compute, parts={"": noting_flags}), image)
        # What the training data is like is known only at the scale of the run.
        unfamiliar = self.known(is_mostly(flags)) if tuple(self.options.scales) == (1,) else None
        return replace(segmentation(path, mask, self.spec.legend), unfamiliar=unfamiliar)

    def mask(self, compute: Compute, image: Image.Image) -> Pixels:
        numbers = np.empty((image.height, image.width), np.uint8)
        for _, region, estimate in self.strips(compute, [image]):
            is_array = isinstance(estimate, np.ndarray)
            numbers[region] = estimate.argmax(0) if is_array else estimate.max(0).indices.byte().cpu().numpy()
        return numbers

    def strips(self, compute: Compute, images: Sequence[Image.Image]) -> Iterator[tuple[int, Slices, Array]]:
        """Cover each image once: give its number, a region, and probabilities of shape (classes, rows, columns)."""
        for tiles in self._batches(images, compute.fixed_size):
            with ThreadPoolExecutor(self.context.workers or usable_cores()) as threads:
                each = threads.map if len(tiles) > 1 else map
                by_scale = zip(*each(partial(_resize, images), tiles), strict=True)
            for tile, *estimates in zip(tiles, *(self._estimates(compute, views) for views in by_scale), strict=True):
                step = max(1, VALUES_PER_STRIP // (len(tile.columns) * len(self.spec.classes)))
                for rows in (tile.rows[top : top + step] for top in range(0, len(tile.rows), step)):
                    first, *others = (_enlarge(estimate, tile, rows) for estimate in estimates)
                    region = slice(rows.start, rows.stop), slice(tile.columns.start, tile.columns.stop)
                    yield tile.number, region, sum(others, first) / len(estimates) if others else first

    def _batches(self, images: Sequence[Image.Image], fixed_size: Size | None) -> Iterator[list[Tile]]:
        """Batch only tiles that are padded alike, so that none's result depends on its neighbours."""
        alike: dict[tuple[Size, ...], list[Tile]] = defaultdict(list)
        for number, image in enumerate(images):
            for tile in self._tiles(number, image.size, fixed_size):
                alike[tuple(fixed_size or _in_strides(size) for size in tile.sizes)].append(tile)
        pixels = self.options.eval_batch_size * math.prod(self.spec.preprocessing.size)
        pixels = min(pixels, VALUES_PER_BATCH // len(self.spec.classes)) // (1 + self.options.flip)
        for sizes, tiles in alike.items():
            step = max(1, pixels // sum(map(math.prod, sizes)))
            yield from (tiles[start : start + step] for start in range(0, len(tiles), step))

    def _tiles(self, number: int, size: Size, fixed_size: Size | None) -> Iterator[Tile]:
        scales = [working_scale(size, self.spec.base_size) * scale for scale in self.options.scales]
        longest = (min(fixed_size) if fixed_size else self.options.tile) / max(scales)
        for (rows, seen_rows), (columns, seen_columns) in product(*(_spans(side, longest) for side in size[::-1])):
            sizes = ((max(1, round(len(seen_columns) * zoom)), max(1, round(len(seen_rows) * zoom))) for zoom in scales)
            yield Tile(number, rows, seen_rows, columns, seen_columns, tuple(sizes))

    def _estimates(self, compute: Compute, tiles: Sequence[Pixels]) -> list[Array]:
        """Compute each tile's probabilities, of shape (classes, height, width)."""
        views = [view for pixels in tiles for view in (pixels, pixels[:, ::-1])[: 1 + self.options.flip]]
        width, height = compute.fixed_size or _in_strides((tiles[0].shape[1], tiles[0].shape[0]))
        batch = np.full((len(views), height, width, 3), GREY, np.float32)
        for canvas, view in zip(batch, views, strict=True):
            np.divide(view, 255, out=canvas[: view.shape[0], : view.shape[1]], dtype=np.float32)
        outputs, *_ = compute(batch.transpose(0, 3, 1, 2))
        estimates = [outputs[row, :, : view.shape[0], : view.shape[1]] for row, view in enumerate(views)]
        if not self.options.flip:
            return estimates
        pairs = zip(estimates[::2], estimates[1::2], strict=True)
        return [(plain + _take(mirrored, np.arange(plain.shape[2])[::-1], 2)) / 2 for plain, mirrored in pairs]


def _in_strides(size: Size) -> Size:
    return math.ceil(size[0] / STRIDE) * STRIDE, math.ceil(size[1] / STRIDE) * STRIDE


def _resize(images: Sequence[Image.Image], tile: Tile) -> list[Pixels]:
    box = tile.seen_columns.start, tile.seen_rows.start, tile.seen_columns.stop, tile.seen_rows.stop
    seen = images[tile.number].crop(box)
    return [np.array(seen.resize(size, Image.Resampling.BILINEAR)) for size in tile.sizes]


def _enlarge(estimate: Array, tile: Tile, rows: range) -> Array:
    """Interpolate the estimate for a tile's seen part at these rows of the image, and at the tile's columns."""
    down = _places(rows, tile.seen_rows, estimate.shape[1])
    across = _places(tile.columns, tile.seen_columns, estimate.shape[2])
    top, bottom = math.floor(down[0]), math.ceil(down[-1])
    return _interpolate(_interpolate(estimate[:, top : bottom + 1], across, 2), down - top, 1)


def _places(part: range, whole: range, cells: int) -> Floats:
    """Find where the centres of the part's pixels lie among so many cells that span the whole."""
    centres = np.arange(part.start - whole.start, part.stop - whole.start) + 0.5
    return (centres * cells / len(whole) - 0.5).clip(0, cells - 1)


def _interpolate(values: Array, places: Floats, axis: int) -> Array:
    before, after = _take(values, np.floor(places), axis), _take(values, np.ceil(places), axis)
    shares = (places % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    after -= before
    after *= shares if isinstance(values, np.ndarray) else values.new_tensor(shares)
    after += before
    return after


def _take(values: Array, places: np.ndarray, axis: int) -> Array:
    if isinstance(values, np.ndarray):
        return values.take(places.astype(np.int64), axis)
    return values.index_select(axis, values.new_tensor(places.copy()).long())


def _spans(length: int, longest: float) -> list[tuple[range, range]]:
    """Lay out parts that cover `length` once, each with the span around it, at most `longest`, that the network
    sees.
    """
    if length <= longest:
        return [(range(length), range(length))]
    seen = max(1, int(longest))
    parts = math.ceil(length / max(1, int(seen * (1 - 2 * MARGIN))))
    spans = []
    for start, stop in equal_spans(length, parts):
        first = min(max(0, (start + stop - seen) // 2), length - seen)
        spans.append((range(start, stop), range(first, first + seen)))
    return spans


PREDICTOR = MaskPredictor
