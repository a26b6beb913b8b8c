"""Scoring masks, each at its own size, and finding those that a model disagrees with most."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch import Tensor, nn

from treadle.data.arrays import Digests, Pixels
from treadle.data.listing import Samples
from treadle.data.sources import images
from treadle.data.sources.images import Decoder
from treadle.data.sources.store import Watch
from treadle.data.structures import masks
from treadle.data.structures.masks import IGNORED, Legend, Mask
from treadle.engine.evaluation import Scores
from treadle.errors import UserError
from treadle.jobkit.doubts import Doubt
from treadle.jobkit.graphs import ComputeFor
from treadle.jobkit.resampling import Bootstrap, mean_of_defined
from treadle.jobkit.scoring import Scoring
from treadle.jobs.segment import classes
from treadle.jobs.segment.predictor import VALUES_PER_STRIP, MaskPredictor, colours
from treadle.report import figures, pictures
from treadle.report.figures import Figure
from treadle.report.pictures import Sketch

SHARE_LISTED, FEWEST_LISTED = 0.05, 3
# Of a picture's pixels. It keeps a few stray ones in an empty mask from counting as total disagreement.
SLACK = 0.02

IMAGES_PER_UNIT, PIXELS_PER_UNIT = 32, 2**24
WORST_SHOWN = 6
THUMBNAIL_SIZE = (200, 200)


class MaskComparison:
    """`predict` gives the model's mask of a picture."""

    def __init__(
        self, samples: Samples[Mask], legend: Legend, decoder: Decoder, predict: Callable[[Image.Image], Pixels]
    ) -> None:
        self._samples, self._legend, self._decoder, self._predict = samples, legend, decoder, predict
        self._numbers = classes.numbering(legend, samples)
        self._commonest = classes.pixels_per_class(samples, self._numbers)[:IGNORED].argmax()

    def doubt(self, row: int) -> Doubt:
        """Compare one mask with the model's.

        Its score is the share of wrong pixels, not counting the agreed background, which can be nearly all.
        """
        truth, said = self._truth(row), self._predict(self._decoder(self._samples[row].path))
        wrong = (truth != said) & (truth != IGNORED)
        agreed = np.count_nonzero((truth == said) & (truth != self._commonest))
        score = float(wrong.sum() / (wrong.sum() + agreed + SLACK * truth.size))
        names = self._legend.names
        pairs = np.bincount(truth[wrong].astype(np.uint16) * len(names) + said[wrong], minlength=1)
        labelled, suggested = divmod(int(pairs.argmax()), len(names))
        draw = partial(self._drawn, row, names[labelled], names[suggested])
        return Doubt(row, "mask disagrees", names[labelled], names[suggested], score, draw=draw)

    def _truth(self, row: int) -> Pixels:
        sample = self._samples[row]
        values = masks.read(sample.target.path, images.read(sample.target.path), sample.facts, self._decoder)
        return masks.translate(values, self._numbers)

    def _drawn(self, row: int, labelled: str, suggested: str, picture: Image.Image) -> list[Sketch]:
        shown, palette = pictures.legible(picture)[0], colours(self._legend)
        return [
            (pictures.with_mask(shown, self._truth(row), palette), f"labelled {labelled}"),
            (pictures.with_mask(shown, self._predict(picture), palette), f"the model sees {suggested}"),
        ]


def worst(doubts: Iterator[Doubt]) -> list[Doubt]:
    ranked = sorted(doubts, key=lambda doubt: -doubt.score)
    return [doubt for doubt in ranked[: max(FEWEST_LISTED, math.ceil(SHARE_LISTED * len(ranked)))] if doubt.score]


@dataclass(frozen=True)
class Totals:
    """One image's result. `pixels` has a column per class: those that are right, truly it, and called it.

    `thumbnail` is its predicted mask, reduced and as a PNG.
    """

    pixels: NDArray[np.int64]
    loss: float
    thumbnail: bytes


