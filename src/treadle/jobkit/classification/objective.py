"""The losses of class logits."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32
from treadle.engine.objective import Criterion, Forward, Objective
from treadle.jobkit.criterion import mean_loss


@dataclass(frozen=True)
class ClassLoss(Objective):
    """The loss of a network's logits, plus `aux_weight` times that of any auxiliary ones."""

    aux_weight: float

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs, targets = model(batch["images"]), batch["targets"]
        logits, *auxiliary = map(at_least_fp32, outputs if isinstance(outputs, tuple) else (outputs,))
        summed = partial(self._summed, targets=targets.to(logits))
        loss = sum((self.aux_weight * summed(aside) for aside in auxiliary), summed(logits))
        hits = targets.gather(1, logits.argmax(1, keepdim=True)).sum()
        return {"loss": loss / counts["samples"], "top1": hits / counts["samples"]}

    @abstractmethod
    def _summed(self, logits: Tensor, targets: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class CrossEntropy(ClassLoss):
    label_smoothing: float

    def _summed(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets, label_smoothing=self.label_smoothing, reduction="sum")


@dataclass(frozen=True)
class ClassCriterion(ClassLoss):
    """The criterion gets class numbers, or each class's share where samples are `mixed`."""

    criterion: Criterion
    mixed: bool

    capturable = False

    def _summed(self, logits: Tensor, targets: Tensor) -> Tensor:
        return len(logits) * mean_loss(self.criterion, logits, targets if self.mixed else targets.argmax(1))
