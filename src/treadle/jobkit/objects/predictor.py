"""From images of any size to objects in their own pixels, whole or by overlapping tiles."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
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
from treadle.jobkit.prediction import Compute, Input, Predictor, decode_inputs, fitted_batches, is_mostly
from treadle.jobkit.spec import Spec
from treadle.messages import log, some

Span = tuple[int, int]

LEAST_OVERLAP = 0.25
# A box that ends within this share of a tile from its edge may go on beyond it.
EDGE = 0.015
SAME_OBJECT = 0.5

# A full list whose worst box still scores this has probably left real objects out.
SCORE_THAT_SHOWS_A_FULL_LIST = 0.3

S = TypeVar("S", bound=DetectorSpec)
Window = tuple[int, int, int, int]


def tile_size(tile: int, size: Size) -> Size:
    """Return the size in a picture's pixels of a tile that has the shape of `size`, and this longer side."""
    return max(1, round(tile * size[0] / max(size))), max(1, round(tile * size[1] / max(size)))


def spans(length: int, side: int) -> list[Span]:
    """Lay out the fewest spans of this side that cover the length and overlap enough."""
    side = min(side, length)
    starts = np.linspace(0, length - side, math.ceil((length - side) / (side * (1 - LEAST_OVERLAP))) + 1)
    return [(start, start + side) for start in starts.round().astype(int).tolist()]


class _Seen(NamedTuple):
    found: Boxes
    start: int
    end: int


def stitch(parts: Sequence[Boxes], covered: Sequence[Span], axis: int) -> Boxes:
    """Join what was found in a row of tiles (axis 0) or a column of rows (axis 1), with each object once."""
    margin = EDGE * (covered[0][1] - covered[0][0])
    seen = (_Seen(part, *span) for part, span in zip(parts, covered, strict=True))
    return reduce(partial(_across_seam, axis=axis, margin=margin), seen).found


def _across_seam(first: _Seen, second: _Seen, axis: int, margin: float) -> _Seen:
    """Join the objects of two neighbouring tiles.

    The two share a strip. An object there is seen twice, and either sight of it may be cut short.
    """
    low, high = second.start, first.end

    def reaches(found: Boxes) -> tuple[np.ndarray, np.ndarray]:
        return found.corners[:, axis] < low + margin, found.corners[:, axis + 2] > high - margin

    # Of a piece that is cut at one side of the strip alone, the other tile sees all and more.
    (back, on), (back_too, on_too) = reaches(first.found), reaches(second.found)
    before, after = first.found[back | ~on], second.found[on_too | ~back_too]
    ours, theirs = _twins(before, after, axis, low, high)
    is_cut = reaches(before)[1][ours] | reaches(after)[0][theirs]
    pairs = [_as_one(before[[i]], after[[j]], cut) for i, j, cut in zip(ours, theirs, is_cut, strict=True)]
    singles = (boxes[np.delete(np.arange(len(boxes)), twins)] for boxes, twins in ((before, ours), (after, theirs)))
    return _Seen(Boxes.joined([*singles, *pairs]), first.start, second.end)


def _twins(before: Boxes, after: Boxes, axis: int, low: int, high: int) -> tuple[list[int], list[int]]:
    """Find the pairs that look alike within the strip, the surest first, with no box in two."""

    def within(found: Boxes) -> tuple[np.ndarray, Floats]:
        corners = found.corners.copy()
        corners[:, axis::2] = corners[:, axis::2].clip(low, high)
        rows = np.flatnonzero(corners[:, axis + 2] > corners[:, axis])
        return rows, corners[rows]

    (rows, first), (columns, second) = within(before), within(after)
    first = first[:, None]
    sides = np.minimum(first[..., 2:], second[:, 2:]) - np.maximum(first[..., :2], second[:, :2])
    shared = sides.clip(min=0).prod(axis=-1)
    either = sum((corners[..., 2:] - corners[..., :2]).prod(axis=-1) for corners in (first, second)) - shared
    i, j = np.nonzero((shared > SAME_OBJECT * either) & (before.labels[rows, None] == after.labels[columns]))
    ours, theirs = rows[i], columns[j]
    twins: dict[int, int] = {}
    taken: set[int] = set()
    for pair in np.argsort(-before.scores[ours] * after.scores[theirs], kind="stable"):
        if ours[pair] not in twins and theirs[pair] not in taken:
            twins[ours[pair]] = theirs[pair]
            taken.add(theirs[pair])
    return list(twins), list(twins.values())


