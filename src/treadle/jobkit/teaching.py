"""What a job adds so that it can learn from another model's outputs, and the loss by which it does."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.data.listing import Samples
from treadle.data.samples import Target
from treadle.data.sources.images import Size
from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32
from treadle.engine.objective import Forward, Objective
from treadle.jobkit.job import Job, R, S

# Softer probabilities show which wrong classes the teacher finds nearly right.
TEMPERATURE = 2
TEACHER_WEIGHT = 0.5


class TaughtJob(Job[R, S, Target]):
    """One whose network gives class logits in its second dimension, and whose plan takes in `splits.unlabelled`."""

    def teacher_size(self, teacher: S, student: S, train: Samples[Target]) -> Size:
        """Return what the student's inputs are resized to, to show them at the scale that the teacher knows."""
        return teacher.preprocessing.size

    def at_targets(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return a network's logits in full precision, with one set for each target."""
        return at_least_fp32(logits)

    @abstractmethod
    def with_teacher_labels(self, batch: Batch, labels: Tensor) -> Batch:
        """Return an augmented batch with these class numbers where it had none, and with the targets that are
        `counted`.

        Both have the shape of the logits, with 1 in place of the classes.
        """


@dataclass(frozen=True)
class Distillation(Objective):
    """The job's `base` loss, mixed with how far the student's probabilities are from those of `teacher_logits`."""

    job: TaughtJob[Any, Any, Any]
    base: Objective

    @property
    def capturable(self) -> bool:  # type: ignore[override]
        return self.base.capturable

    def prepare(self, batch: Batch) -> Batch:
        return self.base.prepare(batch)

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        return self.base.counts(batch) | {"taught": batch["counted"].sum()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs = model(batch["images"])
        metrics = self.base(lambda _: outputs, batch, counts)
        logits = self.job.at_targets(outputs[0] if isinstance(outputs, tuple) else outputs, batch)
        student, teacher = ((values / TEMPERATURE).log_softmax(1) for values in (logits, batch["teacher_logits"]))
        divergence = F.kl_div(student, teacher, reduction="none", log_target=True).sum(1, keepdim=True)
        # Its gradient shrinks with the square of the temperature.
        loss = TEMPERATURE**2 * (divergence * batch["counted"]).sum() / counts["taught"].clamp(min=1)
        return metrics | {"loss": torch.lerp(metrics["loss"], loss, TEACHER_WEIGHT), "teacher_loss": loss}
