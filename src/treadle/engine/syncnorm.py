"""BatchNorm over the batches of all processes, on any device."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from treadle.engine import distributed
from treadle.engine.devices import at_least_fp32


class _Gather(torch.autograd.Function):
    """Stack one tensor from each process. Each gets back the sum of all processes' gradients for its own."""

    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        stacked = local.new_zeros(distributed.world_size(), *local.shape)
        stacked[distributed.rank()] = local
        dist.all_reduce(stacked)
        return stacked

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total[distributed.rank()]


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return F.batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    values = at_least_fp32(input)
    own_variance, own_mean = torch.var_mean(values, [0, *range(2, input.ndim)], correction=0)
    own_count = torch.full_like(own_mean, input.numel() // input.shape[1])
    counts, means, variances = _Gather.apply(torch.stack([own_count, own_mean, own_variance])).unbind(1)
    count = counts.sum(0)
    mean = (counts * means).sum(0) / count
    # Merging variances about their own means avoids the cancellation in E[x²] - E[x]².
    variance = (counts * (variances + (means - mean) ** 2)).sum(0) / count
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * count / (count - 1), momentum)
    per_channel = (-1, *[1] * (input.ndim - 2))
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    output = (values - mean.view(per_channel)) * scale.view(per_channel)
    return (output if bias is None else output + bias.view(per_channel)).to(input.dtype)


SYNCHRONISED_BATCH_NORM: dict[Callable[..., Any], Callable[..., Any]] = {F.batch_norm: _batch_norm}
"""It replaces the function, not the modules, so subclasses with built-in activations need no conversion."""
