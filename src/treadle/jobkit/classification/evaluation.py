"""Scoring predicted classes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.listing import Samples
from treadle.data.sources.store import Store
from treadle.engine.evaluation import Scores
from treadle.jobkit.classification.layouts import class_numbers
from treadle.jobkit.classification.predictor import rank_classes
from treadle.jobkit.classification.recipe import ClassificationEvalOptions
from treadle.jobkit.graphs import ComputeFor
from treadle.jobkit.prediction import Compute
from treadle.jobkit.resampling import Proportion
from treadle.jobkit.scoring import BatchScoring
from treadle.jobkit.spec import Spec
from treadle.jobkit.trust import calibration
from treadle.jobkit.trust.stored import Calibration
from treadle.report import figures
from treadle.report.figures import Figure

# Of more classes, the rest have too little of the probability to matter for the calibration.
MOST_RANKED = 32
METRICS = {"top1": False, "top5": False, "macro_f1": False, "loss": True}
MEANINGS = {
    "top1": "The share of samples whose likeliest class is the true one.",
    "top5": "The share of samples whose true class is among the five likeliest.",
    "macro_f1": "The mean over classes of F1, which joins precision and recall. A rare class counts as much as any.",
    "loss": "Cross-entropy: low when the model is both right and sure.",
}


class Guesses(NamedTuple):
    """For each sample its likeliest classes and their probabilities, that of its true class, and whether it is odd."""

    ranked: Rows
    chances: Floats
    of_truth: Floats
    unfamiliar: Flags

    @classmethod
    def joined(cls, results: Sequence["Guesses"]) -> "Guesses":
        return cls(*map(np.concatenate, zip(*results, strict=True)))


class ClassifyEvaluation(BatchScoring[Guesses]):
    def __init__(
        self,
        compute_for: ComputeFor,
        store: Store,
        samples: Samples[Any],
        spec: Spec,
        options: ClassificationEvalOptions,
        device: torch.device,
    ) -> None:
        super().__init__(store, samples, options.eval_batch_size, device)
        self._compute_for, self._spec, self._classes = compute_for, spec, spec.classes
        self._labels, self._sure_from = class_numbers(samples, spec.classes), spec.sure_from(options.threshold)

    def answers(self, compute: Compute, pixels: Tensor) -> tuple[Sequence[Floats], list[bool]]:
        """Return a batch's outputs, and whether each sample is unfamiliar."""
        return self._spec.split_flags(compute(pixels))

    def score_batch(self, model: nn.Module, pixels: Tensor, rows: Rows) -> Guesses:
        (chances,), unfamiliar = self.answers(self._compute_for(model), pixels)
        of_truth = chances[np.arange(len(rows)), self._labels[rows]].clip(min=np.finfo(chances.dtype).tiny)
        ranked = rank_classes(chances, MOST_RANKED)
        return Guesses(ranked, np.take_along_axis(chances, ranked, 1), of_truth, np.array(unfamiliar))

    def merge(self, results: list[Guesses]) -> Scores:
        ranked, chances, of_truth, unfamiliar = Guesses.joined(results)
        scores = class_scores(ranked[:, :5], -np.log(of_truth, dtype=np.float64), self._labels, self._classes)
        if self._sure_from is None:
            return scores
        hits, best = ranked[:, 0] == self._labels, chances[:, 0]
        trust = {"ece": calibration.expected_error(best, hits)}
        trust |= calibration.answer_rates(hits, unfamiliar | (best < self._sure_from))
        samples = scores.metrics.pop("samples")
        return replace(scores, metrics=scores.metrics | trust | {"samples": samples})

    def calibrations(self, results: list[Guesses]) -> dict[str, Calibration]:
        ranked, chances, of_truth, _ = Guesses.joined(results)
        truth_first = np.column_stack([of_truth, chances * (ranked != self._labels[:, None])])
        return {"": calibration.for_classes(truth_first, np.zeros(len(ranked), np.int64))}

    def meanings(self) -> dict[str, str | None]:
        return {**MEANINGS, "top5": MEANINGS["top5"] if len(self._classes) > 5 else None, **calibration.MEANINGS}

    def resampling(self, results: list[Guesses], metric: str) -> Proportion:
        return Proportion(Guesses.joined(results).ranked[:, 0] == self._labels)

    def final_figures(self, model: nn.Module, results: list[Guesses]) -> list[Figure]:
        return self.figures(results, model)

    def figures(self, results: list[Guesses], model: nn.Module | None = None) -> list[Figure]:
        ranked, chances, _, unfamiliar = Guesses.joined(results)
        guesses, best = ranked[:, 0], chances[:, 0]
        shown = self.class_figures(np.arange(len(guesses)), self._labels, guesses, best, self._classes, model=model)
        if self._sure_from is not None:
            shown += calibration.class_charts(best, guesses == self._labels, unfamiliar, self._sure_from)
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
