"""Replacements for the torch kernels that are wrong, missing, slow or not reproducible on some device.

They replace functions and not modules, so they serve timm's backbones and a user's own as well.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from treadle.engine.sampling import grid_sample, interpolate

Function = Callable[..., Any]
Sides = int | Sequence[int]

LEAST_CHANNELS, MOST_POSITIONS = 256, 16


class Replacing(TorchFunctionMode):
    """Inside this context, each of torch's functions that has a replacement calls that."""

    def __init__(self, replacements: Mapping[Function, Function]) -> None:
        super().__init__()
        self._replacements = replacements

    def __torch_function__(
        self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self._replacements.get(func, func)(*args, **kwargs or {})


def workarounds(device: torch.device) -> AbstractContextManager[object]:
    """Return the context for a forward pass on `device` whose gradient will be taken."""
    replacements: dict[Function, Function] = {}
    if device.type == "mps":
        # Their backward passes go wrong on channels-last: pytorch/pytorch issues 175189 and 175190.
        replacements |= {
            function: partial(_channels_first, function) for function in (F.batch_norm, F.avg_pool2d, F.max_pool2d)
        }
    if device.type == "cuda" and torch.__version__ < "2.14":
        # Its backward pass ignores the padding of channels-last maps: pytorch/pytorch issue 188344.
        replacements[F.avg_pool2d] = _avg_pool2d
    if device.type == "mps" or (device.type == "cuda" and torch.are_deterministic_algorithms_enabled()):
        replacements |= {
            F.adaptive_avg_pool2d: partial(adaptive_avg_pool, axes=2),
            F.adaptive_avg_pool3d: partial(adaptive_avg_pool, axes=3),
            F.avg_pool3d: _avg_pool3d,
            F.max_pool3d: _max_pool3d,
            F.interpolate: interpolate,
            F.grid_sample: grid_sample,
            F.cross_entropy: _cross_entropy,
        }
    return Replacing(replacements) if replacements else nullcontext()


def adaptive_avg_pool(input: Tensor, output_size: int | Sequence[int | None] | None, axes: int) -> Tensor:
    """Pool adaptively over the last `axes`, as a product with each one's bins.

    That is reproducible, and they need not divide it.
    """
    for axis, bins in enumerate(per_axis(output_size, axes), start=-axes):
        length = input.shape[axis]
        if bins == 1:
            input = input.mean(axis, keepdim=True)
        elif bins not in (None, length):
            cell, bin_ = torch.arange(length, device=input.device)[:, None], torch.arange(bins, device=input.device)
            member = ((cell + 1) * bins > bin_ * length) & (cell * bins < (bin_ + 1) * length)
            input = (input.movedim(axis, -1) @ (member / member.sum(0)).to(input.dtype)).movedim(-1, axis)
    return input.contiguous()


def _channels_first(function: Function, input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    return function(input.contiguous(), *arguments, **keywords)


def _cross_entropy(input: Tensor, target: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """Take each place of a map or a sequence for a sample, since only the kernel for those is reproducible."""
    if input.ndim < 3 or target.is_floating_point():
        return F.cross_entropy(input, target, *arguments, **keywords)
    losses = F.cross_entropy(input.movedim(1, -1).flatten(0, -2), target.flatten(), *arguments, **keywords)
    return losses.view_as(target) if losses.ndim else losses


def _avg_pool2d(
    input: Tensor, kernel_size: Sides, stride: Sides | None = None, padding: Sides = 0, *rest: Any, **keywords: Any
) -> Tensor:
    inputs = input.contiguous() if any(per_axis(padding, 2)) else input
    return F.avg_pool2d(inputs, kernel_size, stride or kernel_size, padding, *rest, **keywords)  # type: ignore[arg-type]


def _avg_pool3d(
    input: Tensor,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    summing = divisor_override and 1
    pool = partial(F.avg_pool2d, ceil_mode=ceil_mode, count_include_pad=count_include_pad, divisor_override=summing)
    return _space_then_time(pool, input, kernel_size, stride or kernel_size, padding) / (divisor_override or 1)


def _max_pool3d(
    input: Tensor,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    dilation: Sides = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    pool = partial(F.max_pool2d, ceil_mode=ceil_mode)
    return _space_then_time(pool, input, kernel_size, stride or kernel_size, padding, dilation)


def _space_then_time(pool: Function, clips: Tensor, *settings: Sides) -> Tensor:
    """Compute pooling in three dimensions as two passes in two.

    `settings` are the kernel, stride, padding and dilation.
    """
    triples = [per_axis(setting, 3) for setting in settings]
    frames = pool(clips.flatten(0, -4).contiguous(), *(triple[1:] for triple in triples))
    along_time = ((triple[0], neutral) for triple, neutral in zip(triples, (1, 1, 0, 1), strict=False))
    pooled = pool(frames.flatten(2)[:, None], *along_time)
    return pooled.reshape(*clips.shape[:-3], -1, *frames.shape[2:])


def per_axis(value: Any, axes: int) -> tuple[Any, ...]:
    """Repeat a setting that may be given once, for each of `axes`."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * (axes // len(values))


def faster_convolutions(model: nn.Module) -> Mapping[Function, Function]:
    """Make replacements for `Replacing`.

    That slows every other call a little, so a model that cannot gain gets none.
    """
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
    """Torch's own convolution, but for the gradient of its weights, which is one matrix product over the patches.

    For wide convolutions over tiny maps, oneDNN takes up to four times as long. On larger maps, gathering the patches
    costs what the product saves. benchmarks/convolutions.py compares the two.
    """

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
