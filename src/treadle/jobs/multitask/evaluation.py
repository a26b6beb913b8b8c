"""Scoring the answers of a multitask model: probabilities, and numbers in their columns' units."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.listing import Samples
from treadle.data.sources.store import Store
from treadle.engine.evaluation import Scores
from treadle.jobkit.graphs import ComputeFor
from treadle.jobkit.resampling import Bootstrap, mean_ap_bootstrap, weighted_mean
from treadle.jobkit.scoring import BatchScoring
from treadle.jobkit.thresholds import MEANINGS as RATE_MEANINGS
from treadle.jobkit.thresholds import Candidates
from treadle.jobkit.trust import calibration
from treadle.jobkit.trust.stored import Calibration
from treadle.jobs.multitask.recipe import MultitaskEvalOptions
from treadle.jobs.multitask.spec import Head, MultitaskSpec, spans
from treadle.jobs.multitask.targets import Entry, encode
from treadle.report import figures
from treadle.report.figures import Chart, Figure

METRIC = {"class": "top1", "number": "mae", "tags": "map"}
MEANINGS = {
    "class": "The share of filled cells whose likeliest class is the true one.",
    "number": "The mean absolute error, in the column's own unit.",
    "tags": "The mean over tags of average precision: 1 if every picture with a tag scores above all without it.",
}


class MultitaskEvaluation(BatchScoring[Floats]):
    def __init__(
        self,
        compute_for: ComputeFor,
        spec: MultitaskSpec,
        store: Store,
        samples: Samples[Entry],
        options: MultitaskEvalOptions,
        device: torch.device,
    ) -> None:
        super().__init__(store, samples, options.eval_batch_size, device)
        self._heads, self._targets = spec.heads, encode(spec.heads, [sample.target for sample in samples])
        for head, span in zip(spec.heads, spans(spec.heads), strict=True):
            self._targets[:, span] = self._targets[:, span] * head.std + head.mean
        self._compute_for, self._spec, self._sure_from = compute_for, spec, spec.sure_columns(options.threshold)
        self._given_thresholds = spec.class_thresholds(options.threshold)

    def score_batch(self, model: nn.Module, pixels: Tensor, rows: Rows) -> Floats:
        """Compute the heads' answers, and in a last column whether the picture is unfamiliar."""
        answers, unfamiliar = self._spec.split_flags(self._compute_for(model)(pixels))
        return np.column_stack([*answers, unfamiliar]).astype(np.float64)

    def merge(self, results: list[Floats]) -> Scores:
        metrics = head_scores(self._heads, np.concatenate(results), self._targets)
        per_class, never, used = dict[str, dict[str, float]](), list[str](), dict[str, float]()
        for head, span, predicted in self._by_head(results):
            if (
                head.kind == "number"
                or not (candidates := _candidates(head, predicted, self._targets[:, span])).wanted.any()
            ):
                continue
            names, thresholds = [f"{head.name}/{label}" for label in head.labels], np.zeros(head.width)
            if head.kind == "tags":
                thresholds = self._thresholds(candidates, span)
                used |= zip(names, thresholds.tolist(), strict=True)
                metrics |= {f"{head.name}/{name}": rate for name, rate in candidates.mean_rates(thresholds).items()}
            per_class |= _per_label(head, candidates, thresholds, names)
            never += candidates.never_reported(thresholds, names)
        metrics |= self._answer_rates(results)
        metrics["samples"] = metrics.pop("samples")  # Last, as in every job.
        return Scores(metrics, per_class, tuple(never), used, baselines=dict(self._baselines()))

    def _answer_rates(self, results: list[Floats]) -> dict[str, float]:
        """Count a picture as right if all of its classes are."""
        unsure, hits = _unfamiliar(results), np.ones(len(self._targets), bool)
        for head, span, predicted in self._by_head(results):
            if head.name in self._sure_from:
                unsure |= predicted.max(axis=1) < self._sure_from[head.name]
                hits &= _by_row(head, predicted, self._targets[:, span]) != 0
        return calibration.answer_rates(hits, unsure) if self._sure_from else {}

    def calibrations(self, results: list[Floats]) -> dict[str, Calibration]:
        fitted = {}
        for head, span, predicted in self._by_head(results):
            targets = self._targets[:, span]
            known = ~np.isnan(targets)
            if head.kind == "tags":
                fitted[head.name] = calibration.for_each(predicted[known], targets[known] == 1)
            elif head.kind == "class" and (rows := known[:, 0]).any():
                fitted[head.name] = calibration.for_classes(predicted[rows], targets[rows].argmax(axis=1))
        return fitted

    def _baselines(self) -> Iterator[tuple[str, tuple[str, float]]]:
        for head, span in zip(self._heads, spans(self._heads), strict=True):
            if head.kind == "class" and (uses := np.nansum(self._targets[:, span], axis=0)).any():
                yield f"{head.name}/top1", (head.labels[uses.argmax()], float(uses.max() / uses.sum()))

    def meanings(self) -> dict[str, str]:
        meanings = {
            "score": "The weighted mean of the columns' scores. A number's is 1 less its error over its deviation."
        }
        for head in self._heads:
            of_head = {METRIC[head.kind]: MEANINGS[head.kind]} | (RATE_MEANINGS if head.kind == "tags" else {})
            meanings |= {f"{head.name}/{name}": meaning for name, meaning in of_head.items()}
        return meanings | calibration.MEANINGS

    def resampling(self, results: list[Floats], metric: str) -> Bootstrap:
        return score_bootstrap(self._heads, np.concatenate(results), self._targets)

    def final_figures(self, model: nn.Module, results: list[Floats]) -> list[Figure]:
        return self.figures(results, model)

    def figures(self, results: list[Floats], model: nn.Module | None = None) -> list[Figure]:
        return [
            figure
            for answers in self._by_head(results)
            for figure in (*self._figures_of(*answers, model), *self._trust_charts(*answers, _unfamiliar(results)))
        ]

    def _trust_charts(self, head: Head, span: slice, predicted: Floats, unfamiliar: Flags) -> list[Chart]:
        if head.name not in self._spec.calibrations:
            return []
        candidates, of = _candidates(head, predicted, self._targets[:, span]), f": {head.name}"
        if head.name not in self._sure_from:
            return [calibration.reliability_chart(candidates.scores, candidates.hits, of)]
        unfamiliar = unfamiliar[~np.isnan(self._targets[:, span.start])]
        return calibration.class_charts(candidates.scores, candidates.hits, unfamiliar, self._sure_from[head.name], of)

    def _by_head(self, results: list[Floats]) -> Iterator[tuple[Head, slice, Floats]]:
        answers = np.concatenate(results)
        return ((head, span, answers[:, span]) for head, span in zip(self._heads, spans(self._heads), strict=True))

    def _thresholds(self, candidates: Candidates, span: slice) -> Floats:
        if self.chooses_thresholds:
            return candidates.best_thresholds(MultitaskSpec.usual_threshold)
        return self._given_thresholds[span]

    def _figures_of(self, head: Head, span: slice, predicted: Floats, model: nn.Module | None) -> list[Figure]:
        rows = np.flatnonzero(~np.isnan(self._targets[:, span]).all(axis=1))
        predicted, targets = predicted[rows], self._targets[rows, span]
        if not len(rows):
            return []
        if head.kind == "class":
            labels, guesses, confidences = targets.argmax(axis=1), predicted.argmax(axis=1), predicted.max(axis=1)
            return self.class_figures(rows, labels, guesses, confidences, head.labels, f": {head.name}", model, span)
        if head.kind == "number":
            series = {"": figures.points(targets[:, 0], predicted[:, 0])}
            return [Chart(title=head.name, x="true", y="predicted", series=series, style="agreement")]
        if not (candidates := _candidates(head, predicted, targets)).wanted.any():
            return []
        scores = _per_label(head, candidates, self._thresholds(candidates, span), head.labels)
        table = figures.per_class(scores, f"Scores by tag: {head.name}")
        return [table, candidates.chart(f"Choosing a threshold: {head.name}")]


