"""The detectors' losses."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.engine.objective import Forward, Objective
from treadle.jobkit.objects.assignment import assign
from treadle.jobkit.objects.onestage import Proposals
from treadle.nn.overlap import overlaps

BOX_WEIGHT = 2.0
# About the summed quality of one object's cells in a trained model, which keeps the loss near 1.
QUALITY_PER_OBJECT = 4


class OneStageLosses(Objective):
    """A quality focal loss on the scores, and a generalised IoU loss on the boxes of the cells with an object."""

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        return {"objects": (batch["labels"] >= 0).sum()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.of_proposals(model(batch["images"]), batch, counts)

    def of_proposals(self, proposals: Proposals, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, boxes, labels = proposals.logits, batch["boxes"].to(proposals.boxes), batch["labels"]
        objects, quality = assign(proposals, boxes, labels.clamp(min=0), labels >= 0)

        classes = torch.arange(logits.shape[2], device=logits.device)
        wanted = (labels.gather(1, objects)[..., None] == classes) * quality[..., None]
        surprise = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        score_losses = surprise * (wanted - logits.sigmoid()).square()
        if "crowd_boxes" in batch:
            score_losses = score_losses * ((wanted > 0) | ~_in_crowd(proposals.centres, classes, batch))
        _, generalised = overlaps(proposals.boxes, boxes.gather(1, objects[..., None].expand(-1, -1, 4)))

        total = QUALITY_PER_OBJECT * counts["objects"].clamp(min=1)
        score_loss, box_loss = score_losses.sum() / total, ((1 - generalised) * quality).sum() / total
        return {"loss": score_loss + BOX_WEIGHT * box_loss, "score_loss": score_loss, "box_loss": box_loss}


class RegionLosses(OneStageLosses):
    """The detector's losses, and one called `name` on the maps that a `RegionHead` draws of the batch's windows."""

    name: str

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        return super().counts(batch) | {"windows": batch["weights"].sum()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        proposals, logits = model(batch["images"], batch["windows"])
        losses = self.of_proposals(proposals, batch, counts)
        detail_loss = (self.per_window(logits, batch) * batch["weights"]).sum() / counts["windows"].clamp(min=1)
        return losses | {"loss": losses["loss"] + detail_loss, self.name: detail_loss}

    @abstractmethod
    def per_window(self, logits: Tensor, batch: Batch) -> Tensor:
        """From logits of shape (batch, windows, outputs, side, side) to losses of shape (batch, windows)."""


def _in_crowd(centres: Tensor, classes: Tensor, batch: Batch) -> Tensor:
    """Whether each cell lies in a crowd of each class, where finding one is neither right nor wrong."""
    low, high = batch["crowd_boxes"][:, None].split(2, -1)
    inside = ((centres[:, None] > low) & (centres[:, None] < high)).all(-1)
    return inside.float() @ (batch["crowd_labels"][..., None] == classes).float() > 0
