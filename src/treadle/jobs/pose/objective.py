"""The loss of `pose`."""

import torch
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.jobkit.objects.objective import RegionLosses
from treadle.jobkit.objects.regions import MAP_SIDE

# In cells of a heat map.
SPREAD = 1.0


class KeypointLosses(RegionLosses):
    """How far each labelled point's heat map is from a Gaussian around it, as a Kullback-Leibler divergence.

    An object's `details` are rows of x, y and visibility: first as they are, and then as a mirror orders them.
    """

    name = "keypoint_loss"

    def prepare(self, batch: Batch) -> Batch:
        low, high = batch["views"][:, :, None].split(2, -1)
        is_mirrored = (high - low).prod(-1, keepdim=True) < 0
        plain, mirrored = batch["details"].unbind(2)
        places, visibility = torch.where(is_mirrored, mirrored, plain).split(2, -1)
        places = (places - low) / (high - low)
        first, last = batch["limits"][:, :, None].clamp(0, 1).split(2, -1)
        is_labelled = (visibility[..., 0] > 0) & ((places >= first) & (places <= last)).all(-1)
        return batch | {"points": places.clamp(0, 1), "labelled": is_labelled}

    def per_window(self, logits: Tensor, batch: Batch) -> Tensor:
        gaps = batch["points"].to(logits)[..., None] * MAP_SIDE - (torch.arange(MAP_SIDE, device=logits.device) + 0.5)
        across, down = (-gaps.square() / (2 * SPREAD**2)).log_softmax(-1).unbind(3)
        wanted = (down[..., None] + across[..., None, :]).flatten(3)
        divergences = (wanted.exp() * (wanted - logits.flatten(3).log_softmax(3))).sum(3)
        return (divergences * batch["labelled"]).mean(2)
