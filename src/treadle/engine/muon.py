"""Muon (Jordan and others, 2024) for the kernels of new layers, and AdamW for all other weights.

Muon makes each kernel's momentum about orthogonal, so that a step moves it as far in its rare directions as in its
common ones. New layers then learn in far fewer steps. Like the fused AdamW, it reads nothing back from the device.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
# A step's length as a share of its kernel's, for a rate of 1. It lets one rate serve Muon and AdamW alike.
STEP_PER_RATE = 4
ITERATIONS, COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
COLOUR_CHANNELS = 3


def hidden_kernels(modules: Iterable[nn.Module]) -> set[Any]:
    """List the kernels that have no bias, because a normalisation follows. So their length means nothing."""
    layers = (module for module in modules if isinstance(module, nn.Conv2d) and module.bias is None)
    return {layer.weight for layer in layers if layer.weight.shape[1] > COLOUR_CHANNELS}


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of a batch of matrices near 1, by Newton and Schulz's iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = COEFFICIENTS
    matrices = matrices / (_lengths(matrices) + 1e-7)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Muon(torch.optim.Adam):
    """Takes Muon's step in the groups that are marked `orthogonal`, and keeps those kernels at their first length."""

    def __init__(self, groups: list[dict[str, Any]], betas: tuple[float, float]) -> None:
        super().__init__(groups, betas=betas, decoupled_weight_decay=True, fused=True)
        for group in self._orthogonal_groups():
            for kernel in group["params"]:  # Under Adam's names, which it expects of any state that it loads.
                self.state[kernel] = {"step": kernel.new_zeros(()), "exp_avg": torch.zeros_like(kernel)}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self._orthogonal_groups():
            alike = defaultdict(list)
            for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
                alike[kernel.shape].append(kernel)
            for kernels in alike.values():
                self._step_together(kernels, group["lr"] * STEP_PER_RATE)
        groups, self.param_groups = self.param_groups, [g for g in self.param_groups if not g.get("orthogonal")]
        try:
            super().step()
        finally:
            self.param_groups = groups

    def _orthogonal_groups(self) -> list[dict[str, Any]]:
        return [group for group in self.param_groups if group.get("orthogonal")]

    def _step_together(self, kernels: list[Any], share: float | Tensor) -> None:
        buffers = [self.state[kernel]["exp_avg"] for kernel in kernels]
        weights, before, gradients = map(_as_matrices, (kernels, buffers, [kernel.grad for kernel in kernels]))
        if (divisor := getattr(self, "grad_scale", None)) is not None:
            gradients = gradients / divisor
        momenta = MOMENTUM * before + gradients
        directions, lengths = orthogonalise(gradients + MOMENTUM * momenta), _lengths(weights)
        moved = weights - directions * (share * lengths / _lengths(directions).clamp(min=1e-6))
        moved = moved * (lengths / _lengths(moved).clamp(min=1e-12))
        if (skipped := getattr(self, "found_inf", None)) is not None:
            moved, momenta = torch.where(skipped > 0, weights, moved), torch.where(skipped > 0, before, momenta)
        for tensors, values in ((kernels, moved), (buffers, momenta)):
            torch._foreach_copy_(tensors, list(values.reshape(-1, *kernels[0].shape)))


def _as_matrices(kernels: list[Tensor]) -> Tensor:
    return torch.stack([kernel.flatten(1) for kernel in kernels])


def _lengths(matrices: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