def _unfamiliar(results: list[Floats]) -> Flags:
    return np.concatenate(results)[:, -1] == 1


def _candidates(head: Head, predicted: Floats, targets: Floats) -> Candidates:
    """List every tag of each filled cell, or its likeliest class."""
    offered = head.kind == "tags" or np.arange(head.width) == predicted.argmax(axis=1, keepdims=True)
    rows, labels = np.nonzero(~np.isnan(targets) & offered)
    return Candidates(
        labels, predicted[rows, labels].astype(np.float64), targets[rows, labels] == 1, (targets == 1).sum(axis=0)
    )


def _per_label(
    head: Head, candidates: Candidates, thresholds: Floats, names: Sequence[str]
) -> dict[str, dict[str, float]]:
    rates, rows = candidates.per_class(thresholds, names), {}
    for number in np.flatnonzero(candidates.wanted).tolist():
        is_label, row = candidates.labels == number, rates[names[number]]
        if head.kind == "tags":
            row = {"ap": average_precision(candidates.scores[is_label], candidates.hits[is_label]), **row}
        else:
            row = {name: row[name] for name in ("f1", "precision", "recall")}
        rows[names[number]] = row | {"samples": int(candidates.wanted[number])}
    return rows


def head_scores(heads: Sequence[Head], outputs: Floats, targets: Floats) -> dict[str, float]:
    """Compute each head's metric over its filled cells; a head without any has none.

    `score` is their weighted mean, with a number's error counted as the share of its deviation that it is not.
    """
    metrics, goodness = {}, []
    for head, span in zip(heads, spans(heads), strict=True):
        if (value := _metric(head, outputs[:, span], targets[:, span])) is not None:
            metrics[f"{head.name}/{METRIC[head.kind]}"] = value
            goodness.append((head.weight, 1 - value / head.std if head.kind == "number" else value))
    score = sum(weight * value for weight, value in goodness) / (sum(weight for weight, _ in goodness) or 1)
    return {"score": score, **metrics, "samples": len(targets)}