def _as_one(first: Boxes, second: Boxes, is_cut: bool) -> Boxes:
    """Choose the surer sight of an object, or both together where neither has all of it."""
    both = Boxes.joined([first, second])
    if is_cut:
        both.corners[0] = *both.corners[:, :2].min(axis=0), *both.corners[:, 2:].max(axis=0)
        if both.masks is not None:
            both.masks[0] = outlines.union(list(both.masks))
        if both.keypoints is not None:
            both.keypoints[0] = np.take_along_axis(both.keypoints, both.keypoints[None, ..., 2:].argmax(axis=1), 0)[0]
    return both[[0]]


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
                log.warning(f"{path or 'An image'} has more objects than the model's --max-detections.")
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
            yield from zip(paths, self.whole(compute(pixels), sizes), strict=True)

    def whole(self, outputs: Sequence[np.ndarray], sizes: Sequence[Size]) -> list[Boxes]:
        """Read the objects in the network's outputs for a batch of letterboxed pictures, whose originals have
        `sizes`.
        """
        views = [_View(size, (0, 0, *size), self.letterboxed.shown(size)) for size in sizes]
        return list(self._in_pictures(outputs, views))

    def tiled(self, compute: Compute, picture: Image.Image) -> Boxes:
        """Find the objects in one picture, a batch of tiles at a time."""
        size = self.spec.preprocessing.size
        tile = tile_size(self.spec.tile, size)
        across, down = map(spans, picture.size, tile)
        shown = max(1, round(across[0][1] * size[0] / tile[0])), max(1, round(down[0][1] * size[1] / tile[1]))
        views = (_View(picture.size, (x1, y1, x2, y2), shown) for (y1, y2), (x1, x2) in product(down, across))

        def each() -> Iterator[Boxes]:
            while batch := list(islice(views, self.options.eval_batch_size)):
                pixels = np.stack([on_grey(picture.crop(view.window), shown, size) for view in batch])
                yield from self._in_pictures(compute(pixels), batch)

        found = list(each())
        rows = [
            stitch(found[start : start + len(across)], across, axis=0) for start in range(0, len(found), len(across))
        ]
        return replace(stitch(rows, down, axis=1), unfamiliar=is_mostly([part.unfamiliar for part in found]))

    def _in_pictures(self, outputs: Sequence[np.ndarray], views: Sequence[_View]) -> Iterator[Boxes]:
        outputs, flags = self.spec.split_flags(outputs)
        for view, unfamiliar, *rows in zip(views, flags, *outputs, strict=True):
            found = self._in_picture(view, **dict(zip(self.spec.outputs, rows, strict=True)))
            yield replace(found, unfamiliar=unfamiliar)

    def _in_picture(
        self,
        view: _View,
        boxes: Floats,
        labels: Rows,
        scores: Floats,
        masks: Floats | None = None,
        keypoints: Floats | None = None,
    ) -> Boxes:
        cut_short = len(scores) == self.spec.max_detections and scores[-1] >= SCORE_THAT_SHOWS_A_FULL_LIST
        low, high = np.reshape(view.window, (2, 2))
        growth = (high - low) / view.shown
        boxes = boxes * np.tile(growth, 2) + np.tile(low, 2)
        corners = boxes.clip(np.tile(low, 2), np.tile(high, 2))
        kept = (corners[:, 2:] > corners[:, :2]).all(axis=1) & (scores > 0) & (scores >= self._thresholds[labels])
        details: dict[str, Any] = {}
        if masks is not None:
            pasted = (
                _paste(*arguments, view) for arguments in zip(masks[kept], windows_around(boxes[kept]), strict=True)
            )
            details["masks"] = np.fromiter(pasted, object)
        if keypoints is not None:
            details["keypoints"] = np.dstack([keypoints[kept, :, :2] * growth + low, keypoints[kept, :, 2]])
        found = Boxes(corners[kept], labels[kept], scores[kept].astype(np.float64), bool(cut_short), **details)
        return found.by_masks(self.options.iou or NMS_OVERLAP)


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
