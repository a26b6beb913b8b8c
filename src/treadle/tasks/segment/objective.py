"""Augmentation and losses, on the device."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.data.augment import geometry
from treadle.data.augment.colour import GREY, as_floats, recolour
from treadle.data.sources.images import Size
from treadle.data.sources.store import Store
from treadle.data.structures.masks import IGNORED
from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32
from treadle.engine.gradient import Forward, Objective

FOCAL_GAMMA = 2
TINY = 1e-6


@dataclass(frozen=True)
class PixelLosses(Objective):
    """`losses` names those to add up; `weights` has one per class, on the device."""

    store: Store
    size: Size
    losses: frozenset[str]
    weights: Tensor
    aux_weight: float

    def prepare(self, batch: Batch) -> Batch:
        pixels = self.store.receive(batch["pixels"])
        grid = geometry.sampling_grid(batch["maps"], self.size)
        outside = geometry.outside(grid)
        images = recolour(geometry.warp(as_floats(pixels[..., :3]), grid), batch["colours"])
        labels = geometry.warp(pixels[:, None, :, :, 3].float(), grid, "nearest").long()
        counted = (labels != IGNORED) & ~outside
        # Ignored pixels get class 0 and no weight, which keeps every shape static.
        labels = labels * counted
        return {
            "images": images.masked_fill(outside, GREY),
            "labels": labels,
            "counted": counted,
            "weights": self.weights[labels] * counted,
        }

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        counted = batch["counted"]
        totals = {"pixels": counted.sum(), "weight": batch["weights"].sum(), "images": counted.flatten(1).any(1).sum()}
        return {name: total.to(self.weights.dtype) for name, total in totals.items()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        counts = {name: count.clamp(min=TINY) for name, count in counts.items()}
        outputs = model(batch["images"])
        logits, *auxiliary = outputs if isinstance(outputs, tuple) else (outputs,)
        scores = self._log_probabilities(logits)
        own = scores.gather(1, batch["labels"])
        terms = []
        if self.losses & {"ce", "focal"}:
            terms.append(self._pixel_loss(own, batch) / counts["weight"])
        if "dice" in self.losses:
            terms.append(dice_losses(scores, own, batch["labels"], batch["counted"]).sum() / counts["images"])
        for logits in auxiliary:
            aux_own = self._log_probabilities(logits).gather(1, batch["labels"])
            terms.append(self.aux_weight * self._pixel_loss(aux_own, batch) / counts["weight"])
        hits = (own >= scores.detach().amax(1, keepdim=True)) & batch["counted"]
        return {"loss": torch.stack(terms).sum(), "pixel_accuracy": hits.sum() / counts["pixels"]}

    def _log_probabilities(self, logits: Tensor) -> Tensor:
        # Softmax over a few classes is much faster with the classes outermost.
        enlarged = F.interpolate(at_least_fp32(logits), self.size[::-1], mode="bilinear")
        return enlarged.contiguous().log_softmax(1)

    def _pixel_loss(self, own: Tensor, batch: Batch) -> Tensor:
        losses = -own * (1 - own.exp()) ** FOCAL_GAMMA if "focal" in self.losses else -own
        return (losses * batch["weights"]).sum()


def dice_losses(scores: Tensor, own: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
    """Each image's soft Dice loss, averaged over the classes in its mask. `own` is `scores` at `labels`."""
    predicted = (scores.exp() * counted).sum((2, 3))
    labels, counted, zeros = labels.flatten(1), counted.flatten(1).to(scores.dtype), torch.zeros_like(predicted)
    overlap = zeros.scatter_add(1, labels, own.flatten(1).exp() * counted)
    true = zeros.scatter_add(1, labels, counted)
    losses = (1 - 2 * overlap / (predicted + true).clamp(min=TINY)) * (true > 0)
    return losses.sum(1) / (true > 0).sum(1).clamp(min=1)
