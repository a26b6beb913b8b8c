"""From gradients to new weights: fused optimisers, their schedules, and a step that clips and skips."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from treadle.engine.muon import Muon

POLY_POWER = 0.9

FIRST_LOSS_SCALE = 2.0**16
STEPS_BEFORE_SCALE_GROWS = 2000


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up, then a decay. `warmup` and `milestones` count steps; `final` is a share of the peak."""

    kind: Literal["cosine", "step", "poly", "constant"] = "cosine"
    warmup: int = 0
    milestones: tuple[int, ...] = ()
    decay_factor: float = 0.1
    final: float = 0.0

    def __call__(self, step: int, length: int) -> float:
        """Return the share of the peak rate that `step`, counted from 0, takes in a run of `length` steps."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        progress = (step - self.warmup) / (length - self.warmup)
        match self.kind:
            case "constant":
                return 1.0
            case "step":
                return max(self.final, self.decay_factor ** sum(step >= mark for mark in self.milestones))
            case "cosine":
                remaining = (1 + math.cos(math.pi * progress)) / 2
            case "poly":
                remaining = (1 - progress) ** POLY_POWER
        return self.final + (1 - self.final) * remaining


def parameter_groups(
    parameters: Iterable[nn.Parameter],
    lr: float,
    weight_decay: float,
    head: Iterable[nn.Parameter] = (),
    head_factor: float = 1,
    scales: Mapping[nn.Parameter, float] | None = None,
    undecayed: Set[nn.Parameter] = frozenset(),
    orthogonal: Set[nn.Parameter] = frozenset(),
) -> list[dict[str, object]]:
    """Group by rate and decay, the body's fastest first. Biases and normalisation scales are not decayed.

    The `orthogonal` ones get groups of their own, for Muon.

    A checkpoint holds the optimiser's state by position, so the same arguments must always give the same order.
    """
    in_head, scales = set(head), scales or {}
    groups: dict[tuple[bool, float, bool, bool], list[nn.Parameter]] = {}
    for parameter in parameters:
        if parameter.requires_grad:
            decays = parameter.ndim > 1 and parameter not in undecayed
            key = parameter in in_head, -scales.get(parameter, 1), decays, parameter in orthogonal
            groups.setdefault(key, []).append(parameter)
    return [
        {"params": members, "lr": lr * -scale * (head_factor if is_head else 1), "weight_decay": weight_decay * decays}
        | ({"orthogonal": True} if is_orthogonal else {})
        for (is_head, scale, decays, is_orthogonal), members in sorted(groups.items())
    ]


def fused_optimizer(
    kind: Literal["sgd", "nag", "adam", "adamw", "muon"],
    groups: list[dict[str, object]],
    momentum: float = 0.9,
    betas: tuple[float, float] = (0.9, 0.999),
) -> torch.optim.Optimizer:
    if kind == "muon":
        return Muon(groups, betas)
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


class OptimizerStep:
    """One optimiser step: scheduled, unscaled, clipped, and skipped when anything is not finite.

    With a fused optimiser on a CPU or CUDA all of that is decided on the device. Any other reads one flag back.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, schedule: Schedule, clip: float = 0, scale_loss: bool = False
    ) -> None:
        self.optimizer, self._schedule, self._clip, self._scale_loss = optimizer, schedule, clip, scale_loss
        self.parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
        self._peak_rates = [float(group["lr"]) for group in optimizer.param_groups]
        device = self.parameters[0].device
        self.stays_on_device = bool(optimizer.defaults.get("fused")) and device.type != "mps"
        self.rate = 0.0
        self.loss_scale = torch.tensor(FIRST_LOSS_SCALE if scale_loss else 1.0, device=device)
        self._steps_at_scale = torch.zeros((), dtype=torch.int64, device=device)
        if optimizer.defaults.get("fused"):
            self._prepare_fused(device)

    def _prepare_fused(self, device: torch.device) -> None:
        # Rehearsals and eager steps share the optimiser of the captured step, of which torch would warn once.
        vars(self.optimizer)["_warned_capturable_if_run_uncaptured"] = True
        for group in self.optimizer.param_groups:
            if device.type == "cuda":  # A captured graph would freeze a Python float.
                group["lr"] = torch.tensor(float(group["lr"]), device=device)
                group["capturable"] = True
            if group.get("momentum"):  # SGD would leave the buffer uninitialised after a skipped first step.
                for parameter in group["params"]:
                    self.optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))

    def set_rate(self, step: int, length: int) -> None:
        factor = self._schedule(step, length)
        self.rate = self._peak_rates[0] * factor
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(peak * factor)
            else:
                group["lr"] = peak * factor

    def apply(self, loss: Tensor) -> Tensor:
        """Spend the gradients of `loss * loss_scale`, and return whether the step was taken."""
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients) / self.loss_scale
        finite = norm.isfinite() & loss.isfinite()
        # Unscaling and clipping are one division, which a fused kernel does as it reads each gradient.
        divisor = self.loss_scale * (norm / self._clip).clamp(min=1).float() if self._clip else self.loss_scale
        divides = self._clip or self._scale_loss
        if self.stays_on_device:
            vars(self.optimizer).update(grad_scale=divisor if divides else None, found_inf=(~finite).float())
            with kernels_in_memory_order(self.optimizer) if loss.is_cpu else nullcontext():
                self.optimizer.step()
        elif finite:
            if divides:
                torch._foreach_div_(gradients, divisor)
            self.optimizer.step()
        self.optimizer.zero_grad()
        if self._scale_loss:
            self._adapt_scale(finite)
        return finite

    def _adapt_scale(self, finite: Tensor) -> None:
        self._steps_at_scale.add_(1).mul_(finite)
        grows = self._steps_at_scale == STEPS_BEFORE_SCALE_GROWS
        self.loss_scale.mul_(torch.where(finite, 1.0 + grows, 0.5))
        self._steps_at_scale.mul_(~grows)

    def scaler_tensors(self) -> list[Tensor]:
        """Return the tensors that even a skipped step changes."""
        return [self.loss_scale, self._steps_at_scale]

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict()["state"], "scaler": self.scaler_tensors()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The groups stay ours: rates come from the schedule, and kernel flags from this device.
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["optimizer"]})
        for tensor, saved in zip(self.scaler_tensors(), state["scaler"], strict=True):
            tensor.copy_(saved)
