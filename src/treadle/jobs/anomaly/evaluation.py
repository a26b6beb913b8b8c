"""Scoring an anomaly model on good and faulty pictures, and on the faults' masks."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import nn

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.listing import Samples
from treadle.data.sources import images
from treadle.data.sources.images import DamagedImageError
from treadle.data.sources.store import Watch
from treadle.data.structures import masks
from treadle.engine.evaluation import Scores
from treadle.jobkit.graphs import ComputeFor
from treadle.jobkit.resampling import Bootstrap, Proportion, Resampling
from treadle.jobkit.scoring import Scoring, with_interval
from treadle.jobs.anomaly.fitting import drawn
from treadle.jobs.anomaly.layouts import Part, are_good
from treadle.jobs.anomaly.predictor import Heat, Inspector, enlarged, scaled
from treadle.report import figures
from treadle.report.figures import Chart, Figure

MEANINGS = {
    "auroc": "The chance that a faulty picture scores higher than a good one. Guessing gives 0.5.",
    "pixel_auroc": "The chance that a pixel of a fault is hotter than one that is not.",
    "false_alarms": "The share of good pictures that are called anomalous.",
    "caught": "The share of faulty pictures that are called anomalous.",
}
# Pixels are counted in levels of heat, each about a hundredth above the one before.
LEVELS, LOG_RANGE = 1024, (-5, 5)
MOST_SHOWN = 8


class Seen(NamedTuple):
    """One picture's score and heat. `pixels` counts its good ones and its faulty ones at each level of heat."""

    score: float
    heat: Heat
    pixels: Rows


def auroc(good: Floats, faulty: Floats) -> Floats:
    """Compute the area under the ROC curve, from rows of counts at rising levels. A tie counts half."""
    return (faulty * (good.cumsum(axis=1) - good / 2)).sum(axis=1) / (good.sum(axis=1) * faulty.sum(axis=1))


def picture_auroc(scores: Floats, is_good: Flags, weights: Floats) -> Floats:
    order = np.argsort(scores)
    firsts = np.unique(scores[order], return_index=True)[1]
    good, faulty = (np.add.reduceat((weights * side)[:, order], firsts, axis=1) for side in (is_good, ~is_good))
    return auroc(good, faulty)


def pixel_auroc(counts: Rows, weights: Floats) -> Floats:
    return auroc(weights @ counts[:, 0], weights @ counts[:, 1])


