"""Predicting classes, and scoring those predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from treadle.data.colour import as_floats
from treadle.data.store import Rows, Store, consecutive_rows
from treadle.engine.evaluation import Evaluation, Scores
from treadle.tasks.prediction import Prediction


@dataclass(frozen=True)
class Guess:
    label: str
    score: float


@dataclass(frozen=True)
class Classification(Prediction):
    """The likeliest class and its probability; with `top_k`, the likeliest few in order."""

    label: str
    score: float
    top: list[Guess] | None = None

    def __str__(self) -> str:
        return "  ".join(f"{guess.label} {guess.score:.3f}" for guess in self.top or [Guess(self.label, self.score)])


def log_probabilities(model: nn.Module, pixels: Tensor) -> NDArray[np.float64]:
    return model(as_floats(pixels)).cpu().double().log_softmax(1).numpy()


def ranked(scores: NDArray[np.float64], top: int) -> Rows:
    """The numbers of the `top` likeliest classes of each row. Of equal scores the lower number wins."""
    return np.argsort(-scores, axis=-1, kind="stable")[..., :top].copy()


class ClassifyEvaluation(Evaluation[tuple[Rows, NDArray[np.float64]]]):
    def __init__(
        self, store: Store, labels: Rows, classes: Sequence[str], batch_size: int, device: torch.device
    ) -> None:
        self._store, self._labels, self._classes, self._device = store, labels, classes, device
        self._batches = consecutive_rows(len(labels), batch_size)
        self.units = len(self._batches)

    def score(self, model: nn.Module, unit: int) -> tuple[Rows, NDArray[np.float64]]:
        rows = self._batches[unit]
        scores = log_probabilities(model, self._store.read(rows, self._device))
        return ranked(scores, 5), -scores[np.arange(len(rows)), self._labels[rows]]

    def merge(self, results: list[Any]) -> Scores:
        guesses, losses = map(np.concatenate, zip(*results, strict=True))
        return class_scores(guesses, losses, self._labels, self._classes)


def class_scores(guesses: Rows, losses: NDArray[np.float64], labels: Rows, classes: Sequence[str]) -> Scores:
    """Metrics from each sample's ranked guesses. A class in neither labels nor guesses is left out of `macro_f1`."""
    hits = guesses == labels[:, None]
    support, guessed, right = (
        np.bincount(numbers, minlength=len(classes)) for numbers in (labels, guesses[:, 0], labels[hits[:, 0]])
    )
    per_class = {
        classes[number]: {
            "precision": float(right[number] / max(1, guessed[number])),
            "recall": float(right[number] / max(1, support[number])),
            "f1": float(2 * right[number] / (support[number] + guessed[number])),
            "samples": int(support[number]),
        }
        for number in np.flatnonzero(support + guessed).tolist()
    }
    metrics = {
        "top1": float(hits[:, 0].mean()),
        "top5": float(hits.any(axis=1).mean()),
        "macro_f1": float(np.mean([figures["f1"] for figures in per_class.values()])),
        "loss": float(losses.mean()),
        "samples": len(labels),
    }
    return Scores(metrics, per_class)
