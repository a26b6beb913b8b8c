"""Fused optimisers over a model's parameters."""

from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from typing import Literal

import torch
from torch import nn


def parameter_groups(
    parameters: Iterable[nn.Parameter],
    lr: float,
    weight_decay: float,
    head: Iterable[nn.Parameter] = (),
    head_factor: float = 1,
    scales: Mapping[nn.Parameter, float] | None = None,
    undecayed: Set[nn.Parameter] = frozenset(),
) -> list[dict[str, object]]:
    """Group by rate and decay, the body's fastest first. Biases and normalisation scales are not decayed.

    A checkpoint holds the optimiser's state by position, so the same arguments must always give the same order.
    """
    in_head, scales = set(head), scales or {}
    groups: dict[tuple[bool, float, bool], list[nn.Parameter]] = {}
    for parameter in parameters:
        if parameter.requires_grad:
            decays = parameter.ndim > 1 and parameter not in undecayed
            groups.setdefault((parameter in in_head, -scales.get(parameter, 1), decays), []).append(parameter)
    return [
        {"params": members, "lr": lr * -scale * (head_factor if is_head else 1), "weight_decay": weight_decay * decays}
        for (is_head, scale, decays), members in sorted(groups.items())
    ]


def fused_optimizer(
    kind: Literal["sgd", "nag", "adam", "adamw"],
    groups: list[dict[str, object]],
    momentum: float = 0.9,
    betas: tuple[float, float] = (0.9, 0.999),
) -> torch.optim.Optimizer:
    if kind in ("sgd", "nag"):
        return torch.optim.SGD(groups, momentum=momentum, nesterov=kind == "nag" and momentum > 0, fused=True)
    return torch.optim.Adam(groups, betas=betas, decoupled_weight_decay=kind == "adamw", fused=True)


@contextmanager
def kernels_in_memory_order(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Show a fused optimiser its channels-last kernels, with their gradients and state, as contiguous tensors.

    On a CPU it would otherwise copy each of them and back again, which takes longer than the update itself. It treats
    every value alike, so the order of the axes means nothing to it.
    """
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    kernels = [
        weight for weight in weights if weight.grad is not None and weight.ndim > 3 and not weight.is_contiguous()
    ]

    def move_channels(source: int, destination: int) -> None:
        for kernel in kernels:
            for tensor in (kernel, kernel.grad, *optimizer.state[kernel].values()):
                if tensor.ndim == kernel.ndim:
                    tensor.data = tensor.data.movedim(source, destination)

    move_channels(1, -1)
    try:
        yield
    finally:
        move_channels(-1, 1)
