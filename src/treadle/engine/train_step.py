"""From one batch on the device to new weights: augment, forward, backward, step."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from treadle.engine import distributed
from treadle.engine.accumulator import MetricAccumulator
from treadle.engine.batch_loader import Batch
from treadle.engine.buffers import BufferGuard
from treadle.engine.convolution import faster_convolutions
from treadle.engine.devices import Precision, autocast
from treadle.engine.frozen import trained_state, whole_state
from treadle.engine.objective import Forward, Objective
from treadle.engine.optimizer_step import OptimizerStep
from treadle.engine.syncnorm import SYNCHRONISED_BATCH_NORM
from treadle.engine.workarounds import Replacing, workarounds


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
        counts = distributed.all_reduce(_added([self.objective.counts(part) for part in parts]))
        shares = [self._backward(part, counts, parameters, last=part is parts[-1]) for part in parts]
        if self.parallel is None:
            distributed.all_reduce_gradients(parameters)
        return distributed.all_reduce(_added(shares))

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


def _added(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: sum((part[name] for part in parts[1:]), first) for name, first in parts[0].items()}
