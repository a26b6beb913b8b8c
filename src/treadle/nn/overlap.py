"""How far boxes overlap. Each is x1, y1, x2, y2."""

import torch
from torch import Tensor

TINY = 1e-9


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The IoU and the generalised IoU of boxes, pair by pair. torchvision's pairwise forms read from the device."""
    (low_a, high_a), (low_b, high_b) = first.split(2, -1), second.split(2, -1)
    shared = _area((torch.minimum(high_a, high_b) - torch.maximum(low_a, low_b)).clamp(min=0))
    union = (_area(high_a - low_a) + _area(high_b - low_b) - shared).clamp(min=TINY)
    hull = _area(torch.maximum(high_a, high_b) - torch.minimum(low_a, low_b)).clamp(min=TINY)
    return shared / union, shared / union - (hull - union) / hull


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
