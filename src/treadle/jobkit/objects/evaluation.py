"""Scoring a detector against the annotations in the original images' pixels, and showing that in the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.listing import Samples
from treadle.data.sources.store import Watch, open_store
from treadle.data.structures.boxes import Objects, ObjectTable, with_table
from treadle.engine.evaluation import Scores
from treadle.errors import UserError, did_you_mean
from treadle.jobkit import thresholds
from treadle.jobkit.graphs import ComputeFor
from treadle.jobkit.objects import counts
from treadle.jobkit.objects.metrics import Matching, Outcome
from treadle.jobkit.objects.prediction import Boxes
from treadle.jobkit.objects.predictor import Letterboxed, ObjectPredictor, fit_within
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.jobkit.resampling import Bootstrap
from treadle.jobkit.scoring import BatchScoring
from treadle.jobkit.thresholds import Candidates
from treadle.jobkit.trust import calibration
from treadle.jobkit.trust.stored import Calibration
from treadle.report import figures, pictures
from treadle.report.figures import LARGE_TILE_SIZE, Chart, Figure, per_class

WORST_SHOWN, CLASS_CURVES_SHOWN = 6, 7
MISSED, FALSE = (255, 200, 0), (255, 40, 40)
# Beyond this, captions would hide the objects that they are about.
MOST_CAPTIONS = 12
CALIBRATED_PER_OBJECT = 3


def object_figures(
    matching: Matching, thresholds: Floats, samples: Samples[Objects], picture: Callable[[int], Image.Image]
) -> list[Figure]:
    """Make the report's figures for objects. `picture` gives the whole picture of a row of `samples`, at any scale."""
    outcomes = [matching.outcome(row, thresholds) for row in range(len(samples))]
    worst = sorted(
        (row for row, outcome in enumerate(outcomes) if outcome.errors), key=lambda row: -outcomes[row].errors
    )
    tiles = (
        (
            _with_errors(picture(row), samples[row].facts.width, matching, row, outcomes[row]),
            [f"{len(outcomes[row].missed)} missed, {len(outcomes[row].false)} false", samples[row].name],
        )
        for row in worst[:WORST_SHOWN]
    )
    note = "At the model's thresholds. Missed objects are yellow, false boxes red, and what was found is not marked."
    return [
        _confusion(outcomes, matching.classes),
        _precision_against_recall(matching.coco.precisions[0].T, matching.classes),
        counts.Counts.of(matching, thresholds).chart(),
        matching.candidates.chart("Choosing a threshold"),
        figures.gallery("Worst images", note, tiles, large=True),
    ]


def _confusion(outcomes: Sequence[Outcome], classes: Sequence[str]) -> Figure:
    labels, guesses = np.concatenate([outcome.pairs for outcome in outcomes]).T
    matrix = figures.confusion(labels, guesses, [*classes, "(nothing)"], "Confusion")
    note = " The column (nothing) has the missed objects, and its row the spurious boxes."
    return matrix.model_copy(update={"note": matrix.note + note})


def _precision_against_recall(precisions: Floats, classes: Sequence[str]) -> Chart:
    scored = sorted(np.flatnonzero(precisions[:, 0] >= 0).tolist(), key=lambda number: precisions[number].mean())
    curves = {"all classes": precisions[scored].mean(axis=0)}
    curves |= {figures.printable(classes[number]): precisions[number] for number in scored[:CLASS_CURVES_SHOWN]}
    series = {name: figures.points(np.linspace(0, 1, len(curve)), curve) for name, curve in curves.items()}
    note = "At IoU 0.5, for the weakest classes."
    return Chart(title="Precision against recall", note=note, x="recall", y="precision", series=series)