def score_bootstrap(heads: Sequence[Head], outputs: Floats, targets: Floats) -> Bootstrap:
    goodness = [_goodness(head, outputs[:, s], targets[:, s]) for head, s in zip(heads, spans(heads), strict=True)]
    importance = np.array([head.weight for head in heads])

    def statistic(weights: Floats) -> Floats:
        each = np.stack([statistic(weights) for statistic in goodness], axis=1)
        return np.nan_to_num(each) @ importance / (~np.isnan(each) @ importance)

    return Bootstrap(len(targets), statistic, is_share=all(head.kind != "number" for head in heads))


def _goodness(head: Head, outputs: Floats, targets: Floats) -> Callable[[Floats], Floats]:
    """Return a head's part of `score`, as a function of the rows' weights."""
    if head.kind != "tags":
        each = _by_row(head, outputs, targets)
        return partial(weighted_mean, each if head.kind == "class" else 1 - each / head.std)
    rows, tags = np.nonzero(~np.isnan(targets))
    hits = targets[rows, tags][None] == 1
    present = (targets == 1).astype(np.int64)
    return mean_ap_bootstrap(rows, tags, outputs[rows, tags], hits, hits & False, present, envelope=False).statistic


def _by_row(head: Head, outputs: Floats, targets: Floats) -> Floats:
    """Say whether each row's class is right, or its number's error; NaN where its cell is empty."""
    if head.kind == "number":
        return np.abs(outputs - targets)[:, 0]
    return np.where(np.isnan(targets[:, 0]), np.nan, outputs.argmax(axis=1) == targets.argmax(axis=1))


def _metric(head: Head, outputs: Floats, targets: Floats) -> float | None:
    known = ~np.isnan(targets)
    if head.kind == "tags":
        columns = [(outputs[rows, tag], targets[rows, tag]) for tag, rows in enumerate(known.T)]
        values = np.array([average_precision(scores, truth) for scores, truth in columns if truth.any()])
    else:
        values = _by_row(head, outputs, targets)[known[:, 0]]
    return float(values.mean()) if len(values) else None


def average_precision(scores: Floats, truth: Floats | Flags) -> float:
    """Compute the mean, over the positives, of the precision among all that score as much or more."""
    positives = np.sort(scores[truth == 1])
    right, accepted = (len(values) - np.searchsorted(values, positives) for values in (positives, np.sort(scores)))
    return float((right / accepted).mean())
