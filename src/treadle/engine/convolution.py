"""A faster weight gradient for wide convolutions over tiny maps on a CPU, as at the end of a ResNet up to 128 px.

There oneDNN takes up to four times as long as one matrix product over the input's patches. On larger maps, gathering
the patches costs what the product saves. benchmarks/convolutions.py compares the two.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.engine.workarounds import Function, Sides, per_axis

LEAST_CHANNELS, MOST_POSITIONS = 256, 16


def faster_convolutions(model: nn.Module) -> Mapping[Function, Function]:
    """Replacements for `Replacing`. That slows every other call a little, so a model that cannot gain gets none."""
    layers = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    return {F.conv2d: _conv2d} if any(_may_gain(layer.weight, layer.groups) for layer in layers) else {}


def _may_gain(weight: Tensor, groups: int) -> bool:
    is_wide = groups == 1 and len(weight) >= LEAST_CHANNELS and weight.shape[2:] == (3, 3)
    return is_wide and weight.is_cpu and weight.requires_grad


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides | str = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Tensor:
    is_plain = input.ndim == 4 and not isinstance(padding, str) and per_axis(dilation, 2) == (1, 1)
    is_tiny = math.prod(input.shape[2:]) <= MOST_POSITIONS * math.prod(per_axis(stride, 2))
    if not (is_plain and is_tiny and _may_gain(weight, groups)):
        return F.conv2d(input, weight, bias, stride, padding, dilation, groups)
    if torch.is_autocast_enabled("cpu"):
        input, weight = (tensor.to(torch.get_autocast_dtype("cpu")) for tensor in (input, weight))
    return PatchGradientConv2d.apply(input, weight, bias, per_axis(stride, 2), per_axis(padding, 2))


class PatchGradientConv2d(torch.autograd.Function):
    """Torch's own convolution, but for the gradient of its weights."""

    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, int], padding: tuple[int, int]
    ) -> Tensor:
        ctx.save_for_backward(input, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv2d(input, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), (rows, columns) = ctx.saved_tensors, ctx.padding
        wanted = ctx.needs_input_grad[0], False, False
        of_input, _, _ = torch.ops.aten.convolution_backward(
            gradient, input, weight, None, ctx.stride, ctx.padding, (1, 1), False, (0, 0), 1, wanted
        )
        # Channels stay last throughout, so the product comes out in the layout of the weights.
        patches = F.pad(input.movedim(1, -1), (0, 0, columns, columns, rows, rows))
        patches = patches.unfold(1, weight.shape[2], ctx.stride[0]).unfold(2, weight.shape[3], ctx.stride[1])
        of_weight = torch.tensordot(gradient.movedim(1, -1), patches.movedim(3, -1), ([0, 1, 2], [0, 1, 2]))
        of_bias = gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        return of_input, of_weight.movedim(-1, 1), of_bias, None, None
