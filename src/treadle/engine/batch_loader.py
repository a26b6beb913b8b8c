"""Getting each step's batch to the device, drawn ahead of time in worker processes."""

import errno
import math
import os
import pickle
import signal
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from treadle.engine import distributed
from treadle.engine.signals import STOP_SIGNALS, exit_with
from treadle.errors import UserError
from treadle.messages import log

Tensors = dict[str, Tensor]

# Handing over a block of shared memory takes longer than sending this much through a pipe.
FEWEST_SHARED_BYTES = 2**16
SHORT_OF_SHARED_MEMORY = (
    "Shared memory is full, so batches load more slowly. In Docker, give the container more with "
    "`docker run --shm-size=8g`."
)

Batch = dict[str, Tensor]
"""Tensors whose first dimension runs over samples, and whose shapes are the same at every step."""

Draw = Callable[[int, slice], Batch]
"""A pure function from a step and a part of its global batch to that part, on the host."""


def prefetch(draw: Callable[[int], Tensors], steps: range, workers: int, pin: bool) -> Generator[Tensors, None, None]:
    """Yield what `draw` gives for each of `steps`. Closing the generator ends the workers."""
    loader = DataLoader(
        _Steps(draw),
        sampler=steps,
        batch_size=None,
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=partial(_follow_trainer, os.getpid()),
        generator=torch.Generator(),
    )
    try:
        deliveries: Any = iter(loader)
    except OSError as error:
        if error.errno != errno.ENOSPC:  # Even the queues' locks need a little.
            raise
        log.warning(SHORT_OF_SHARED_MEMORY)
        yield from map(draw, steps)
        return
    warned = False
    try:
        for step, (batch, short) in zip(steps, deliveries, strict=True):
            if isinstance(batch, UserError):
                raise batch
            if short and not warned:
                log.warning(SHORT_OF_SHARED_MEMORY)
                warned = True
            yield draw(step) if batch is None else {name: torch.as_tensor(values) for name, values in batch.items()}
    finally:
        # A traceback may keep the iterator alive, and at exit Python would wait for workers deaf to SIGTERM.
        deliveries._shutdown_workers()
        for worker in deliveries._workers:
            worker.kill()


@dataclass(frozen=True)
class _Pickled:
    """Arrives as what `content` holds. A queue pickles on a thread of its own, and drops what fails there."""

    content: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.content,)


@dataclass
class _Steps(Dataset[object]):
    """Delivers a batch, an error or None for the trainer to draw it, and whether shared memory ran short.

    What has failed once is not tried again, because each failure leaves an empty file in shared memory.
    """

    draw: Callable[[int], Tensors]
    can_draw: bool = True
    can_share: bool = True

    def __getitem__(self, step: int) -> object:
        try:
            return self._delivery(self.draw(step)) if self.can_draw else (None, True)
        except UserError as error:
            return error, False  # Raised here, it would arrive with a traceback pasted into its message.
        except RuntimeError as error:
            if "</torch_" not in str(error):  # In a worker, torch collates straight into a shared file of that name.
                raise
            self.can_draw = False
            return None, True

    def _delivery(self, batch: Tensors) -> _Pickled:
        if self.can_share:
            with suppress(RuntimeError, OSError):
                return _Pickled(bytes(ForkingPickler.dumps((_pack(batch, FEWEST_SHARED_BYTES), False))))
        self.can_share = False
        return _Pickled(pickle.dumps((_pack(batch, math.inf), True)))


def _pack(batch: Tensors, shared_from: float) -> dict[str, Any]:
    """Prepare a batch for its way from a worker.

    Arrays go through the pipe, and tensors through shared memory. NumPy has no bf16.
    """
    return {
        name: tensor.detach().numpy() if tensor.nbytes < shared_from and tensor.dtype != torch.bfloat16 else tensor
        for name, tensor in batch.items()
    }


def _follow_trainer(trainer: int, _worker: int) -> None:
    """Make a worker ignore signals, and end with the trainer.

    Terminals and schedulers signal the whole group, and a dead worker would break the last step.
    """
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if os.getppid() == trainer:  # A forked worker shares the lock on the run folder.
        exit_with(trainer)


def slice_batch(drawn: Mapping[str, np.ndarray], part: slice) -> Batch:
    """Take a part of arrays that were drawn for the global batch, in types that every device has."""
    return {
        name: torch.from_numpy(values[part].astype(np.float32 if values.dtype.kind == "f" else np.int64, "C"))
        for name, values in drawn.items()
    }


@dataclass(frozen=True)
class BatchLoader:
    """This process's part of every batch, drawn in place or ahead of time by worker processes."""

    draw: Draw
    batch_size: int
    device: torch.device
    workers: int = 0

    def at(self, step: int) -> Batch:
        return self._to_device(self.draw(step, distributed.shard(self.batch_size)))

    def over(self, steps: range) -> Generator[Batch, None, None]:
        """Yield the batches of `steps`. Closing the generator ends its workers."""
        draw = partial(_part_of, self.draw, distributed.shard(self.batch_size))
        if not self.workers:
            yield from map(self._to_device, map(draw, steps))
            return
        with closing(prefetch(draw, steps, self.workers, pin=self.device.type == "cuda")) as batches:
            yield from map(self._to_device, batches)

    def _to_device(self, batch: Batch) -> Batch:
        if self.device.type != "cuda":
            return {name: tensor.to(self.device) for name, tensor in batch.items()}
        # Torch's pinned allocator does not reuse a block until the copy out of it has finished.
        return {name: tensor.pin_memory().to(self.device, non_blocking=True) for name, tensor in batch.items()}


def _part_of(draw: Draw, part: slice, step: int) -> Batch:
    return draw(step, part)
