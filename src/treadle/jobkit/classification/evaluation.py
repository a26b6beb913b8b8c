"""Scoring predicted classes."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from treadle.data.arrays import Floats, Rows
from treadle.data.listing import Samples
from treadle.data.sources.store import Store
from treadle.engine.evaluation import Scores
from treadle.jobkit.classification.layouts import class_numbers
from treadle.jobkit.classification.predictor import rank_classes
from treadle.jobkit.graphs import ComputeFor
from treadle.jobkit.prediction import Compute
from treadle.jobkit.resampling import Proportion
from treadle.jobkit.scoring import BatchScoring
from treadle.report import figures
from treadle.report.figures import Figure

METRICS = {"top1": False, "top5": False, "macro_f1": False, "loss": True}
MEANINGS = {
    "top1": "The share of samples whose likeliest class is the true one.",
    "top5": "The share of samples whose true class is among the five likeliest.",
    "macro_f1": "The mean over classes of F1, which joins precision and recall. A rare class counts as much as any.",
    "loss": "Cross-entropy: low when the model is both right and sure.",
}


class Guesses(NamedTuple):
    """For each sample its five likeliest classes, the probability of the first, and its loss."""

    ranked: Rows
    confidences: Floats
    losses: Floats


class ClassifyEvaluation(BatchScoring[Guesses]):
    def __init__(
        self,
        compute_for: ComputeFor,
        store: Store,
        samples: Samples[Any],
        classes: Sequence[str],
        batch_size: int,
        device: torch.device,
    ) -> None:
        super().__init__(store, samples, batch_size, device)
        self._compute_for, self._labels, self._classes = compute_for, class_numbers(samples, classes), classes

    def probabilities(self, compute: Compute, pixels: Tensor) -> Floats:
        return compute(pixels)[0]

    def score_batch(self, model: nn.Module, pixels: Tensor, rows: Rows) -> Guesses:
        chances = self.probabilities(self._compute_for(model), pixels)
        of_truth = chances[np.arange(len(rows)), self._labels[rows]].clip(min=np.finfo(chances.dtype).tiny)
        return Guesses(rank_classes(chances, 5), chances.max(axis=1), -np.log(of_truth, dtype=np.float64))

    def merge(self, results: list[Guesses]) -> Scores:
        guesses, _, losses = map(np.concatenate, zip(*results, strict=True))
        return class_scores(guesses, losses, self._labels, self._classes)

    def meanings(self) -> dict[str, str | None]:
        return {**MEANINGS, "top5": MEANINGS["top5"] if len(self._classes) > 5 else None}

    def resampling(self, results: list[Guesses], metric: str) -> Proportion:
        return Proportion(np.concatenate([guesses.ranked[:, 0] for guesses in results]) == self._labels)

    def final_figures(self, model: nn.Module, results: list[Guesses]) -> list[Figure]:
        return self.figures(results, model)

    def figures(self, results: list[Guesses], model: nn.Module | None = None) -> list[Figure]:
        guesses, confidences, _ = map(np.concatenate, zip(*results, strict=True))
        rows = np.arange(len(guesses))
        shown = self.class_figures(rows, self._labels, guesses[:, 0], confidences, self._classes, model=model)
        return [figures.per_class(self.merge(results).per_class), *shown]


def class_scores(guesses: Rows, losses: Floats, labels: Rows, classes: Sequence[str]) -> Scores:
    """Compute metrics from each sample's ranked guesses.

    A class in neither labels nor guesses is left out of `macro_f1`.
    """
    hits = guesses == labels[:, None]
    support, guessed, right = (
        np.bincount(numbers, minlength=len(classes)) for numbers in (labels, guesses[:, 0], labels[hits[:, 0]])
    )
    per_class = {
        classes[number]: {
            "f1": float(2 * right[number] / (support[number] + guessed[number])),
            "precision": float(right[number] / max(1, guessed[number])),
            "recall": float(right[number] / max(1, support[number])),
            "samples": int(support[number]),
        }
        for number in np.flatnonzero(support + guessed).tolist()
    }
    metrics = {
        "top1": float(hits[:, 0].mean()),
        "top5": float(hits.any(axis=1).mean()),
        "macro_f1": float(np.mean([row["f1"] for row in per_class.values()])),
        "loss": float(losses.mean()),
        "samples": len(labels),
    }
    baseline = classes[int(support.argmax())], float(support.max() / len(labels))
    return Scores(metrics, per_class, tuple(compress(classes, support * (guessed == 0))), baselines={"top1": baseline})
