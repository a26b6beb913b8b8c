"""Turned boxes as tensors, in a form without jumps, and their exact overlap.

A box is seven numbers: its centre, the log of its mean side, its stretch and its heading. The stretch points at twice
the angle of the longer side, and is as long as the log of the sides' ratio. The heading points at four times the angle.
So neither changes when the sides change places, and a square, which has no stretch, still has a heading.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from treadle.nn.layers import TINY

NUMBERS = 7
STRETCH, HEADING = slice(3, 5), slice(5, 7)
# In pixels. An edge that moves less along x counts as upright.
UPRIGHT = 1e-2


class Frames(NamedTuple):
    """Each box's centre, the angle of its first side, and half its width and height."""

    x: Tensor
    y: Tensor
    angle: Tensor
    half_width: Tensor
    half_height: Tensor

    @classmethod
    def of(cls, boxes: Tensor) -> Self:
        x, y, log_side, stretch_x, stretch_y, heading_x, heading_y = boxes.unbind(-1)
        # A heading that is still short would turn wildly, so it learns from a loss of its own.
        angle = torch.atan2(heading_y, heading_x + TINY).detach() / 4
        along = (stretch_x * (2 * angle).cos() + stretch_y * (2 * angle).sin()) / 2
        return cls(x, y, angle, (log_side + along).exp() / 2, (log_side - along).exp() / 2)

    def corners(self) -> tuple[Tensor, Tensor]:
        """Return the xs and the ys of the corners in turn, clockwise on the screen, along a last axis."""
        along = torch.stack([-self.half_width, self.half_width, self.half_width, -self.half_width], -1)
        across = torch.stack([-self.half_height, -self.half_height, self.half_height, self.half_height], -1)
        cos, sin = self.angle.cos()[..., None], self.angle.sin()[..., None]
        return self.x[..., None] + along * cos - across * sin, self.y[..., None] + along * sin + across * cos

    def area(self) -> Tensor:
        return 4 * self.half_width * self.half_height


def from_corners(corners: Tensor) -> Tensor:
    """Describe rectangles of shape (..., 4, 2)."""
    first, second = corners[..., 1, :] - corners[..., 0, :], corners[..., 2, :] - corners[..., 1, :]
    log_width, log_height = (side.norm(dim=-1).clamp(min=0.1).log() for side in (first, second))
    angle, ratio = torch.atan2(first[..., 1], first[..., 0]), log_width - log_height
    turning = [ratio * (2 * angle).cos(), ratio * (2 * angle).sin(), (4 * angle).cos(), (4 * angle).sin()]
    return torch.cat([corners.mean(-2), torch.stack([(log_width + log_height) / 2, *turning], -1)], -1)


def overlaps(first: Frames, second: Frames) -> Tensor:
    """Compute the IoU of turned boxes, pair by pair.

    Seen from the second, which is then upright, the shared area is the first's outline pressed into it. That area is
    the integral of x along y, edge by edge. It needs no sorting of points, so it has a gradient and a form in ONNX.
    """
    cos, sin, x, y = second.angle.cos(), second.angle.sin(), first.x - second.x, first.y - second.y
    xs, ys = first._replace(x=x * cos + y * sin, y=y * cos - x * sin, angle=first.angle - second.angle).corners()
    right, bottom = second.half_width[..., None], second.half_height[..., None]
    next_xs, next_ys = (torch.cat([values[..., 1:], values[..., :1]], -1) for values in (xs, ys))
    first_y, last_y = (values.minimum(bottom).maximum(-bottom) for values in (ys, next_ys))
    rise = torch.where((next_ys - ys).abs() < TINY, TINY, next_ys - ys)
    first_x, last_x = (xs + (next_xs - xs) * ((end - ys) / rise).clamp(0, 1) for end in (first_y, last_y))
    shared = (_mean_within(first_x, last_x, right) * (last_y - first_y)).sum(-1).clamp(min=0)
    return shared / (first.area() + second.area() - shared).clamp(min=TINY)


def _mean_within(first: Tensor, last: Tensor, limit: Tensor) -> Tensor:
    """Compute the mean of x, held within the limit either side of 0, as it goes from `first` to `last`."""
    low, high = (end.minimum(limit).maximum(-limit) for end in (first, last))
    is_upright = (last - first).abs() < UPRIGHT
    beyond = high * (last - high) + low * (low - first)
    integral = (high - low) * (high + low) / 2 + beyond
    return torch.where(is_upright, (low + high) / 2, integral / torch.where(is_upright, 1, last - first))
