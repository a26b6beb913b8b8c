"""Reading the network's outputs in each column's own terms, and scoring them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from treadle.data.colour import as_floats
from treadle.data.geometry import Floats
from treadle.data.store import Store, consecutive_rows
from treadle.engine.evaluation import Evaluation, Scores
from treadle.tasks.multitask.heads import Head
from treadle.tasks.multitask.targets import spans
from treadle.tasks.prediction import Prediction

METRIC = {"class": "top1", "number": "mae", "tags": "map"}


@dataclass(frozen=True)
class Targets(Prediction):
    """For each column a label, a number or a list of tags; and for labels and tags, their probabilities."""

    targets: dict[str, Any]
    scores: dict[str, Any]

    def __str__(self) -> str:
        return "  ".join(f"{name} {_shown(value)}" for name, value in self.targets.items())


def _shown(value: str | float | list[str]) -> str:
    return f"{value:.5g}" if isinstance(value, float) else "|".join(value) if isinstance(value, list) else value


def outputs_for(model: nn.Module, pixels: Tensor) -> Floats:
    return model(as_floats(pixels)).cpu().double().numpy()


def interpret(heads: Sequence[Head], row: Floats, threshold: float) -> tuple[dict[str, Any], dict[str, Any]]:
    targets: dict[str, Any] = {}
    scores: dict[str, Any] = {}
    for head, span in zip(heads, spans(heads), strict=True):
        own = torch.from_numpy(row[span])
        if head.kind == "number":
            targets[head.name] = float(own) * head.std + head.mean
        elif head.kind == "class":
            targets[head.name], scores[head.name] = head.labels[int(own.argmax())], float(own.softmax(0).max())
        else:
            scores[head.name] = dict(zip(head.labels, own.sigmoid().tolist(), strict=True))
            targets[head.name] = [label for label, score in scores[head.name].items() if score >= threshold]
    return targets, scores


class MultitaskEvaluation(Evaluation[Floats]):
    def __init__(
        self, heads: Sequence[Head], store: Store, targets: Floats, batch_size: int, device: torch.device
    ) -> None:
        self._heads, self._store, self._targets, self._device = heads, store, targets, device
        self._batches = consecutive_rows(len(targets), batch_size)
        self.units = len(self._batches)

    def score(self, model: nn.Module, unit: int) -> Floats:
        return outputs_for(model, self._store.read(self._batches[unit], self._device))

    def merge(self, results: list[Floats]) -> Scores:
        return Scores(head_scores(self._heads, np.concatenate(results), self._targets))


def head_scores(heads: Sequence[Head], outputs: Floats, targets: Floats) -> dict[str, float]:
    """Each head's metric over its filled cells; a head without any has none.

    `score` is their weighted mean, with a number's error counted as the share of its deviation that it is not.
    """
    metrics, goodness = {}, []
    for head, span in zip(heads, spans(heads), strict=True):
        if (value := _metric(head, outputs[:, span], targets[:, span])) is not None:
            metrics[f"{head.name}/{METRIC[head.kind]}"] = value
            goodness.append((head.weight, 1 - value / head.std if head.kind == "number" else value))
    score = sum(weight * value for weight, value in goodness) / (sum(weight for weight, _ in goodness) or 1)
    return {"score": score, **metrics, "samples": len(targets)}


def _metric(head: Head, outputs: Floats, targets: Floats) -> float | None:
    known = ~np.isnan(targets)
    if head.kind == "tags":
        columns = [(outputs[rows, tag], targets[rows, tag]) for tag, rows in enumerate(known.T)]
        values = np.array([average_precision(scores, truth) for scores, truth in columns if truth.any()])
    elif head.kind == "class":
        values = (outputs.argmax(axis=1) == targets.argmax(axis=1))[known[:, 0]]
    else:
        values = np.abs(outputs - targets)[known] * head.std
    return float(values.mean()) if len(values) else None


def average_precision(scores: Floats, truth: Floats) -> float:
    """The mean, over the positives, of the precision among all that score as much or more."""
    positives = np.sort(scores[truth == 1])
    right, accepted = (len(values) - np.searchsorted(values, positives) for values in (positives, np.sort(scores)))
    return float((right / accepted).mean())
