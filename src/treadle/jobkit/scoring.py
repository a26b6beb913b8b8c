"""A job's evaluation, which can also show what it found."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from treadle.data.arrays import Digests, Floats, Pixels, Rows
from treadle.data.augment.colour import as_floats
from treadle.data.listing import Samples
from treadle.data.sources.store import Store
from treadle.engine import distributed
from treadle.engine.evaluation import Evaluation, Result, Scores
from treadle.jobkit.explanations import Explanation
from treadle.jobkit.resampling import Bootstrap, Resampling
from treadle.jobkit.trust.stored import Calibration
from treadle.nn import evidence
from treadle.report.figures import Figure, confusion, gallery
from treadle.report.pictures import in_a_row
from treadle.report.verdict import Estimate

MOST_MISTAKES_SHOWN = 16


class Scoring(Evaluation[Result]):
    chooses_thresholds = False
    """Set for a run's validation. A job that has thresholds then chooses them, where `eval` takes the model's own."""

    def figures(self, results: list[Result]) -> list[Figure]:
        """Make the job's own pictures for the report, from each unit's result."""
        return []

    def final_figures(self, model: nn.Module, results: list[Result]) -> list[Figure]:
        """Make the same when the run ends, with the `model` that gave the results at hand to explain them."""
        return self.figures(results)

    def calibrations(self, results: list[Result]) -> dict[str, Calibration]:
        """Fit the calibration of each head that gives scores, from the results of a model that has none."""
        return {}

    def taken_from(self, other: Any, results: list[Result]) -> list[Result] | None:
        """Give this scoring's results from those of an `other` on more samples, where that saves scoring again."""
        return None

    def meanings(self) -> Mapping[str, str | None]:
        """Return a line that explains each metric, or None for one that means nothing on this data and is not shown."""
        return {}

    def resampling(self, results: list[Result], metric: str) -> Resampling | None:
        """Say how the job's main `metric` depends on its data, for its interval. By default, units are merged again."""
        return self._by_merging(results, list, results, metric)

    def groups(self) -> Digests | None:
        """Return the group of each unit of `resampling`, where its units are samples."""
        return None

    def _by_merging(
        self, parts: Sequence[Any], join: Callable[[list[Any]], list[Any]], results: list[Result], metric: str
    ) -> Bootstrap | None:
        value = self.merge(results).metrics[metric]
        return Bootstrap.by_merging(parts, lambda drawn: self.merge(join(drawn)).metrics[metric], value)


class BatchScoring(Scoring[Result]):
    """Scores a store's `samples`, or some `rows` of them, a batch to a unit."""

    def __init__(
        self, store: Store, samples: Samples[Any], batch_size: int, device: torch.device, rows: Rows | None = None
    ) -> None:
        self.samples, self._store, self._device = samples, store, device
        rows = np.arange(len(samples)) if rows is None else rows
        self._batches = np.split(rows, range(batch_size, len(rows), batch_size))
        self.units = len(self._batches)

    def score(self, model: nn.Module, unit: int) -> Result:
        rows = self._batches[unit]
        return self.score_batch(model, self._store.read(rows, self._device), rows)

    @abstractmethod
    def score_batch(self, model: nn.Module, pixels: Tensor, rows: Rows) -> Result:
        """Compute the result for bytes of shape (batch, height, width, channels): on the host, and not yet averaged."""

    def resampling(self, results: list[Result], metric: str) -> Resampling | None:
        """Choose the units to resample.

        Results with an entry for each sample are resampled by sample, and others by batch.
        """
        batches: list[Any] = results
        if [_entries(batch) for batch in batches] != [len(rows) for rows in self._batches]:
            return super().resampling(results, metric)
        if isinstance(batches[0], list):
            return self._by_merging([*chain(*batches)], lambda drawn: [drawn], results, metric)
        whole = torch.cat(batches) if isinstance(batches[0], Tensor) else np.concatenate(batches)
        return self._by_merging(range(len(whole)), lambda rows: [whole[rows]], results, metric)

    def groups(self) -> Digests | None:
        return self.samples.groups[np.concatenate(self._batches)]

    def pixels(self, row: int) -> Pixels:
        return self._store.read(np.array([row]), self._device)[0].cpu().numpy()

    def picture(self, row: int) -> Image.Image:
        """Return a sample as the model sees it."""
        return Image.fromarray(self.pixels(row))

    def class_figures(
        self,
        rows: Rows,
        labels: Rows,
        guesses: Rows,
        confidences: Floats,
        classes: Sequence[str],
        of: str = "",
        model: nn.Module | None = None,
        outputs: slice = slice(None),
    ) -> list[Figure]:
        """Make the confusion matrix of these rows, and their most confident mistakes.

        With a `model`, of whose `outputs` these are the classes' logits, each mistake shows where it looked.
        """
        wrong = np.flatnonzero(labels != guesses)
        surest = wrong[np.argsort(-confidences[wrong], kind="stable")[:MOST_MISTAKES_SHOWN]]

        def tile(place: int) -> tuple[Image.Image, list[str]]:
            said = f"said {classes[guesses[place]]} ({confidences[place]:.2f})"
            picture = self.picture(rows[place])
            if model is not None:
                image = as_floats(self._store.read(rows[[place]], self._device))[0]
                (heat,) = evidence.maps(model, image, [evidence.for_class(int(guesses[place]), outputs)])
                picture = in_a_row([picture, Explanation(said, heat).overlay(picture)])
            return picture, [f"is {classes[labels[place]]}", said, self.samples[rows[place]].name]

        note = "These are often wrong labels." + " The glow is where the model looked." * (model is not None)
        return [
            confusion(labels, guesses, classes, f"Confusion{of}"),
            gallery(f"Most confident mistakes{of}", note, map(tile, surest)),
        ]


def _entries(result: object) -> int | None:
    if isinstance(result, np.ndarray | Tensor):
        return len(result) if result.ndim else None
    return len(result) if isinstance(result, list) else None


def scores_of(scoring: Scoring[Result], results: list[Result], preferred: Iterable[str]) -> Scores:
    """Compute the scores, with the interval of the first of the `preferred` metrics."""

    def conclude() -> Scores:
        scores = scoring.merge(results)
        estimate = estimate_interval(scoring, results, scores.metrics, preferred)
        metrics = with_interval(scores.metrics, estimate)
        return replace(scores, metrics=metrics, meanings=dict(scoring.meanings()), estimate=estimate)

    return distributed.run_on_main(conclude)


def estimate_interval(
    scoring: Scoring[Result], results: list[Result], metrics: Mapping[str, float], preferred: Iterable[str]
) -> Estimate | None:
    """Estimate the interval of the main metric: the first of those `preferred` that there is, or else the first
    of all.
    """
    metric = next((name for name in chain(preferred, metrics) if name in metrics), None)
    if metric is None or not np.isfinite(metrics[metric]):
        return None
    if (resampling := scoring.resampling(results, metric)) is None:
        return None
    if (groups := scoring.groups()) is not None and groups.any():  # An outside job's samples may have no digests.
        resampling = resampling.in_groups(groups)
    return resampling.estimate(metric, float(metrics[metric]))


def with_interval(metrics: Mapping[str, float], estimate: Estimate | None) -> dict[str, float]:
    """Return the metrics with `NAME_low` and `NAME_high` after the one that was estimated."""
    if estimate is None:
        return dict(metrics)
    name, (low, high) = estimate.metric, estimate.interval()
    return {name: metrics[name], f"{name}_low": low, f"{name}_high": high, **metrics}
