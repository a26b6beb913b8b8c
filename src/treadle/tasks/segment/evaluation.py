"""Scoring masks, each at its own size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from treadle.data import images, masks
from treadle.data.context import DataContext
from treadle.data.images import DamagedImageError
from treadle.data.masks import IGNORED, Mask
from treadle.data.samples import Sample
from treadle.data.store import Pixels
from treadle.engine.evaluation import Evaluation, Scores
from treadle.errors import UserError
from treadle.tasks.segment.predictor import Predictor, likeliest

IMAGES_PER_UNIT = 8


@dataclass(frozen=True)
class Totals:
    """`pixels` has a column per class: those that are right, those that are truly it, and those called it."""

    pixels: NDArray[np.int64]
    loss: float


class SegmentEvaluation(Evaluation[Totals]):
    def __init__(
        self, predictor: Predictor, samples: Sequence[Sample[Mask]], numbers: dict[int, int], context: DataContext
    ) -> None:
        self._predictor, self._samples, self._numbers, self._context = predictor, samples, numbers, context
        self._classes = predictor.spec.classes
        self._decoder = predictor.spec.preprocessing.decoder(context.max_pixels)
        self.units = -(-len(samples) // IMAGES_PER_UNIT)

    def score(self, model: nn.Module, unit: int) -> Totals:
        pixels, loss = np.zeros((3, len(self._classes)), np.int64), 0.0
        samples = self._samples[unit * IMAGES_PER_UNIT : (unit + 1) * IMAGES_PER_UNIT]
        for image, truth in self._context.in_threads(self._load, samples, "Evaluating", large=True):
            for region, probabilities in self._predictor.strips(model, image):
                labels = torch.from_numpy(truth[region]).to(probabilities.device).long()
                counted = labels != IGNORED
                own = probabilities.gather(0, (labels * counted)[None])[0][counted]
                loss -= own.clamp(min=1e-30).log().cpu().numpy().sum(dtype=np.float64)
                pixels += pixel_counts(likeliest(probabilities)[counted], labels[counted], len(self._classes))
        return Totals(pixels, float(loss))

    def merge(self, results: list[Totals]) -> Scores:
        pixels = np.sum([result.pixels for result in results], axis=0)
        if not pixels.any():
            raise UserError("Every pixel of the validation masks is ignored. Check --ignore.")
        scores = mask_scores(pixels, self._classes)
        loss = sum(result.loss for result in results) / int(pixels[1].sum())
        return Scores({**scores.metrics, "loss": loss, "samples": len(self._samples)}, scores.per_class)

    def _load(self, sample: Sample[Mask]) -> tuple[Image.Image, Pixels]:
        path = sample.target.path
        try:
            values = masks.read(path, images.read(path), sample.facts, self._decoder)
            return self._decoder(sample.path), masks.translate(values, self._numbers)
        except DamagedImageError as error:
            raise UserError(f"{sample.path} or its mask changed during the run: {error}. Restore it.") from None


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
    miou = float(np.mean([figures["iou"] for figures in per_class.values()]))
    return Scores({"miou": miou, "pixel_accuracy": float(pixels[0].sum() / pixels[1].sum())}, per_class)
