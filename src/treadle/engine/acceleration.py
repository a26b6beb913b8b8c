"""Spreading a step over processes, compiling it and capturing it. Each needs warm-up passes that leave no trace."""

import math
import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch.nn.parallel import DistributedDataParallel

from treadle.engine import distributed
from treadle.engine.batch_loader import Batch
from treadle.engine.capture import CaptureError, ReplayCheck, Step, capture
from treadle.engine.train_step import TrainStep
from treadle.errors import first_line
from treadle.messages import log

# DistributedDataParallel times its first ten passes, which a graph cannot hold.
PASSES_BEFORE_CAPTURE, PARALLEL_PASSES_BEFORE_CAPTURE = 2, 11
NOT_CAPTURED = "The step cannot be captured as a CUDA graph"


class AcceleratedStep:
    """The fastest function with the effect of `step`. `draw(n)` gives the batch n steps on, if one is needed."""

    def __init__(self, step: TrainStep, draw: Callable[[int], Batch]) -> None:
        self._step, self._example = step, cache(draw)
        self._stream: torch.cuda.Stream | None = None
        self._run: Step | None = step

    def start(self) -> None:
        step = self._step
        capturable = step.execution.capture and step.objective.capturable and step.optimizer_step.stays_on_device
        if not (capturable and step.device.type == "cuda" and distributed.can_be_captured()):
            self._wrap()
            return
        # Capture needs everything that it touches to have been set up on a side stream.
        self._stream, _ = torch.cuda.Stream(), (self._example(0), self._example(1))
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._wrap()
            _rehearse(
                step, self._example(0), PARALLEL_PASSES_BEFORE_CAPTURE if step.parallel else PASSES_BEFORE_CAPTURE
            )
            check = ReplayCheck(step, self._example(1))
        torch.cuda.current_stream().wait_stream(self._stream)
        self._run = self._captured(check)

    @property
    def replays(self) -> bool:
        return self._run not in (self._step, None)

    def __call__(self, batch: Batch) -> None:
        self._run = self._run or self._captured()
        self._run(batch)

    def release_memory(self) -> None:
        """Give up the captured graph, if memory is short.

        A graph's memory serves nothing else. Where less than that is left, it goes, and the next step captures.
        """
        if self.replays:
            device = self._step.device
            if distributed.all_reduce_max(torch.cuda.mem_get_info(device)[0] < torch.cuda.memory_reserved(device))[0]:
                torch.cuda.synchronize(device)
                self._run = None
                torch.cuda.empty_cache()

    def close(self) -> None:
        self._run = self._step
        self._unwrap()

    def _captured(self, check: ReplayCheck | None = None) -> Step:
        """Capture the step, if that works.

        Where any process cannot capture the step, or its replay is wrong, all run it eagerly.
        """
        assert self._stream
        try:
            replay, failure = capture(self._step, self._example(0), self._stream), ""
        except CaptureError as error:
            failure = str(error)
        self._step.zero_grad()
        if not (failure := _on_any_process(failure)) and check:
            failure = _on_any_process(check.mismatch(replay))
        if not failure:
            return replay
        log.warning(f"{NOT_CAPTURED} ({failure}), so it runs eagerly.")
        if self._step.parallel:  # It may still be waiting for the gradients of the pass that broke off.
            self._unwrap()
            self._wrap()
        return self._step

    def _wrap(self) -> None:
        step = self._step
        distributed.broadcast(parameter.detach() for parameter in step.model.parameters())
        if distributed.world_size() > 1 and _reaches_every_parameter(step, self._example(0)):
            # The argument's new name is not in torch 2.11.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                step.forward = step.parallel = DistributedDataParallel(step.model, broadcast_buffers=False)
            # Buckets are regrouped after the first pass. Mid-run, that would reorder a resumed run's sums.
            _rehearse(step, self._example(0), passes=1)
        if step.execution.compile:
            eager, step.forward = step.forward, torch.compile(step.forward, dynamic=False)
            try:
                _rehearse(step, self._example(0), passes=1)
            except torch._dynamo.exc.TorchDynamoException as error:
                log.warning(f"torch.compile failed ({first_line(error)}), so the model runs as it is.")
                step.forward = eager

    def _unwrap(self) -> None:
        step = self._step
        if step.parallel:  # Its hooks on the parameters would otherwise last until the garbage is collected.
            step.parallel._remove_autograd_hooks()
        step.forward, step.parallel = step.model, None


def _on_any_process(failure: str) -> str:
    return next(filter(None, distributed.all_gather(failure)), "")


def _reaches_every_parameter(step: TrainStep, batch: Batch) -> bool:
    """Say whether a backward pass gives every parameter a gradient.

    DistributedDataParallel waits for all gradients. Where some never come, the rest are summed by hand.
    """
    buffers = step.buffers.snapshot()
    step.differentiate(batch, step.optimizer_step.parameters)
    reached = all(p.grad is not None for p in step.model.parameters() if p.requires_grad)
    step.buffers.restore(buffers)
    step.zero_grad()
    return reached


def _rehearse(step: TrainStep, batch: Batch, passes: int) -> None:
    """Run whole steps that leave no trace: a NaN loss scale makes each of them a skipped one."""
    bookkeeping = [*step.optimizer_step.scaler_tensors(), *step.metrics.counters()]
    saved, buffers = [tensor.clone() for tensor in bookkeeping], step.buffers.snapshot()
    step.optimizer_step.loss_scale.fill_(math.nan)
    try:
        for _ in range(passes):
            step(batch)
    finally:
        torch._foreach_copy_(bookkeeping, saved)
        step.buffers.restore(buffers)
        step.zero_grad()