class AnomalyEvaluation(Scoring[Seen]):
    """A unit is a picture."""

    def __init__(self, predictor: Inspector, compute_for: ComputeFor, samples: Samples[Part]) -> None:
        self._predictor, self._compute_for, self._samples = predictor, compute_for, samples
        self._spec, self._threshold = predictor.spec, predictor.options.threshold
        self._decoder = self._spec.preprocessing.decoder(predictor.context.max_pixels, drafts=False)
        self._watch, self._is_good = Watch(samples, lambda sample: [sample.path]), are_good(samples)
        self._has_masks = any(sample.target.mask for sample in samples[~self._is_good])
        self.units = len(samples)

    def score(self, model: nn.Module, unit: int) -> Seen:
        with self._watch.reading(unit, self._samples[unit]):
            pixels = scaled(self._spec, self._decoder(self._samples[unit].path))
        heat = self._predictor.heat(self._compute_for(model), pixels)
        counts = np.zeros((2, LEVELS * self._has_masks), np.int64)
        if self._has_masks and (faults := self._faults(unit)) is not None:
            logs = np.log(np.nan_to_num(enlarged(heat, faults.shape[::-1])).clip(min=1e-9))
            levels = np.interp(logs, LOG_RANGE, (0, LEVELS - 1)).astype(np.int32)
            counts = np.bincount((levels + LEVELS * faults).ravel(), minlength=2 * LEVELS).reshape(2, -1)
        return Seen(self._spec.score(heat), heat, counts)

    def _faults(self, row: int) -> Any:
        """Mark a picture's faulty pixels. Return None where they are not known."""
        sample = self._samples[row]
        if sample.target.is_good:
            return np.zeros((sample.facts.height, sample.facts.width), bool)
        if (path := sample.target.mask) is None:
            return None
        try:
            return masks.read(path, images.read(path), sample.facts, self._decoder) % masks.COLOUR > 0
        except DamagedImageError as error:
            self._predictor.context.skips.add(path, str(error))
            return None

    def taken_from(self, other: "AnomalyEvaluation", results: list[Seen]) -> list[Seen]:
        by_location = dict(zip(other._samples.locations(), results, strict=True))
        return [by_location[location] for location in self._samples.locations()]

    def merge(self, results: list[Seen]) -> Scores:
        everything = np.ones(len(results), bool)
        metrics = self._metrics(results, everything)
        kinds, kind_of = self._samples.coded(lambda annotation: annotation.target.kind)
        per_class = {}
        for number in np.unique(kind_of[~self._is_good]).tolist():
            own = self._metrics(results, self._is_good | (kind_of == number), ("caught", "auroc", "pixel_auroc"))
            shown = {name: value for name, value in own.items() if "auroc_" not in name}
            per_class[kinds[number]] = shown | {"samples": int((kind_of == number).sum())}
        return Scores(metrics | {"samples": len(results)}, per_class)

    def _metrics(self, results: list[Seen], rows: Flags, names: tuple[str, ...] = tuple(MEANINGS)) -> dict[str, float]:
        """Compute, with their intervals, the metrics that these pictures define."""
        metrics: dict[str, float] = {}
        for name in names:
            if (measured := self._measure(results, rows, name)) is not None:
                value, resampling = measured
                metrics |= with_interval({name: value}, resampling.estimate(name, value))
        return metrics

    def _measure(self, results: list[Seen], rows: Flags, name: str) -> tuple[float, Resampling] | None:
        rows = rows & {"false_alarms": self._is_good, "caught": ~self._is_good}.get(name, True)
        if not rows.any():
            return None
        scores, groups = np.array([seen.score for seen in results])[rows], self._samples.groups[rows]
        if name in ("false_alarms", "caught"):
            alarms = ~(scores <= self._threshold)
            return float(alarms.mean()), Proportion(alarms).in_groups(groups)
        if name == "auroc":
            statistic = partial(picture_auroc, scores, self._is_good[rows])
        else:
            statistic = partial(pixel_auroc, np.stack([seen.pixels for seen in results])[rows])
        with np.errstate(invalid="ignore"):
            (value,) = statistic(np.ones((1, len(scores))))
        return (float(value), Bootstrap(len(scores), statistic).in_groups(groups)) if np.isfinite(value) else None

    def meanings(self) -> dict[str, str]:
        return MEANINGS

    def resampling(self, results: list[Seen], metric: str) -> Resampling | None:
        measured = self._measure(results, np.ones(len(results), bool), metric)
        return measured[1] if measured else None

    def figures(self, results: list[Seen]) -> list[Figure]:
        scores = np.array([seen.score for seen in results])
        alarms, rising = scores > self._threshold, np.argsort(scores)
        shown: list[Figure] = [self._chart(scores)]
        galleries = {
            "Missed faults": ("The lowest scores first.", rising[(~self._is_good & ~alarms)[rising]]),
            "False alarms": (
                "Good pictures, the highest scores first.",
                rising[(self._is_good & alarms)[rising]][::-1],
            ),
            "Caught faults": ("The lowest scores first.", rising[(~self._is_good & alarms)[rising]]),
        }
        for title, (note, rows) in galleries.items():
            if title == "False alarms" or not self._is_good.all():
                shown.append(figures.gallery(title, note, self._tiles(results, rows[:MOST_SHOWN])))
        by_kind = self.merge(results).per_class
        return [figures.per_class(by_kind, "Scores by kind of fault"), *shown] if by_kind else shown

    def _chart(self, scores: Floats) -> Chart:
        thresholds = np.linspace(scores.min(), min(scores.max(), 3 * self._threshold), 100)
        sides = {"false alarms": scores[self._is_good], "caught": scores[~self._is_good]}
        series = {
            name: figures.points(thresholds, (own[:, None] > thresholds).mean(axis=0))
            for name, own in sides.items()
            if len(own)
        }
        note = "The model's own is 1. Give another to predict as --threshold."
        return Chart(title="Choosing a threshold", note=note, x="threshold", series=series)

    def _tiles(self, results: list[Seen], rows: Rows) -> Iterator[tuple[Image.Image, list[str]]]:
        for row in rows.tolist():
            sample = self._samples[row]
            yield drawn(self._decoder(sample.path), results[row].heat, self._spec, self._threshold, sample.name)
