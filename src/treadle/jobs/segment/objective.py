"""The losses of a logit for every pixel."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32
from treadle.engine.objective import Criterion, Forward, Objective
from treadle.jobkit.criterion import mean_loss

FOCAL_GAMMA = 2
TINY = 1e-6
USUAL_IGNORE_INDEX = -100


@dataclass(frozen=True)
class PixelLosses(Objective):
    """`losses` names those to add up; `weights` has one per class, on the device."""

    losses: frozenset[str]
    weights: Tensor
    aux_weight: float

    def prepare(self, batch: Batch) -> Batch:
        return batch | {"weights": self.weights[batch["labels"]] * batch["counted"]}

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        counted = batch["counted"]
        totals = {"pixels": counted.sum(), "weight": batch["weights"].sum(), "images": counted.flatten(1).any(1).sum()}
        return {name: total.to(self.weights.dtype) for name, total in totals.items()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        counts = {name: count.clamp(min=TINY) for name, count in counts.items()}
        outputs = model(batch["images"])
        logits, *auxiliary = outputs if isinstance(outputs, tuple) else (outputs,)
        scores = enlarge_logits(logits, batch).log_softmax(1)
        true_scores = scores.gather(1, batch["labels"])
        terms = []
        if self.losses & {"ce", "focal"}:
            terms.append(self._pixel_loss(true_scores, batch) / counts["weight"])
        if "dice" in self.losses:
            terms.append(dice_losses(scores, true_scores, batch["labels"], batch["counted"]).sum() / counts["images"])
        for logits in auxiliary:
            aux_own = enlarge_logits(logits, batch).log_softmax(1).gather(1, batch["labels"])
            terms.append(self.aux_weight * self._pixel_loss(aux_own, batch) / counts["weight"])
        hits = (true_scores >= scores.detach().amax(1, keepdim=True)) & batch["counted"]
        return {"loss": torch.stack(terms).sum(), "pixel_accuracy": hits.sum() / counts["pixels"]}

    def _pixel_loss(self, true_scores: Tensor, batch: Batch) -> Tensor:
        losses = -true_scores * (1 - true_scores.exp()) ** FOCAL_GAMMA if "focal" in self.losses else -true_scores
        return (losses * batch["weights"]).sum()


@dataclass(frozen=True)
class PixelCriterion(Objective):
    """Ignored pixels get the criterion's `ignore_index` as their target, or else PyTorch's usual one."""

    criterion: Criterion
    aux_weight: float

    capturable = False

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        return {"pixels": batch["counted"].sum()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        ignored, counted = getattr(self.criterion, "ignore_index", None), batch["counted"][:, 0]
        targets = batch["labels"][:, 0].masked_fill(~counted, USUAL_IGNORE_INDEX if ignored is None else ignored)
        outputs = model(batch["images"])
        logits, *auxiliary = (
            enlarge_logits(output, batch) for output in (outputs if isinstance(outputs, tuple) else (outputs,))
        )
        loss = mean_loss(self.criterion, logits, targets)
        loss = sum((self.aux_weight * mean_loss(self.criterion, aside, targets) for aside in auxiliary), loss)
        hits, pixels = (logits.argmax(1) == targets) & counted, counts["pixels"].clamp(min=1)
        # A mean over no pixels is NaN.
        share = torch.where(counted.any(), loss, 0) * counted.sum() / pixels
        return {"loss": share, "pixel_accuracy": hits.sum() / pixels}


def enlarge_logits(logits: Tensor, batch: Batch) -> Tensor:
    # Softmax over a few classes is much faster with the classes outermost.
    return F.interpolate(at_least_fp32(logits), batch["labels"].shape[2:], mode="bilinear").contiguous()


def dice_losses(scores: Tensor, true_scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
    """Compute each image's soft Dice loss, averaged over the classes in its mask.

    `true_scores` is `scores` at `labels`.
    """
    predicted = (scores.exp() * counted).sum((2, 3))
    labels, counted, zeros = labels.flatten(1), counted.flatten(1).to(scores.dtype), torch.zeros_like(predicted)
    overlap = zeros.scatter_add(1, labels, true_scores.flatten(1).exp() * counted)
    true = zeros.scatter_add(1, labels, counted)
    losses = (1 - 2 * overlap / (predicted + true).clamp(min=TINY)) * (true > 0)
    return losses.sum(1) / (true > 0).sum(1).clamp(min=1)
