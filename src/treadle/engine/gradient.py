"""The update that most training needs: forward, backward, step."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from treadle.engine import distributed
from treadle.engine.accumulator import MetricAccumulator
from treadle.engine.batch_loader import Batch, BatchLoader
from treadle.engine.buffers import BufferGuard
from treadle.engine.capture import Step, capture
from treadle.engine.devices import Precision, autocast
from treadle.engine.optimizer_step import OptimizerStep
from treadle.engine.parts import Update
from treadle.engine.randomness import reseed
from treadle.engine.syncnorm import SynchronisedBatchNorm
from treadle.errors import UserError
from treadle.messages import log

# Above the 16 halvings that fp16's loss scale may need.
MOST_SKIPS_IN_A_ROW = 20
# DistributedDataParallel times its first ten passes, which a graph cannot hold.
PASSES_BEFORE_CAPTURE = 11

Forward = Callable[..., Any]


class Objective(ABC):
    """What to minimise, written as sums over samples divided by counts over the global batch.

    Adding the results over any split of a batch then gives the whole batch's, so the gradient does not depend
    on processes or accumulation. No method may read from the device unless `capturable` is false.
    """

    capturable = True

    def prepare(self, batch: Batch) -> Batch:
        """Turn what was drawn into inputs and targets, on the device and outside autocast."""
        return batch

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        """The denominators that this part of a batch contributes."""
        first = next(iter(batch.values()))
        return {"samples": torch.full((), len(first), device=first.device)}

    @abstractmethod
    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        """This part's share of `loss`, and of any other metrics to log."""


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


