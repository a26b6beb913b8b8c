"""Stand-ins for the torch kernels that are wrong, missing or not reproducible on some device.

They replace functions and not modules, so they serve timm's backbones and a user's own as well.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

Function = Callable[..., Any]
Sides = int | Sequence[int]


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
    """The context for a forward pass on `device` whose gradient will be taken."""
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
        }
    return Replacing(replacements) if replacements else nullcontext()


def adaptive_avg_pool(input: Tensor, output_size: int | Sequence[int | None] | None, axes: int) -> Tensor:
    """Over the last `axes`, as a product with each one's bins. That is reproducible, and they need not divide it."""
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
    """Pooling in three dimensions as two passes in two. `settings` are the kernel, stride, padding and dilation."""
    triples = [per_axis(setting, 3) for setting in settings]
    frames = pool(clips.flatten(0, -4).contiguous(), *(triple[1:] for triple in triples))
    along_time = ((triple[0], neutral) for triple, neutral in zip(triples, (1, 1, 0, 1), strict=False))
    pooled = pool(frames.flatten(2)[:, None], *along_time)
    return pooled.reshape(*clips.shape[:-3], -1, *frames.shape[2:])


def per_axis(value: Any, axes: int) -> tuple[Any, ...]:
    """A setting that may be given once, for each of `axes`."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * (axes // len(values))
