"""The network of `pose`, and its loss."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.jobkit.objects.objective import RegionLosses
from treadle.jobkit.objects.regions import MAP_SIDE, RegionDetector
from treadle.jobs.pose.predictor import PoseSpec

# In cells of a heat map.
SPREAD = 1.0

# A point is the mean of the cells this near to its heat map's peak, so that a second peak does not pull it away.
REACH = 2


class KeypointLosses(RegionLosses):
    """How far each labelled point's heat map is from a Gaussian around it, as a Kullback-Leibler divergence.

    An object's `details` are rows of x, y and visibility: first as they are, and then as a mirror orders them.
    """

    name = "keypoint_loss"

    def prepare(self, batch: Batch) -> Batch:
        low, high = batch["shares"][:, :, None].split(2, -1)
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


class PoseEstimator(RegionDetector):
    class_weights = (*RegionDetector.class_weights, "regions.draw.")

    def __init__(self, spec: PoseSpec, pretrained: bool) -> None:
        super().__init__(spec, pretrained, outputs=len(spec.skeleton.names))

    def row_meanings(self, name: str, rows: int, classes: Sequence[str]) -> list[Hashable]:
        return list(range(rows)) if name.startswith("regions.") else super().row_meanings(name, rows, classes)

    def read(self, logits: Tensor, windows: Tensor) -> Tensor:
        """Read rows of x, y and a score, which is the chance that the point is about there."""
        chances = logits.flatten(3).softmax(3).reshape(logits.shape)
        cells = torch.arange(MAP_SIDE, device=logits.device)
        # Blurred, a broad peak that holds most of the chance is higher than a narrow one that holds little.
        blur = (-((cells[:, None] - cells) / REACH).square() / 2).exp().to(logits)
        peaks = (blur @ chances @ blur).flatten(3).argmax(3, keepdim=True)
        near_column, near_row = ((cells - peak).abs() <= REACH for peak in (peaks % MAP_SIDE, peaks // MAP_SIDE))
        near = chances * near_row[..., None] * near_column[..., None, :]
        scores = near.sum((3, 4))[..., None]
        shares = (torch.stack([near.sum(3), near.sum(4)], 3) * (cells + 0.5)).sum(4) / (scores * MAP_SIDE)
        low, high = windows[:, :, None].split(2, -1)
        return torch.cat([low + shares * (high - low), scores.clamp(max=1)], -1)