class GradientUpdate(Update):
    """Descends on an objective, one batch a step. A step that is not finite changes nothing and is counted."""

    state_key = "GradientUpdate"

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        loader: BatchLoader,
        optimizer_step: OptimizerStep,
        execution: Execution,
    ) -> None:
        if loader.batch_size < distributed.world_size() * execution.accumulate:
            raise UserError(
                f"--batch-size {loader.batch_size} cannot be split over --processes {distributed.world_size()} and "
                f"--accumulate {execution.accumulate}. Raise it, or lower those."
            )
        self.model, self.batch_size = model, loader.batch_size
        self.objective, self.loader, self.optimizer_step, self.execution = objective, loader, optimizer_step, execution
        self._metrics = MetricAccumulator(loader.device)
        self._buffers = BufferGuard(model)
        self._forward: Forward = model
        self._parallel: DistributedDataParallel | None = None
        self._step: Step = self._compute
        self._batches = loader.over(range(0))
        self._length = 0

    @property
    def skipped_steps(self) -> int:
        return int(self._metrics.skipped)

    def start(self, steps: range) -> None:
        self._length = steps.stop
        self.model.train()
        wanted = self.execution.capture and self.objective.capturable and self.optimizer_step.stays_on_device
        if wanted and self.loader.device.type == "cuda":
            # Capture needs everything that it touches to have been set up on a side stream.
            stream, example = torch.cuda.Stream(), self.loader.at(steps.start)
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self._wrap(steps.start)
                self._rehearse(example, PASSES_BEFORE_CAPTURE)
            torch.cuda.current_stream().wait_stream(stream)
            self._step = capture(self._compute, example, stream)
            self.model.zero_grad()
        else:
            self._wrap(steps.start)
        self._batches = self.loader.over(steps)

    def __call__(self, step: int) -> None:
        batch = next(self._batches)
        if not self.model.training:
            self.model.train()
        self.optimizer_step.set_rate(step, self._length)
        reseed(self.loader.device, self.execution.seed, f"{self.execution.name}/dropout/{distributed.rank()}", step)
        self._step(batch)

    def _compute(self, batch: Batch) -> None:
        buffers = self._buffers.snapshot()
        metrics = self.differentiate(batch, self.optimizer_step.parameters)
        taken = self.optimizer_step.apply(metrics["loss"])
        self._buffers.restore_unless(taken, buffers)
        self._metrics.add(metrics, taken)

    def differentiate(self, batch: Batch, parameters: list[Tensor]) -> dict[str, Tensor]:
        """Give `parameters` the gradients of the global batch's scaled loss, and return its metrics."""
        pieces = {name: tensor.tensor_split(self.execution.accumulate) for name, tensor in batch.items()}
        parts = [
            self.objective.prepare(dict(zip(pieces, part, strict=True))) for part in zip(*pieces.values(), strict=True)
        ]
        counts = distributed.all_reduce(_added([self.objective.counts(part) for part in parts]))
        shares = [self._backward(part, counts, parameters, last=part is parts[-1]) for part in parts]
        if self._parallel is None:
            distributed.all_reduce_gradients(parameters)
        return distributed.all_reduce(_added(shares))

    def _backward(
        self, part: Batch, counts: dict[str, Tensor], parameters: list[Tensor], last: bool
    ) -> dict[str, Tensor]:
        synchronised = self.execution.sync_batchnorm and distributed.world_size() > 1
        with nullcontext() if last or self._parallel is None else self._parallel.no_sync():
            with (
                autocast(self.loader.device, self.execution.precision),
                SynchronisedBatchNorm() if synchronised else nullcontext(),
            ):
                metrics = self.objective(self._forward, part, counts)
            # DistributedDataParallel averages over processes, and shares must be added.
            scale = self.optimizer_step.loss_scale * (1 if self._parallel is None else distributed.world_size())
            (metrics["loss"] * scale).backward(inputs=parameters)
        return {name: value.detach().float() for name, value in metrics.items()}

    def _wrap(self, first_step: int) -> None:
        distributed.broadcast(parameter.detach() for parameter in self.model.parameters())
        if distributed.world_size() > 1 and self._reaches_every_parameter(self.loader.at(first_step)):
            # The argument's new name is not in torch 2.11.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._forward = self._parallel = DistributedDataParallel(self.model, broadcast_buffers=False)
            # Buckets are regrouped after the first pass. Mid-run, that would reorder a resumed run's sums.
            self._rehearse(self.loader.at(first_step), passes=1)
        if self.execution.compile:
            eager, self._forward = self._forward, torch.compile(self._forward, dynamic=False)
            try:
                self._rehearse(self.loader.at(first_step), passes=1)
            except torch._dynamo.exc.TorchDynamoException as error:
                log.warning(f"torch.compile failed ({str(error).splitlines()[0]}), so the model runs as it is.")
                self._forward = eager

    def _reaches_every_parameter(self, batch: Batch) -> bool:
        """DistributedDataParallel waits for all gradients. Where some never come, the rest are summed by hand."""
        buffers = self._buffers.snapshot()
        self.differentiate(batch, self.optimizer_step.parameters)
        reached = all(p.grad is not None for p in self.model.parameters() if p.requires_grad)
        self._buffers.restore(buffers)
        self.model.zero_grad()
        return reached

    def _rehearse(self, batch: Batch, passes: int) -> None:
        """Run whole steps that leave no trace: a NaN loss scale makes each of them a skipped one."""
        bookkeeping = [*self.optimizer_step.scaler_tensors(), *self._metrics.counters()]
        saved, buffers = [tensor.clone() for tensor in bookkeeping], self._buffers.snapshot()
        self.optimizer_step.loss_scale.fill_(math.nan)
        try:
            for _ in range(passes):
                self._compute(batch)
        finally:
            torch._foreach_copy_(bookkeeping, saved)
            self._buffers.restore(buffers)
            self.model.zero_grad()

    def figures(self) -> dict[str, float]:
        means = self._metrics.take_means()
        metrics = {"lr": self.optimizer_step.rate} | {
            f"{self.execution.name}/{name}": mean for name, mean in means.items()
        }
        streak = int(self._metrics.skipped_in_a_row)
        scaled = self.execution.precision == "fp16"
        if streak >= (MOST_SKIPS_IN_A_ROW if scaled else min(MOST_SKIPS_IN_A_ROW, self._length // 2 + 1)):
            raise UserError(
                f"Training diverged: the loss or its gradient was non-finite {streak} steps in a row. Start again "
                "in a new --out with a lower --lr, a longer --warmup, --clip 1 or --precision fp32."
            )
        return metrics | ({"skipped_steps": self.skipped_steps} if self.skipped_steps else {})

    def close(self) -> None:
        self._batches.close()
        self._forward, self._parallel, self._step = self.model, None, self._compute

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "descent": self.optimizer_step.state_dict(),
            "tally": self._metrics.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer_step.load_state_dict(state["descent"])
        self._metrics.load_state_dict(state["tally"])


def _added(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: sum((part[name] for part in parts[1:]), first) for name, first in parts[0].items()}
