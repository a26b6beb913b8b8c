"""The network of `pose`."""

import torch
from torch import Tensor

from treadle.jobkit.objects.regions import MAP_SIDE, RegionDetector
from treadle.jobs.pose.spec import PoseSpec

# A point is the mean of the cells this near to its heat map's peak, so that a second peak does not pull it away.
REACH = 2


class PoseEstimator(RegionDetector):
    class_weights = (*RegionDetector.class_weights, "regions.draw.")

    def __init__(self, spec: PoseSpec, pretrained: bool) -> None:
        super().__init__(spec, pretrained, outputs=len(spec.skeleton.names))

    def read(self, logits: Tensor, windows: Tensor) -> Tensor:
        """Rows of x, y and a score, which is the chance that the point is about there."""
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
