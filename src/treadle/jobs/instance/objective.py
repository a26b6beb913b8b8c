"""The loss of `instance`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.jobkit.objects.objective import RegionLosses
from treadle.jobkit.objects.regions import MAP_SIDE, crops
from treadle.jobs.instance import bitmaps


class MaskLosses(RegionLosses):
    """Cross-entropy and Dice on each window's mask."""

    name = "mask_loss"

    def prepare(self, batch: Batch) -> Batch:
        whole = bitmaps.unpacked(batch["details"]).flatten(0, 1)[:, None]
        masks = crops(whole, batch["views"].flatten(0, 1)[:, None] * bitmaps.SIDE, MAP_SIDE)[:, 0]
        # The rest of an object that a crop or a mosaic's seam cuts off is not there to be seen.
        limits = batch["limits"].flatten(0, 1)[..., None]
        centres = (torch.arange(MAP_SIDE, device=limits.device) + 0.5) / MAP_SIDE
        columns, rows = ((centres > limits[:, :2]) & (centres < limits[:, 2:])).unbind(1)
        return batch | {"masks": (masks * (rows[:, :, None] & columns[:, None])).unflatten(0, batch["weights"].shape)}

    def per_window(self, logits: Tensor, batch: Batch) -> Tensor:
        logits, masks = logits.flatten(2), batch["masks"].flatten(2).to(logits)
        chances = logits.sigmoid()
        dice = (2 * (chances * masks).sum(2) + 1) / (chances.square().sum(2) + masks.square().sum(2) + 1)
        return F.binary_cross_entropy_with_logits(logits, masks, reduction="none").mean(2) + 1 - dice
