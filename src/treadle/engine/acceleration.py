"""Spreading a step over processes, compiling it and capturing it. Each needs warm-up passes that leave no trace."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch.nn.parallel import DistributedDataParallel

from treadle.engine import distributed
from treadle.engine.batch_loader import Batch
from treadle.engine.capture import Step, capture
from treadle.engine.train_step import TrainStep
from treadle.messages import log

# DistributedDataParallel times its first ten passes, which a graph cannot hold.
PASSES_BEFORE_CAPTURE = 11


@contextmanager
def accelerated(step: TrainStep, example: Callable[[], Batch]) -> Iterator[Step]:
    """The fastest function with the effect of `step`. `example` draws a batch, and is called only if one is needed."""
    example = cache(example)
    capturable = step.execution.capture and step.objective.capturable and step.optimizer_step.stays_on_device
    try:
        if capturable and step.device.type == "cuda":
            yield _captured(step, example)
        else:
            _wrap(step, example)
            yield step
    finally:
        step.forward, step.parallel = step.model, None


def _captured(step: TrainStep, example: Callable[[], Batch]) -> Step:
    # Capture needs everything that it touches to have been set up on a side stream.
    stream, batch = torch.cuda.Stream(), example()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        _wrap(step, example)
        _rehearse(step, batch, PASSES_BEFORE_CAPTURE)
    torch.cuda.current_stream().wait_stream(stream)
    replay = capture(step, batch, stream)
    step.model.zero_grad()
    return replay


def _wrap(step: TrainStep, example: Callable[[], Batch]) -> None:
    distributed.broadcast(parameter.detach() for parameter in step.model.parameters())
    if distributed.world_size() > 1 and _reaches_every_parameter(step, example()):
        # The argument's new name is not in torch 2.11.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            step.forward = step.parallel = DistributedDataParallel(step.model, broadcast_buffers=False)
        # Buckets are regrouped after the first pass. Mid-run, that would reorder a resumed run's sums.
        _rehearse(step, example(), passes=1)
    if step.execution.compile:
        eager, step.forward = step.forward, torch.compile(step.forward, dynamic=False)
        try:
            _rehearse(step, example(), passes=1)
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning(f"torch.compile failed ({str(error).splitlines()[0]}), so the model runs as it is.")
            step.forward = eager


def _reaches_every_parameter(step: TrainStep, batch: Batch) -> bool:
    """DistributedDataParallel waits for all gradients. Where some never come, the rest are summed by hand."""
    buffers = step.buffers.snapshot()
    step.differentiate(batch, step.optimizer_step.parameters)
    reached = all(p.grad is not None for p in step.model.parameters() if p.requires_grad)
    step.buffers.restore(buffers)
    step.model.zero_grad()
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
        step.model.zero_grad()
