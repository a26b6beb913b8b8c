"""Scoring masks, each at its own size."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Sample
from treadle.data.sources import images
from treadle.data.sources.changes import unchanged
from treadle.data.sources.store import Pixels
from treadle.data.structures import masks
from treadle.data.structures.masks import IGNORED, Mask
from treadle.engine.evaluation import Scores
from treadle.errors import UserError
from treadle.jobkit.scoring import Scoring
from treadle.report import figures, pictures
from treadle.report.figures import Figure
from treadle.tasks.segment.prediction import colours
from treadle.tasks.segment.predictor import Predictor, likeliest

IMAGES_PER_UNIT = 8
WORST_SHOWN = 6
THUMBNAIL_SIZE = (200, 200)


@dataclass(frozen=True)
class Totals:
    """One image's result. `pixels` has a column per class: those that are right, truly it, and called it.

    `thumbnail` is its predicted mask, reduced and as a PNG.
    """

    pixels: NDArray[np.int64]
    loss: float
    thumbnail: bytes


class SegmentEvaluation(Scoring[list[Totals]]):
    def __init__(
        self, predictor: Predictor, samples: Samples[Mask], numbers: dict[int, int], context: DataContext
    ) -> None:
        self._predictor, self._samples, self._numbers, self._context = predictor, samples, numbers, context
        self._classes = predictor.spec.classes
        self._decoder = predictor.spec.preprocessing.decoder(context.max_pixels)
        self.units = -(-len(samples) // IMAGES_PER_UNIT)

    def score(self, model: nn.Module, unit: int) -> list[Totals]:
        samples = self._samples[unit * IMAGES_PER_UNIT : (unit + 1) * IMAGES_PER_UNIT]
        loaded = self._context.in_threads(self._load, samples, "Evaluating", large=True)
        return [self._totals(model, image, truth) for image, truth in loaded]

    def _totals(self, model: nn.Module, image: Image.Image, truth: Pixels) -> Totals:
        pixels, loss, mask = np.zeros((3, len(self._classes)), np.int64), 0.0, np.empty_like(truth)
        for region, probabilities in self._predictor.strips(model, image):
            labels, guesses = torch.from_numpy(truth[region]).to(probabilities.device).long(), likeliest(probabilities)
            counted = labels != IGNORED
            own = probabilities.gather(0, (labels * counted)[None])[0][counted]
            loss -= own.clamp(min=1e-30).log().cpu().numpy().sum(dtype=np.float64)
            pixels += pixel_counts(guesses[counted], labels[counted], len(self._classes))
            mask[region] = guesses.cpu().numpy()
        _reduced(mask).save(thumbnail := io.BytesIO(), "PNG", compress_level=1)
        return Totals(pixels, float(loss), thumbnail.getvalue())

    def merge(self, results: list[list[Totals]]) -> Scores:
        pixels = np.sum([totals.pixels for totals in chain(*results)], axis=0)
        if not pixels.any():
            raise UserError("Every pixel of the validation masks is ignored. Check --ignore.")
        scores = mask_scores(pixels, self._classes)
        loss = sum(totals.loss for totals in chain(*results)) / int(pixels[1].sum())
        return Scores({**scores.metrics, "loss": loss, "samples": len(self._samples)}, scores.per_class)

    def figures(self, results: list[list[Totals]]) -> list[Figure]:
        totals = list(chain(*results))
        wrong = [(own.pixels[1].sum() - own.pixels[0].sum()) / max(1, own.pixels[1].sum()) for own in totals]
        tiles = (
            (self._beside_truth(row, totals[row]), [f"{wrong[row]:.1%} of pixels wrong", self._samples[row].name])
            for row in np.argsort(wrong)[::-1][:WORST_SHOWN].tolist()
        )
        worst = figures.gallery("Worst images", "The truth is on the left, and the prediction on the right.", tiles)
        return [figures.per_class(self.merge(results).per_class), worst]

    def _beside_truth(self, row: int, totals: Totals) -> Image.Image:
        image, truth = self._load(self._samples[row])
        image, palette = pictures.legible(image)[0], colours(self._predictor.spec.legend)
        both = _reduced(truth), Image.open(io.BytesIO(totals.thumbnail))
        return pictures.in_a_row([pictures.with_mask(image, np.asarray(mask), palette) for mask in both])

    def _load(self, sample: Sample[Mask]) -> tuple[Image.Image, Pixels]:
        path = sample.target.path
        with unchanged(sample.path):
            values = masks.read(path, images.read(path), sample.facts, self._decoder)
            return self._decoder(sample.path), masks.translate(values, self._numbers)


def _reduced(mask: Pixels) -> Image.Image:
    return Image.fromarray(mask).resize(THUMBNAIL_SIZE, Image.Resampling.NEAREST)


def pixel_counts(guesses: Tensor, labels: Tensor, classes: int) -> NDArray[np.int64]:
    counted = (labels[guesses == labels], labels, guesses)
    return np.stack([np.bincount(numbers.cpu().numpy(), minlength=classes) for numbers in counted])


def mask_scores(pixels: NDArray[np.int64], classes: Sequence[str]) -> Scores:
    """A class in neither the truth nor the predictions has no IoU, and is left out of the mean."""
    per_class = {
        name: {"iou": right / (true + called - right), "pixels": true}
        for name, (right, true, called) in zip(classes, pixels.T.tolist(), strict=True)
        if true + called
    }
    miou = float(np.mean([row["iou"] for row in per_class.values()]))
    return Scores({"miou": miou, "pixel_accuracy": float(pixels[0].sum() / pixels[1].sum())}, per_class)
