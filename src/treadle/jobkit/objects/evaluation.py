"""Scoring a detector against the annotations, in the original images' pixels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from treadle.data.augment.geometry import Floats
from treadle.data.listing import Samples
from treadle.data.sources.changes import Watch
from treadle.data.sources.store import Rows, open_store
from treadle.data.structures.boxes import Objects, ObjectTable, with_table
from treadle.engine.evaluation import Scores
from treadle.errors import UserError, did_you_mean
from treadle.jobkit import thresholds
from treadle.jobkit.computing import ComputeFor
from treadle.jobkit.objects.figures import object_figures
from treadle.jobkit.objects.found import Boxes
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.predictor import Letterboxed, ObjectPredictor, fitted
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.jobkit.resampling import Bootstrap
from treadle.jobkit.scoring import BatchScoring
from treadle.messages import count, log
from treadle.report.figures import LARGE_TILE_SIZE, Figure, per_class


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
        size = LARGE_TILE_SIZE if self._spec.tile else self._spec.preprocessing.size
        self._letterboxed = Letterboxed(predictor.decoder, size)
        store, samples = open_store(samples, self._letterboxed, context)
        if options.classes:
            table = ObjectTable.of(samples)
            samples = with_table(samples, table.keep(np.flatnonzero(table.numbered(options.classes) >= 0)))
        _check(samples, self._spec)
        super().__init__(store, samples, 1 if self._spec.tile else options.eval_batch_size, context.device)
        self._truths = [samples.annotations[kind].target for kind in samples.kinds.tolist()]
        self._watch = Watch(samples, self._letterboxed.sources) if self._spec.tile else None

    def score_batch(self, model: Any, pixels: Tensor, rows: Rows) -> Detections:
        compute = self._compute_for(model)
        if self._watch is None:
            sizes = [(width, height) for width, height in self.samples[rows].sizes.tolist()]
            return Detections(self._predictor.whole(compute(pixels), sizes))
        with self._watch.reading(row := int(rows[0]), self.samples[row]):
            picture = self._letterboxed.decoder(self.samples[row].path)
        return Detections([self._predictor.tiled(compute, picture)])

    def merge(self, results: list[Detections]) -> Scores:
        matching = self._matching(results)
        used = self._thresholds(matching)
        return replace(matching.scores(used), thresholds=dict(zip(self._spec.classes, used.tolist(), strict=True)))

    def meanings(self) -> dict[str, str]:
        return self._matching_type.meanings | thresholds.MEANINGS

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
        return [per_class(self.merge(results).per_class), *shown]

    def _without_padding(self, row: int) -> Image.Image:
        facts = self.samples[row].facts
        return self.picture(row).crop((0, 0, *fitted((facts.width, facts.height), self._letterboxed.size)))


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
    if not spec.tile and (full := int((table.counts > spec.max_detections).sum())):
        log.warning(f"More objects than the model's --max-detections {spec.max_detections} in {count(full, 'image')}.")
