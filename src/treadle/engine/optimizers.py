"""Fused optimisers over a model's parameters."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import nn


def parameter_groups(
    parameters: Iterable[nn.Parameter],
    lr: float,
    weight_decay: float,
    head: Iterable[nn.Parameter] = (),
    head_factor: float = 1,
) -> list[dict[str, object]]:
    """Group by rate and decay, the body first. Biases and normalisation scales are not decayed."""
    in_head = set(head)
    groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for parameter in parameters:
        if parameter.requires_grad:
            groups.setdefault((parameter in in_head, parameter.ndim > 1), []).append(parameter)
    return [
        {"params": members, "lr": lr * head_factor if is_head else lr, "weight_decay": weight_decay * decays}
        for (is_head, decays), members in sorted(groups.items())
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
