"""What an edge can do. Each keeps the number of channels, and at stride 2 halves the sides, rounding up."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.nn.cells.spaces import SKIP


def relu_conv_norm(inputs: int, outputs: int, kernel: int, stride: int, affine: bool) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(nn.ReLU(), convolution, nn.BatchNorm2d(outputs, affine=affine))


class Halve(nn.Module):
    """A skip connection at stride 2: two pointwise convolutions, one pixel apart, so that more pixels are seen."""

    def __init__(self, inputs: int, outputs: int, affine: bool) -> None:
        super().__init__()
        self.even = nn.Conv2d(inputs, outputs // 2, 1, bias=False)
        self.odd = nn.Conv2d(inputs, outputs - outputs // 2, 1, bias=False)
        self.norm = nn.BatchNorm2d(outputs, affine=affine)

    def forward(self, x: Tensor) -> Tensor:
        x = x.relu()
        halves = self.even(x[:, :, ::2, ::2]), self.odd(F.pad(x, (0, 1, 0, 1))[:, :, 1::2, 1::2])
        return self.norm(torch.cat(halves, 1))


def _skip(channels: int, stride: int, affine: bool) -> nn.Module:
    return nn.Identity() if stride == 1 else Halve(channels, channels, affine)


def _pool(pool: Callable[..., nn.Module], channels: int, stride: int, affine: bool) -> nn.Module:
    # In a supernet, which has no affine norms, a pool is normalised so that it does not outweigh its rivals.
    return pool(3, stride, 1) if affine else nn.Sequential(pool(3, stride, 1), nn.BatchNorm2d(channels, affine=False))


def _depthwise(kernel: int, dilation: int, channels: int, stride: int, affine: bool) -> nn.Module:
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(channels, channels, kernel, stride, dilation * (kernel // 2), dilation, groups=channels, bias=False),
        nn.Conv2d(channels, channels, 1, bias=False),
        nn.BatchNorm2d(channels, affine=affine),
    )


def _separable(kernel: int, channels: int, stride: int, affine: bool) -> nn.Module:
    return nn.Sequential(_depthwise(kernel, 1, channels, stride, affine), _depthwise(kernel, 1, channels, 1, affine))


def _plain(kernel: int, channels: int, stride: int, affine: bool) -> nn.Module:
    return relu_conv_norm(channels, channels, kernel, stride, affine)


OPERATIONS: dict[str, Callable[[int, int, bool], nn.Module]] = {
    SKIP: _skip,
    "max_pool_3x3": partial(_pool, nn.MaxPool2d),
    "avg_pool_3x3": partial(_pool, partial(nn.AvgPool2d, count_include_pad=False)),
    "sep_conv_3x3": partial(_separable, 3),
    "sep_conv_5x5": partial(_separable, 5),
    "sep_conv_7x7": partial(_separable, 7),
    "dil_conv_3x3": partial(_depthwise, 3, 2),
    "dil_conv_5x5": partial(_depthwise, 5, 2),
    "nor_conv_1x1": partial(_plain, 1),
    "nor_conv_3x3": partial(_plain, 3),
}
"""By name, a function of channels, stride and whether norms are affine. `none` has no module."""