def _with_errors(picture: Image.Image, width: int, matching: Matching, row: int, outcome: Outcome) -> Image.Image:
    truth, found = matching.truths[row], matching.found[row]
    true_shapes, found_shapes = matching.outlines(row)
    false = [
        (found_shapes[n], f"{matching.classes[found.labels[n]]} {found.scores[n]:.2f}", FALSE) for n in outcome.false
    ]
    missed = [(true_shapes[n], truth.boxes[n].label, MISSED) for n in outcome.missed]
    scale = min(np.divide(figures.LARGE_TILE_SIZE, picture.size))
    picture = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
    captioned = {*range(MOST_CAPTIONS // 2), *range(len(false), len(false) + MOST_CAPTIONS // 2)}
    marks = [
        (corners * picture.width / width, caption * (n in captioned or outcome.errors <= MOST_CAPTIONS), colour)
        for n, (corners, caption, colour) in enumerate(false + missed)
    ]
    return pictures.with_marks(picture, marks, line=2, letters=13)


@dataclass
class Detections:
    """A batch's result. The first of an evaluation keeps the `matching` of all, which is slow, for the report."""

    images: list[Boxes]
    matching: Matching | None = None


class DetectEvaluation(BatchScoring[Detections]):
    def __init__(
        self,
        predictor: ObjectPredictor[Any],
        compute_for: ComputeFor,
        matching: type[Matching],
        samples: Samples[Objects],
    ) -> None:
        options, context = predictor.options, predictor.context
        self._predictor, self._spec, self._compute_for = predictor, predictor.spec, compute_for
        self._matching_type, self._given_thresholds = matching, self._spec.class_thresholds(options.threshold)
        # Tiles are cut from the files, so then the store serves only the report.
        for_report = Letterboxed(predictor.decoder, LARGE_TILE_SIZE)
        self._letterboxed = for_report if self._spec.tile else predictor.letterboxed
        store, samples = open_store(samples, self._letterboxed, context)
        table = ObjectTable.of(samples).spelt_as(self._spec.classes)
        if options.classes:
            table = table.keep(np.flatnonzero(table.numbered(options.classes) >= 0))
        samples = with_table(samples, table)
        _check(samples, self._spec)
        super().__init__(store, samples, 1 if self._spec.tile else options.eval_batch_size, context.device)
        self._truths = [samples.annotations[kind].target for kind in samples.kinds.tolist()]
        self._watch = Watch(samples, self._letterboxed.sources) if self._spec.tile else None

    def score_batch(self, model: Any, pixels: Tensor, rows: Rows) -> Detections:
        compute = self._compute_for(model)
        if self._watch is None:
            sizes = [(width, height) for width, height in self.samples[rows].sizes.tolist()]
            return Detections(self._predictor.whole(compute, pixels, sizes))
        with self._watch.reading(row := int(rows[0]), self.samples[row]):
            picture = self._letterboxed.decoder(self.samples[row].path)
        return Detections([self._predictor.tiled(compute, picture)])

    def merge(self, results: list[Detections]) -> Scores:
        matching = self._matching(results)
        used = self._thresholds(matching)
        scores, chosen = matching.scores(used), dict(zip(self._spec.classes, used.tolist(), strict=True))
        metrics = scores.metrics | counts.Counts.of(matching, used).metrics(self.samples.groups)
        return replace(scores, metrics=metrics, thresholds=chosen)

    def calibrations(self, results: list[Detections]) -> dict[str, Calibration]:
        candidates = self._matching(results).candidates
        return {"": calibration.for_each(*_worth_calibrating(candidates))}

    def meanings(self) -> dict[str, str]:
        return self._matching_type.meanings | thresholds.MEANINGS | counts.MEANINGS

    def resampling(self, results: list[Detections], metric: str) -> Bootstrap:
        return self._matching(results).coco.bootstrap()

    def _matching(self, results: list[Detections]) -> Matching:
        if results[0].matching is None:
            found = [boxes for batch in results for boxes in batch.images]
            results[0].matching = self._matching_type(self._truths, found, self._spec.classes)
        return results[0].matching

    def _thresholds(self, matching: Matching) -> Floats:
        if self.chooses_thresholds:
            return matching.candidates.best_thresholds(self._spec.usual_threshold)
        return self._given_thresholds

    def figures(self, results: list[Detections]) -> list[Figure]:
        matching = self._matching(results)
        shown = object_figures(matching, self._thresholds(matching), self.samples, self._without_padding)
        if self._spec.calibrations and matching.candidates.scores.size:
            shown.insert(-1, calibration.reliability_chart(*_worth_calibrating(matching.candidates)))
        return [per_class(self.merge(results).per_class), *shown]

    def _without_padding(self, row: int) -> Image.Image:
        facts = self.samples[row].facts
        size = facts.width, facts.height
        shown = self.picture(row).crop((0, 0, *self._letterboxed.shown(size)))
        return shown.resize(fit_within(size, self._letterboxed.size))


def _worth_calibrating(candidates: Candidates) -> tuple[Floats, Flags]:
    """Return the best boxes' scores and hits. The rest are many, nearly all wrong, and never reported."""
    best = np.argsort(-candidates.scores, kind="stable")[: CALIBRATED_PER_OBJECT * int(candidates.wanted.sum())]
    return candidates.scores[best], candidates.hits[best]


def _check(samples: Samples[Objects], spec: DetectorSpec) -> None:
    table = ObjectTable.of(samples)
    labels = table.numbered(spec.classes)
    for row in np.flatnonzero(labels < 0):
        label, sample = table.names[table.objects["label"][row]], samples[int(table.pictures[row])]
        raise UserError(
            f"{sample.path} has an object of the class {label}, which the model lacks. Remove it, or train on "
            f"that class too.{did_you_mean(label, spec.classes)}"
        )
    if (table.crowd | table.difficult).all():
        raise UserError(f"Images such as {samples[0].path} have no object to find. Validate on some that do.")