class SegmentEvaluation(Scoring[list[Totals]]):
    """Images are scored in order of size, so that those of a unit can pass the network together."""

    def __init__(
        self, predictor: MaskPredictor, compute_for: ComputeFor, samples: Samples[Mask], numbers: dict[int, int]
    ) -> None:
        self._samples = samples[np.lexsort(samples.sizes.T)]
        self._predictor, self._compute_for, self._numbers = predictor, compute_for, numbers
        self._context = context = predictor.context
        self._classes = predictor.spec.classes
        self._decoder = predictor.spec.preprocessing.decoder(context.max_pixels)
        self._watch = Watch(self._samples, lambda sample: (sample.path, sample.target.path))
        self._units = list(_units(self._samples.sizes.prod(axis=1).tolist()))
        self.units = len(self._units)

    def score(self, model: nn.Module, unit: int) -> list[Totals]:
        """Score a unit of images. Nothing is read back from the device until the whole unit is done."""
        images, truths = zip(*self._context.in_threads(self._load, self._units[unit], "Evaluating"), strict=True)
        device, areas = self._context.device, [truth.size for truth in truths]
        labels = torch.from_numpy(np.concatenate([truth.ravel() for truth in truths])).to(device)
        guesses, losses = torch.empty_like(labels), torch.zeros(len(truths), device=device)
        own_labels, own_guesses = labels.split(areas), guesses.split(areas)
        for number, region, estimate in self._predictor.strips(self._compute_for(model), images):
            probabilities, shape = torch.as_tensor(estimate), truths[number].shape
            own_guesses[number].view(shape)[region] = probabilities.max(0).indices
            losses[number] += _summed_loss(probabilities, own_labels[number].view(shape)[region].long())
        results = list(zip(truths, guesses.cpu().split(areas), losses.tolist(), strict=True))
        return list(self._context.in_threads(lambda result: self._totals(*result), results, "Evaluating"))

    def _totals(self, truth: Pixels, guesses: Tensor, loss: float) -> Totals:
        mask = guesses.numpy().reshape(truth.shape)
        _reduce(mask).save(thumbnail := io.BytesIO(), "PNG", compress_level=1)
        return Totals(pixel_counts(mask, truth, len(self._classes)), loss, thumbnail.getvalue())

    def merge(self, results: list[list[Totals]]) -> Scores:
        pixels = np.sum([totals.pixels for totals in chain(*results)], axis=0)
        if not pixels.any():
            raise UserError("Every pixel of the validation masks is ignored. Check --ignore.")
        scores = mask_scores(pixels, self._classes)
        loss = sum(totals.loss for totals in chain(*results)) / int(pixels[1].sum())
        return replace(scores, metrics={**scores.metrics, "loss": loss, "samples": len(self._samples)})

    def meanings(self) -> dict[str, str]:
        return {
            "miou": "The mean over classes of IoU: the pixels that truth and prediction share, over those in either.",
            "pixel_accuracy": "The share of pixels with the right class. Large classes decide it.",
            "loss": "Cross-entropy for each pixel: low when the model is both right and sure.",
        }

    def groups(self) -> Digests:
        return self._samples.groups

    def resampling(self, results: list[list[Totals]], metric: str) -> Bootstrap:
        right, true, called = np.stack([totals.pixels for totals in chain(*results)], axis=1, dtype=np.float64)
        return Bootstrap(len(right), lambda w: mean_of_defined(w @ right / (w @ (true + called - right))))

    def figures(self, results: list[list[Totals]]) -> list[Figure]:
        totals = list(chain(*results))
        wrong = [(image.pixels[1].sum() - image.pixels[0].sum()) / max(1, image.pixels[1].sum()) for image in totals]
        tiles = (
            (self._beside_truth(row, totals[row]), [f"{wrong[row]:.1%} of pixels wrong", self._samples[row].name])
            for row in np.argsort(wrong)[::-1][:WORST_SHOWN].tolist()
        )
        worst = figures.gallery("Worst images", "The truth is on the left, and the prediction on the right.", tiles)
        return [figures.per_class(self.merge(results).per_class), worst]

    def _beside_truth(self, row: int, totals: Totals) -> Image.Image:
        image, truth = self._load(row)
        image, palette = pictures.legible(image)[0], colours(self._predictor.spec.legend)
        both = _reduce(truth), Image.open(io.BytesIO(totals.thumbnail))
        return pictures.in_a_row([pictures.with_mask(image, np.asarray(mask), palette) for mask in both])

    def _load(self, row: int) -> tuple[Image.Image, Pixels]:
        sample = self._samples[row]
        with self._watch.reading(row, sample):
            values = masks.read(sample.target.path, images.read(sample.target.path), sample.facts, self._decoder)
            return self._decoder(sample.path), masks.translate(values, self._numbers)


def _units(areas: list[int]) -> Iterator[range]:
    start = 0
    while start < len(areas):
        fitting = int(np.searchsorted(np.cumsum(areas[start : start + IMAGES_PER_UNIT]), PIXELS_PER_UNIT, "right"))
        yield range(start, start := start + max(1, fitting))


def _summed_loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    counted = labels != IGNORED
    return -(probabilities.gather(0, (labels * counted)[None])[0].clamp(min=1e-30).log() * counted).sum()


def _reduce(mask: Pixels) -> Image.Image:
    return Image.fromarray(mask).resize(THUMBNAIL_SIZE, Image.Resampling.NEAREST)


def pixel_counts(guesses: ArrayLike, labels: ArrayLike, classes: int) -> NDArray[np.int64]:
    """Count, for each class, the pixels that are right, truly it, and called it. Ignored ones are none of those."""
    pairs = (np.asarray(labels, np.uint16) * classes + np.asarray(guesses, np.uint16)).ravel()
    # In parts, because counting takes eight bytes for each pixel.
    parts = np.array_split(pairs, 1 + len(pairs) // VALUES_PER_STRIP)
    counts = np.sum([np.bincount(part, minlength=classes**2)[: classes**2] for part in parts], axis=0)
    confusion = counts.reshape(classes, classes)
    return np.stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)])


def mask_scores(pixels: NDArray[np.int64], classes: Sequence[str]) -> Scores:
    """Compute the scores from pixel counts.

    A class in neither the truth nor the predictions has no IoU, and is left out of the mean.
    """
    per_class = {
        name: {"iou": right / (true + called - right), "pixels": true}
        for name, (right, true, called) in zip(classes, pixels.T.tolist(), strict=True)
        if true + called
    }
    miou = float(np.mean([row["iou"] for row in per_class.values()]))
    never = tuple(compress(classes, pixels[1] * (pixels[2] == 0)))
    metrics = {"miou": miou, "pixel_accuracy": float(pixels[0].sum() / pixels[1].sum())}
    share = float(pixels[1].max() / pixels[1].sum())
    baseline = classes[pixels[1].argmax()], share / int(np.count_nonzero(pixels[1]))
    return Scores(metrics, per_class, never, baselines={"miou": baseline})
