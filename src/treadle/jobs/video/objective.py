"""The losses of a clip's logits."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32
from treadle.engine.objective import Criterion, Forward, Objective
from treadle.jobkit.criterion import mean_loss
from treadle.jobs.video.model import fused
from treadle.jobs.video.recipe import Fusion


@dataclass(frozen=True)
class ClipLoss(Objective):
    """Two networks each learn from their own stream alone, so that any fusion of them can be chosen afterwards."""

    fusion: Fusion | None

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, labels = at_least_fp32(model(batch["clips"])), batch["labels"]
        losses = [self._summed(network_logits, labels) for network_logits in logits.unbind(1)]
        hits = (fused(logits, self.fusion).argmax(1) == labels).sum()
        return {"loss": torch.stack(losses).sum() / counts["samples"], "top1": hits / counts["samples"]}

    @abstractmethod
    def _summed(self, logits: Tensor, labels: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class ClipCrossEntropy(ClipLoss):
    label_smoothing: float

    def _summed(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing, reduction="sum")


@dataclass(frozen=True)
class ClipCriterion(ClipLoss):
    criterion: Criterion

    capturable = False

    def _summed(self, logits: Tensor, labels: Tensor) -> Tensor:
        return len(logits) * mean_loss(self.criterion, logits, labels)
