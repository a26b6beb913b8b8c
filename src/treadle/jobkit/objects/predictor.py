"""From images of any size to objects in their own pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
from treadle.jobkit.objects import tiles
from treadle.jobkit.objects.found import Boxes
from treadle.jobkit.objects.prediction import Detection
from treadle.jobkit.objects.spec import NMS_OVERLAP, DetectorSpec
from treadle.jobkit.objects.windows import windows_around
from treadle.jobkit.prediction import Input, decoded, fitted_batches
from treadle.jobkit.predictor import Compute, Predictor
from treadle.jobkit.spec import Spec
from treadle.messages import log, some

# A full list whose worst box still scores this has probably left real objects out.
SCORE_THAT_SHOWS_A_FULL_LIST = 0.3

S = TypeVar("S", bound=DetectorSpec)
Window = tuple[int, int, int, int]


def fitted(image: Size, size: Size) -> Size:
    """The size at which an image just fits within `size`."""
    scale = min(size[0] / image[0], size[1] / image[1])
    return max(1, round(image[0] * scale)), max(1, round(image[1] * scale))


def on_grey(image: Image.Image, shown: Size, size: Size) -> Pixels:
    canvas = Image.new("RGB", size, (round(255 * GREY),) * 3)
    canvas.paste(image.resize(shown, Image.Resampling.BILINEAR))
    return np.asarray(canvas)


@dataclass(frozen=True)
class Letterboxed(Stretched):
    """The whole picture, undistorted, in the top left corner of a grey one."""

    def fit(self, image: Image.Image) -> Pixels:
        return on_grey(image, fitted(original_size(image), self.size), self.size)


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
        spec = spec.resized(options.size) if options.size else spec
        spec = spec if options.tile is None else spec.model_copy(update={"tile": options.tile})
        super().__init__(spec, options, context)
        thresholds = spec.class_thresholds(options.threshold) if uses_thresholds else 0
        self._thresholds = np.where(np.isin(spec.classes, options.classes or spec.classes), thresholds, np.inf)
        self.decoder = spec.preprocessing.decoder(context.max_pixels, drafts=False)

    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Detection]:
        for path, found in self._find(compute, inputs):
            if found.cut_short:
                log.warning(f"{path or 'An image'} has more objects than the model's --max-detections.")
            labels = [self.spec.classes[label] for label in found.labels]
            yield self.prediction(
                found, path=path, boxes=found.corners.tolist(), labels=labels, scores=found.scores.tolist()
            )

    def prediction(self, found: Boxes, **shared: Any) -> Detection:
        """Make the prediction, given the fields that every `Detection` has."""
        return Detection(**shared)

    def _find(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[tuple[Path | None, Boxes]]:
        if self.spec.tile:
            for path, picture in decoded(inputs, self.decoder, lambda picture: picture, self.context):
                yield path, self.tiled(compute, picture)
            return
        letterboxed = Letterboxed(self.decoder, self.spec.preprocessing.size)
        for paths, pixels, sizes in fitted_batches(inputs, letterboxed, self.options.eval_batch_size, self.context):
            yield from zip(paths, self.whole(compute(pixels), sizes), strict=True)

    def whole(self, outputs: Sequence[np.ndarray], sizes: Sequence[Size]) -> list[Boxes]:
        """The objects in the network's outputs for a batch of letterboxed pictures, whose originals have `sizes`."""
        views = [_View(size, (0, 0, *size), fitted(size, self.spec.preprocessing.size)) for size in sizes]
        return list(self._in_pictures(outputs, views))

    def tiled(self, compute: Compute, picture: Image.Image) -> Boxes:
        """Find the objects in one picture, a batch of tiles at a time."""
        size = self.spec.preprocessing.size
        tile = tiles.tile_size(self.spec.tile, size)
        across, down = map(tiles.spans, picture.size, tile)
        shown = max(1, round(across[0][1] * size[0] / tile[0])), max(1, round(down[0][1] * size[1] / tile[1]))
        views = (_View(picture.size, (x1, y1, x2, y2), shown) for (y1, y2), (x1, x2) in product(down, across))

        def each() -> Iterator[Boxes]:
            while batch := list(islice(views, self.options.eval_batch_size)):
                pixels = np.stack([on_grey(picture.crop(view.window), shown, size) for view in batch])
                yield from self._in_pictures(compute(pixels), batch)

        found = each()
        rows = [tiles.stitched(list(islice(found, len(across))), across, axis=0) for _ in down]
        return tiles.stitched(rows, down, axis=1)

    def _in_pictures(self, outputs: Sequence[np.ndarray], views: Sequence[_View]) -> Iterator[Boxes]:
        for view, *rows in zip(views, *outputs, strict=True):
            yield self._in_picture(view, **dict(zip(self.spec.outputs, rows, strict=True)))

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
                _pasted(*arguments, view) for arguments in zip(masks[kept], windows_around(boxes[kept]), strict=True)
            )
            details["masks"] = np.fromiter(pasted, object)
        if keypoints is not None:
            details["keypoints"] = np.dstack([keypoints[kept, :, :2] * growth + low, keypoints[kept, :, 2]])
        found = Boxes(corners[kept], labels[kept], scores[kept].astype(np.float64), bool(cut_short), **details)
        return found.by_masks(self.options.iou or NMS_OVERLAP)


def _pasted(chances: Floats, window: Floats, view: _View) -> Region:
    """The pixels that a mask over `window` takes, of those that the view shows."""
    low, high = np.reshape(view.window, (2, 2))
    first, last = (corner.astype(int) for corner in np.reshape(window, (2, 2)).round().clip(low, high))
    if (last <= first).any():
        return outlines.placed(np.zeros((0, 0), bool), (0, 0), view.picture)
    cells = (np.array([first, last]) - window[:2]) / (window[2:] - window[:2]) * len(chances)
    size, part = (last - first).tolist(), cells.clip(0, len(chances)).ravel().tolist()
    inside = np.asarray(Image.fromarray(chances).resize(size, Image.Resampling.BILINEAR, part)) > 0.5
    return outlines.placed(inside, first.tolist(), view.picture)
