"""What the network's outputs mean, head by head, and their loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32
from treadle.engine.objective import Forward, Objective
from treadle.jobkit.trust.stored import Calibration
from treadle.jobs.multitask.spec import Head, MultitaskSpec, spans
from treadle.nn import evidence

# Errors below this many deviations are squared, and larger ones, such as outliers, are not.
HUBER_WIDTH = 0.1


def to_answers(spec: MultitaskSpec, outputs: Tensor) -> tuple[Tensor, ...]:
    """Give each head's part of a batch of outputs: probabilities, or a number in its column's unit."""
    parts = zip(spec.heads, outputs.split([head.width for head in spec.heads], 1), strict=True)
    return tuple(_to_answer(head, spec.calibration(head.name), part) for head, part in parts)


def is_doubtful(spec: MultitaskSpec, answers: Sequence[Tensor]) -> Tensor:
    """Say of each sample whether any column's class has too low a score."""
    margins = [
        chances.amax(1) - spec.calibration(head.name).sure_from
        for head, chances in zip(spec.heads, answers, strict=False)
        if head.kind == "class"
    ]
    return torch.stack(margins).amin(0) < 0


def evidence_target(heads: Sequence[Head], number: int) -> evidence.OutputSelector:
    """Give the value that explains the output with this number."""
    head, span = next((head, span) for head, span in zip(heads, spans(heads), strict=True) if number < span.stop)
    match head.kind:
        case "class":
            return evidence.for_class(number - span.start, span)
        case "number":
            # Outputs are deviations from the column's mean, so this is what moved the answer away from that.
            return lambda outputs: outputs[number].abs()
        case "tags":
            return itemgetter(number)


def _to_answer(head: Head, calibration: Calibration, outputs: Tensor) -> Tensor:
    match head.kind:
        case "class":
            return calibration.of_classes(outputs.softmax(1))
        case "number":
            return outputs[:, 0] * head.std + head.mean
        case "tags":
            return calibration.of_each(outputs.sigmoid())


@dataclass(frozen=True)
class HeadLosses(Objective):
    """The weighted sum of each head's mean loss over the cells that are filled in."""

    spec: MultitaskSpec
    label_smoothing: float

    def prepare(self, batch: Batch) -> Batch:
        return {**batch, "known": ~batch["targets"].isnan(), "targets": batch["targets"].nan_to_num()}

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        return {head.name: batch["known"][:, span].sum() for head, span in self._heads()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs, metrics, total = at_least_fp32(model(batch["images"])), {}, []
        for head, span in self._heads():
            losses = self._losses(head, outputs[:, span], batch["targets"][:, span].to(outputs))
            mean = (losses * batch["known"][:, span]).sum() / counts[head.name].clamp(min=1)
            metrics[f"{head.name}/loss"] = mean
            total.append(head.weight * mean)
        return {"loss": torch.stack(total).sum(), **metrics}

    def _heads(self) -> list[tuple[Head, slice]]:
        return list(zip(self.spec.heads, spans(self.spec.heads), strict=True))

    def _losses(self, head: Head, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute a head's losses. One for each output; a row's cross-entropy stands for each of its classes."""
        match head.kind:
            case "class":
                losses = F.cross_entropy(outputs, targets, reduction="none", label_smoothing=self.label_smoothing)
                return losses[:, None]
            case "number":
                return F.smooth_l1_loss(outputs, targets, reduction="none", beta=HUBER_WIDTH)
            case "tags":
                return F.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
