"""From images of any size to objects in their own pixels, whole or by overlapping tiles."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from treadle.data.arrays import GREY, Floats, Pixels, Rows
from treadle.data.context import DataContext
from treadle.data.sources.images import Size, original_size
from treadle.data.sources.preprocessors import Stretched
from treadle.data.structures import outlines
from treadle.data.structures.outlines import Region
from treadle.errors import UserError, did_you_mean
from treadle.jobkit.objects.prediction import Boxes, Detection, windows_around
from treadle.jobkit.objects.spec import NMS_OVERLAP, DetectorSpec
from treadle.jobkit.objects.tiles import are_large, spans, stitch_grid, tile_size, with_overview
from treadle.jobkit.prediction import Compute, Input, Predictor, decode_inputs, fitted_batches, is_mostly
from treadle.jobkit.spec import Spec
from treadle.messages import log, some

# A full list whose worst box still scores this has probably left real objects out.
SCORE_THAT_SHOWS_A_FULL_LIST = 0.3
# Such an input is looked at again in parts with this share of its sides, two along each, and so on.
PART_OF_A_SIDE, MOST_PARTINGS = 0.6, 4
# Of the input's area. Parts would only cut up objects that are mostly larger.
LARGEST_TO_PART = 0.1

S = TypeVar("S", bound=DetectorSpec)
Window = tuple[int, int, int, int]


def fit_within(image: Size, size: Size) -> Size:
    """Return the size at which an image just fits within `size`."""
    scale = min(size[0] / image[0], size[1] / image[1])
    return max(1, round(image[0] * scale)), max(1, round(image[1] * scale))


def on_grey(image: Image.Image, shown: Size, size: Size) -> Pixels:
    canvas = Image.new("RGB", size, (round(255 * GREY),) * 3)
    canvas.paste(image.resize(shown, Image.Resampling.BILINEAR))
    return np.asarray(canvas)


@dataclass(frozen=True)
class Letterboxed(Stretched):
    """The whole picture, undistorted, in the top left corner of a grey one. Or, if it `stretches`, filling that."""

    stretches: bool = False

    def shown(self, picture: Size) -> Size:
        return self.size if self.stretches else fit_within(picture, self.size)

    def fit(self, image: Image.Image) -> Pixels:
        return on_grey(image, self.shown(original_size(image)), self.size)


class _View(NamedTuple):
    """An input shows this `window` of a `picture` in its top left corner, at the size `shown`."""

    picture: Size
    window: Window
    shown: Size


class ObjectPredictor(Predictor[S]):
    """Finds boxes. Its `spec` has the size and the tile to use. Without `uses_thresholds` it keeps every object."""

    spec_type: ClassVar[type[Spec]] = DetectorSpec
    network_options = ("size", "iou")

    def __init__(self, spec: S, options: Any, context: DataContext, uses_thresholds: bool = True) -> None:
        for name in options.classes:
            if name not in spec.classes:
                hint = did_you_mean(name, spec.classes) or f" It has {some(spec.classes, 10)}."
                raise UserError(f"--classes {name}: the model has no such class.{hint}")
        # What the training data is like is known only for the way in which the run looked at it.
        self._looks_as_trained = options.size in (None, spec.preprocessing.size) and options.tile in (None, spec.tile)
        spec = spec.resized(options.size) if options.size else spec
        spec = spec if options.tile is None else spec.model_copy(update={"tile": options.tile})
        super().__init__(spec, options, context)
        thresholds = spec.class_thresholds(options.threshold) if uses_thresholds else 0
        self._thresholds = np.where(np.isin(spec.classes, options.classes or spec.classes), thresholds, np.inf)
        self.decoder = spec.preprocessing.decoder(context.max_pixels, drafts=False)
        self.letterboxed = Letterboxed(self.decoder, spec.preprocessing.size, spec.stretches)

    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Detection]:
        for path, found in self._find(compute, inputs):
            if found.cut_short:
                log.warning(f"{path or 'An image'} may have more objects. Train with a larger --max-detections.")
            labels = [self.spec.classes[label] for label in found.labels]
            objects = {"boxes": found.corners.tolist(), "labels": labels, "scores": found.scores.tolist()}
            unfamiliar = self.known(found.unfamiliar) if self._looks_as_trained else None
            yield self.prediction(found, path=path, **objects, unfamiliar=unfamiliar)

    def prediction(self, found: Boxes, **shared: Any) -> Detection:
        """Make the prediction, given the fields that every `Detection` has."""
        return Detection(**shared)

    def _find(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[tuple[Path | None, Boxes]]:
        if self.spec.tile:
            for path, picture in decode_inputs(inputs, self.decoder, lambda picture: picture, self.context):
                yield path, self.tiled(compute, picture)
            return
        batches = fitted_batches(inputs, self.letterboxed, self.options.eval_batch_size, self.context)
        for paths, pixels, sizes in batches:
            yield from zip(paths, self.whole(compute, pixels, sizes), strict=True)

    def whole(self, compute: Compute, pixels: Any, sizes: Sequence[Size]) -> list[Boxes]:
        """Find the objects in a batch of letterboxed pictures, whose originals have `sizes`."""
        views = [_View(size, (0, 0, *size), self.letterboxed.shown(size)) for size in sizes]
        return list(self._in_views(compute, pixels, views))

    def tiled(self, compute: Compute, picture: Image.Image) -> Boxes:
        """Find the objects in one picture, a batch of tiles at a time."""
        size = self.spec.preprocessing.size
        tile = tile_size(self.spec.tile, size)
        across, down = map(spans, picture.size, tile)
        shown = max(1, round(across[0][1] * size[0] / tile[0])), max(1, round(down[0][1] * size[1] / tile[1]))
        views = (_View(picture.size, (x1, y1, x2, y2), shown) for (y1, y2), (x1, x2) in product(down, across))
        found: list[Boxes] = []
        while batch := list(islice(views, self.options.eval_batch_size)):
            pixels = np.stack([on_grey(picture.crop(view.window), shown, size) for view in batch])
            found += self._in_views(compute, pixels, batch)
        joined = stitch_grid(found, across, down)
        if self.spec.overview and len(found) > 1:
            joined = with_overview(joined, self._large_objects(compute, picture), self.spec.tile)
        return replace(joined, unfamiliar=is_mostly([part.unfamiliar for part in found]))

    def _large_objects(self, compute: Compute, picture: Image.Image) -> Boxes:
        size = self.spec.preprocessing.size
        view = _View(picture.size, (0, 0, *picture.size), fit_within(picture.size, size))
        # A crowd of small objects is no reason to look again: the tiles have those.
        (found,) = self._in_views(compute, np.stack([on_grey(picture, view.shown, size)]), [view], MOST_PARTINGS)
        large = found[are_large(found.corners, self.spec.tile, max(view.shown) / max(picture.size))]
        return replace(large, cut_short=False)

    def _in_views(self, compute: Compute, pixels: Any, views: Sequence[_View], partings: int = 0) -> Iterator[Boxes]:
        outputs, flags = self.spec.split_flags(compute(pixels))
        for view, shown, unfamiliar, *rows in zip(views, pixels, flags, *outputs, strict=True):
            found = self._in_picture(view, **dict(zip(self.spec.outputs, rows, strict=True)))
            if found.cut_short and partings < MOST_PARTINGS and _fit_in_parts(found, view):
                on_host = shown if isinstance(shown, np.ndarray) else shown.cpu().numpy()
                found = self._in_parts(compute, Image.fromarray(on_host), view, partings + 1)
            yield replace(found, unfamiliar=unfamiliar)

    def _in_parts(self, compute: Compute, shown: Image.Image, view: _View, partings: int) -> Boxes:
        """Find the objects of a crowded input part by part. Each keeps its scale, and has the whole list to itself."""
        left, top, right, bottom = view.window
        width, height = right - left, bottom - top
        across = [(left + x1, left + x2) for x1, x2 in _halves(width)]
        down = [(top + y1, top + y2) for y1, y2 in _halves(height)]
        zoom, found = np.divide(view.shown * 2, (width, height) * 2), list[Boxes]()
        for (y1, y2), (x1, x2) in product(down, across):
            within = np.subtract((x1, y1, x2, y2), (left, top) * 2) * zoom
            columns, rows = np.maximum(1, (within[2:] - within[:2]).round()).astype(int).tolist()
            part = shown.resize((columns, rows), Image.Resampling.BILINEAR, within.clip(0, view.shown * 2).tolist())
            pixels = np.stack([on_grey(part, part.size, shown.size)])
            found += self._in_views(compute, pixels, [_View(view.picture, (x1, y1, x2, y2), part.size)], partings)
        return stitch_grid(found, across, down)

    def _in_picture(
        self,
        view: _View,
        boxes: Floats,
        labels: Rows,
        scores: Floats,
        masks: Floats | None = None,
        keypoints: Floats | None = None,
        corners: Floats | None = None,
    ) -> Boxes:
        cut_short = len(scores) == self.spec.max_detections and scores[-1] >= SCORE_THAT_SHOWS_A_FULL_LIST
        low, high = np.reshape(view.window, (2, 2))
        growth = (high - low) / view.shown
        boxes = boxes * np.tile(growth, 2) + np.tile(low, 2)
        clipped = boxes.clip(np.tile(low, 2), np.tile(high, 2))
        kept = (clipped[:, 2:] > clipped[:, :2]).all(axis=1) & (scores > 0) & (scores >= self._thresholds[labels])
        details: dict[str, Any] = {}
        if masks is not None:
            pasted = (
                _paste(*arguments, view) for arguments in zip(masks[kept], windows_around(boxes[kept]), strict=True)
            )
            details["masks"] = np.fromiter(pasted, object)
        if keypoints is not None:
            details["keypoints"] = np.dstack([keypoints[kept, :, :2] * growth + low, keypoints[kept, :, 2]])
        if corners is not None:
            details["rectangles"] = corners[kept] * growth + low
        found = Boxes(clipped[kept], labels[kept], scores[kept].astype(np.float64), bool(cut_short), **details)
        return found.by_masks(self.options.iou or NMS_OVERLAP)


def _fit_in_parts(found: Boxes, view: _View) -> bool:
    low, high = np.reshape(view.window, (2, 2))
    areas = (found.corners[:, 2:] - found.corners[:, :2]).prod(axis=1)
    return not len(areas) or bool(np.median(areas) < LARGEST_TO_PART * (high - low).prod())


def _halves(length: int) -> list[tuple[int, int]]:
    side = math.ceil(PART_OF_A_SIDE * length)
    return [(0, side), (length - side, length)] if side < length else [(0, length)]


def _paste(chances: Floats, window: Floats, view: _View) -> Region:
    """Return the pixels that a mask over `window` takes, of those that the view shows."""
    low, high = np.reshape(view.window, (2, 2))
    first, last = (corner.astype(int) for corner in np.reshape(window, (2, 2)).round().clip(low, high))
    if (last <= first).any():
        return outlines.place_pixels(np.zeros((0, 0), bool), (0, 0), view.picture)
    cells = (np.array([first, last]) - window[:2]) / (window[2:] - window[:2]) * len(chances)
    size, part = (last - first).tolist(), cells.clip(0, len(chances)).ravel().tolist()
    inside = np.asarray(Image.fromarray(chances).resize(size, Image.Resampling.BILINEAR, part)) > 0.5
    return outlines.place_pixels(inside, first.tolist(), view.picture)
