"""DARTS's second-order update of the architecture."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from treadle.engine.batch_loader import Batch, Draw
from treadle.engine.gradient import GradientUpdate
from treadle.engine.optimizer_step import OptimizerStep
from treadle.engine.train_step import TrainStep

RADIUS = 0.01


@dataclass(frozen=True)
class BothStreams:
    """A step's batches for the weights and for the architecture, as one."""

    weights: Draw
    choice: Draw

    def __call__(self, step: int, part: slice) -> Batch:
        return {
            f"{stream}/{k}": v for stream in ("weights", "choice") for k, v in getattr(self, stream)(step, part).items()
        }


class SecondOrder(GradientUpdate):
    """The update that runs a `SecondOrderStep`."""

    state_key = "SecondOrder"


class SecondOrderStep(TrainStep):
    """Descends on the choosing data's loss at the weights that one more step of `inner` would give.

    With w' = w - rate * (that step), the gradient is that at w', less rate times a Hessian-vector product, which a
    central difference of the training loss estimates.
    """

    def __init__(self, first_order: TrainStep, inner: OptimizerStep, radius: float = RADIUS) -> None:
        super().__init__(
            first_order.model,
            first_order.objective,
            first_order.optimizer_step,
            first_order.execution,
            first_order.prepare,
        )
        self._inner, self._radius = inner, radius

    def schedule(self, step: int, length: int) -> None:
        self._inner.set_rate(step, length)
        super().schedule(step, length)

    def differentiate(self, batch: Batch, parameters: list[Tensor]) -> dict[str, Tensor]:
        training, choosing = (
            {name.removeprefix(prefix): tensor for name, tensor in batch.items() if name.startswith(prefix)}
            for prefix in ("weights/", "choice/")
        )
        weights, differentiate = self._inner.parameters, super().differentiate
        values = [weight.detach() for weight in weights]
        before, buffers = torch._foreach_mul(values, 1), self.buffers.snapshot()
        rate = self._inner.optimizer.param_groups[0]["lr"]  # On a GPU it is a tensor, which a captured step follows.
        with _without_tf32():
            differentiate(training, weights)
            _virtual_step(self._inner.optimizer, dict(zip(weights, _taken(weights), strict=True)))
            metrics = differentiate(choosing, weights + parameters)
            direction, gradients = _taken(weights), _taken(parameters)
            step = self._radius / torch.nn.utils.get_total_norm(direction)
            for sign in (1, -1):
                torch._foreach_copy_(values, before)
                torch._foreach_add_(values, torch._foreach_mul(direction, sign * step))
                differentiate(training, parameters)
                for total, side in zip(gradients, _taken(parameters), strict=True):
                    total -= sign * rate * side / (2 * step)
        # By copy, because adding the steps back would leave rounding errors in the weights.
        torch._foreach_copy_(values, before)
        self.buffers.restore(buffers)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        return metrics


def _virtual_step(sgd: torch.optim.Optimizer, gradients: dict[Tensor, Tensor]) -> None:
    """Move the parameters as `sgd` would on these gradients, and leave its state alone."""
    for group in sgd.param_groups:
        values = [parameter.detach() for parameter in group["params"]]
        steps = torch._foreach_add([gradients[p] for p in group["params"]], values, alpha=group["weight_decay"])
        if group["momentum"]:
            velocities = [sgd.state[parameter]["momentum_buffer"] for parameter in group["params"]]
            torch._foreach_add_(steps, velocities, alpha=group["momentum"])
        torch._foreach_mul_(steps, group["lr"])
        torch._foreach_sub_(values, steps)


def _taken(parameters: list[Tensor]) -> list[Tensor]:
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    for parameter in parameters:
        parameter.grad = None
    return gradients


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Its ten bits of mantissa would drown the finite difference."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before
