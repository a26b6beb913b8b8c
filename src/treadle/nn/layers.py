"""Layers and measures that several heads use."""

import torch
from torch import Tensor, nn

from treadle.engine.workarounds import adaptive_avg_pool

TINY = 1e-9


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    """For bins that may not divide the map, which MPS's own kernel refuses even in inference."""

    def forward(self, input: Tensor) -> Tensor:
        return adaptive_avg_pool(input, self.output_size, 2) if input.device.type == "mps" else super().forward(input)


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the IoU and the generalised IoU of boxes, pair by pair.

    torchvision's pairwise forms read from the device.
    """
    (low_a, high_a), (low_b, high_b) = first.split(2, -1), second.split(2, -1)
    shared = _area((torch.minimum(high_a, high_b) - torch.maximum(low_a, low_b)).clamp(min=0))
    union = (_area(high_a - low_a) + _area(high_b - low_b) - shared).clamp(min=TINY)
    hull = _area(torch.maximum(high_a, high_b) - torch.minimum(low_a, low_b)).clamp(min=TINY)
    return shared / union, shared / union - (hull - union) / hull


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


def blank_head(inputs: int, outputs: int) -> nn.Linear:
    """Make a linear head. All zeros, because a random head would send noise back into pretrained features."""
    head = nn.Linear(inputs, outputs)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head
