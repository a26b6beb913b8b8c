"""Scoring a detector against the annotations, in the original images' pixels."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from treadle.data.boxes import Objects
from treadle.data.context import DataContext
from treadle.data.samples import Sample
from treadle.data.store import Store, consecutive_rows
from treadle.engine.evaluation import Evaluation, Scores
from treadle.errors import UserError, did_you_mean
from treadle.messages import count, log
from treadle.tasks.detect.metrics import COCO_MOST_PER_CLASS, box_scores
from treadle.tasks.detect.predictor import Boxes, detect
from treadle.tasks.detect.spec import DetectorSpec


class DetectEvaluation(Evaluation[list[Boxes]]):
    def __init__(
        self,
        spec: DetectorSpec,
        store: Store,
        samples: Sequence[Sample[Objects]],
        batch_size: int,
        context: DataContext,
    ) -> None:
        _check(samples, spec)
        self._classes, self._store, self._device = spec.classes, store, context.device
        self._truths = [sample.target for sample in samples]
        self._sizes = [(sample.facts.width, sample.facts.height) for sample in samples]
        self._batches = consecutive_rows(len(samples), batch_size)
        self.units = len(self._batches)

    def score(self, model: Any, unit: int) -> list[Boxes]:
        rows = self._batches[unit]
        return detect(model, self._store.read(rows, self._device), [self._sizes[row] for row in rows])

    def merge(self, results: list[list[Boxes]]) -> Scores:
        return box_scores(self._truths, [boxes for result in results for boxes in result], self._classes)


def _check(samples: Sequence[Sample[Objects]], spec: DetectorSpec) -> None:
    counts = [Counter(box.label for box in sample.target.boxes) for sample in samples]
    for sample, labels in zip(samples, counts, strict=True):
        for label in sorted(labels.keys() - set(spec.classes)):
            raise UserError(
                f"{sample.path} has an object of the class {label}, which the model lacks. Remove it, or train on "
                f"that class too.{did_you_mean(label, spec.classes)}"
            )
    if all(box.crowd or box.difficult for sample in samples for box in sample.target.boxes):
        raise UserError(f"Images such as {samples[0].path} have no object to find. Validate on some that do.")
    if dense := sum(max(labels.values(), default=0) > COCO_MOST_PER_CLASS for labels in counts):
        log.warning(
            f"Over {COCO_MOST_PER_CLASS} objects of one class in {count(dense, 'image')}: COCO's map counts only that "
            "many boxes, so it understates. voc_map has no such limit."
        )
    if full := sum(labels.total() > spec.max_detections for labels in counts):
        log.warning(f"More objects than the model's --max-detections {spec.max_detections} in {count(full, 'image')}.")
