"""Anchor targets, and their losses."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.engine.objective import Forward, Objective
from treadle.jobs.track.model import shifts_to
from treadle.nn.overlap import overlaps

POSITIVE_OVERLAP, NEGATIVE_OVERLAP = 0.6, 0.3
MOST_POSITIVES, MOST_NEGATIVES = 16, 48


@dataclass(frozen=True)
class ProposalLosses(Objective):
    """Cross-entropy, in which positive and negative anchors weigh the same, and L1 on the positives' boxes."""

    anchors: Tensor
    box_weight: float

    def prepare(self, batch: Batch) -> Batch:
        positive, negative = anchor_targets(self.anchors, batch["boxes"], batch["present"].bool(), batch["lots"])
        return batch | {"positive": positive, "negative": negative}

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        positive = batch["positive"]
        return {"positive": positive.sum(), "negative": batch["negative"].sum(), "targets": positive.any(1).sum()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        counts = {name: count.clamp(min=1) for name, count in counts.items()}
        logits, shifts = model(batch["templates"], batch["shapes"], batch["searches"])
        positive, negative = batch["positive"], batch["negative"]
        missed, false = (F.softplus(-logits) * positive).sum(), (F.softplus(logits) * negative).sum()
        score_loss = (missed / counts["positive"] + false / counts["negative"]) / 2
        errors = (shifts - shifts_to(batch["boxes"], self.anchors)).abs().sum(2) * positive
        box_loss = (errors.sum(1) / positive.sum(1).clamp(min=1)).sum() / counts["targets"]
        return {"loss": score_loss + self.box_weight * box_loss, "score_loss": score_loss, "box_loss": box_loss}


def anchor_targets(anchors: Tensor, boxes: Tensor, present: Tensor, lots: Tensor) -> tuple[Tensor, Tensor]:
    """Which anchors count as positive and as negative. Where there are too many, those with the highest `lots` do.

    The best anchor is positive whatever its overlap, or a target longer than all of them would never be learnt.
    """
    iou = overlaps(corners(anchors), corners(boxes)[:, None])[0] * present[:, None]
    positive = ((iou > POSITIVE_OVERLAP) | (iou == iou.amax(1, keepdim=True))) & present[:, None]
    return _drawn(positive, lots, MOST_POSITIVES), _drawn((iou < NEGATIVE_OVERLAP) & ~positive, lots, MOST_NEGATIVES)


def corners(boxes: Tensor) -> Tensor:
    centres, sides = boxes.split(2, -1)
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)


def _drawn(eligible: Tensor, lots: Tensor, most: int) -> Tensor:
    return torch.zeros_like(eligible).scatter(1, (lots + 2 * eligible).topk(most).indices, True) & eligible
