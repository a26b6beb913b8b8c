"""From one batch on the device to new weights: augment, forward, backward, step."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from treadle.engine import distributed
from treadle.engine.batch_loader import Batch
from treadle.engine.devices import Precision, autocast
from treadle.engine.frozen import trained_state, whole_state
from treadle.engine.objective import Forward, Objective
from treadle.engine.optimizers import OptimizerStep
from treadle.engine.syncnorm import SYNCHRONISED_BATCH_NORM
from treadle.engine.workarounds import Replacing, faster_convolutions, workarounds


class MetricAccumulator:
    """Means over the steps that were taken, and counts of those that were skipped."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._sums: dict[str, Tensor] = {}
        self.taken, self.skipped, self.skipped_in_a_row = (torch.tensor(0, device=device) for _ in range(3))

    def add(self, metrics: dict[str, Tensor], taken: Tensor) -> None:
        for name, value in metrics.items():
            if name not in self._sums:
                self._sums[name] = torch.zeros_like(value)
            self._sums[name].add_(torch.where(taken, value, 0))
        self.taken.add_(taken)
        self.skipped.add_(~taken)
        self.skipped_in_a_row.add_(1).mul_(~taken)

    def take_means(self) -> dict[str, float]:
        """Return the means since the previous call; nothing if every step was skipped."""
        taken = int(self.taken)
        means = {name: float(total) / taken for name, total in self._sums.items()} if taken else {}
        for tensor in [self.taken, *self._sums.values()]:
            tensor.zero_()  # In place: a captured graph keeps writing to these.
        return means

    def counters(self) -> list[Tensor]:
        """Return the tensors that even a skipped step changes."""
        return [self.skipped, self.skipped_in_a_row]

    def sums(self) -> list[Tensor]:
        return list(self._sums.values())

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self._sums, "taken": self.taken, "counters": self.counters()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums = {name: total.to(self._device) for name, total in state["sums"].items()}
        self.taken, self.skipped, self.skipped_in_a_row = (
            tensor.to(self._device) for tensor in [state["taken"], *state["counters"]]
        )


class BufferGuard:
    """Copies a model's saved buffers as one flat tensor per type, which takes a few kernels in all."""

    def __init__(self, model: nn.Module) -> None:
        saved = model.state_dict().keys()
        groups: dict[torch.dtype, list[Tensor]] = {}
        for name, buffer in model.named_buffers():
            if name in saved:
                groups.setdefault(buffer.dtype, []).append(buffer)
        self._groups = list(groups.values())

    def tensors(self) -> list[Tensor]:
        return [buffer for group in self._groups for buffer in group]

    def snapshot(self) -> list[Tensor]:
        return [torch.cat([buffer.flatten() for buffer in group]) for group in self._groups]

    def restore(self, snapshot: list[Tensor]) -> None:
        for group, flat in zip(self._groups, snapshot, strict=True):
            pieces = flat.split([buffer.numel() for buffer in group])
            torch._foreach_copy_(group, [piece.view_as(b) for piece, b in zip(pieces, group, strict=True)])

    def restore_unless(self, keep: Tensor, snapshot: list[Tensor]) -> None:
        self.restore([torch.where(keep, new, old) for new, old in zip(self.snapshot(), snapshot, strict=True)])


@dataclass(frozen=True)
class Execution:
    """How a step is computed. `name` prefixes its metrics."""

    seed: int = 0
    precision: Precision = "fp32"
    accumulate: int = 1
    compile: bool = False
    capture: bool = True
    sync_batchnorm: bool = False
    name: str = "train"


class TrainStep:
    """The part of training that a CUDA graph can hold. A step that is not finite changes nothing and is counted.

    `prepare` turns what was drawn into what the objective takes; by default the objective does that itself.
    """

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        optimizer_step: OptimizerStep,
        execution: Execution,
        prepare: Callable[[Batch], Batch] | None = None,
    ) -> None:
        self.model, self.objective, self.optimizer_step, self.execution = model, objective, optimizer_step, execution
        self.prepare = prepare or objective.prepare
        self.device = optimizer_step.loss_scale.device
        self.metrics, self.buffers = MetricAccumulator(self.device), BufferGuard(model)
        self.forward: Forward = model
        """The model as it is called, which may be wrapped or compiled."""
        self.parallel: DistributedDataParallel | None = None
        self._convolutions = {} if execution.compile else faster_convolutions(model)

    def schedule(self, step: int, length: int) -> None:
        """Set what follows the step's number, before the step runs."""
        self.optimizer_step.set_rate(step, length)

    def __call__(self, batch: Batch) -> None:
        buffers = self.buffers.snapshot()
        metrics = self.differentiate(batch, self.optimizer_step.parameters)
        taken = self.optimizer_step.apply(metrics["loss"])
        self.buffers.restore_unless(taken, buffers)
        self.metrics.add(metrics, taken)

    def differentiate(self, batch: Batch, parameters: list[Tensor]) -> dict[str, Tensor]:
        """Give `parameters` the gradients of the global batch's scaled loss, and return its metrics."""
        pieces = {name: tensor.tensor_split(self.execution.accumulate) for name, tensor in batch.items()}
        parts = [self.prepare(dict(zip(pieces, part, strict=True))) for part in zip(*pieces.values(), strict=True)]
        counts = distributed.all_reduce(_add_up([self.objective.counts(part) for part in parts]))
        shares = [self._backward(part, counts, parameters, last=part is parts[-1]) for part in parts]
        if self.parallel is None:
            distributed.all_reduce_gradients(parameters)
        return distributed.all_reduce(_add_up(shares))

    def _backward(
        self, part: Batch, counts: dict[str, Tensor], parameters: list[Tensor], last: bool
    ) -> dict[str, Tensor]:
        synchronised = self.execution.sync_batchnorm and distributed.world_size() > 1
        replacements = {**self._convolutions, **(SYNCHRONISED_BATCH_NORM if synchronised else {})}
        with nullcontext() if last or self.parallel is None else self.parallel.no_sync():
            with (
                autocast(self.device, self.execution.precision),
                workarounds(self.device),
                Replacing(replacements) if replacements else nullcontext(),
            ):
                metrics = self.objective(self.forward, part, counts)
            # DistributedDataParallel averages over processes, and shares must be added.
            scale = self.optimizer_step.loss_scale * (1 if self.parallel is None else distributed.world_size())
            (metrics["loss"] * scale).backward(inputs=parameters)
        return {name: value.detach().float() for name, value in metrics.items()}

    def zero_grad(self) -> None:
        self.model.zero_grad()
        self.optimizer_step.optimizer.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": trained_state(self.model),
            "descent": self.optimizer_step.state_dict(),
            "tally": self.metrics.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(whole_state(self.model, state["model"]))
        self.optimizer_step.load_state_dict(state["descent"])
        self.metrics.load_state_dict(state["tally"])


def _add_up(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: sum((part[name] for part in parts[1:]), first) for name, first in parts[0].items()}
