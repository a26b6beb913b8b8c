"""Getting each step's batch to the device."""

import os
import signal
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from treadle.engine import distributed
from treadle.engine.signals import STOP_SIGNALS, exit_with
from treadle.errors import UserError

Batch = dict[str, Tensor]
"""Tensors whose first dimension runs over samples, and whose shapes are the same at every step."""

Draw = Callable[[int, slice], Batch]
"""A pure function from a step and a part of its global batch to that part, on the host."""


def sliced(drawn: Mapping[str, np.ndarray], part: slice) -> Batch:
    """A part of arrays that were drawn for the global batch, in types that every device has."""
    return {
        name: torch.from_numpy(values[part].astype(np.float32 if values.dtype.kind == "f" else np.int64))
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
        """The batches of `steps`. Closing the generator ends its workers."""
        if not self.workers:
            yield from map(self.at, steps)
            return
        loader = DataLoader(
            _Steps(self.draw, distributed.shard(self.batch_size)),
            sampler=steps,
            batch_size=None,
            num_workers=self.workers,
            pin_memory=self.device.type == "cuda",
            worker_init_fn=partial(_follow_trainer, os.getpid()),
            generator=torch.Generator(),
        )
        batches: Any = iter(loader)
        try:
            yield from map(self._to_device, batches)
        finally:
            # A traceback may keep the iterator alive, and at exit Python would wait for workers deaf to SIGTERM.
            batches._shutdown_workers()

    def _to_device(self, batch: Batch | UserError) -> Batch:
        if isinstance(batch, UserError):
            raise batch
        if self.device.type != "cuda":
            return {name: tensor.to(self.device) for name, tensor in batch.items()}
        # Torch's pinned allocator does not reuse a block until the copy out of it has finished.
        return {name: tensor.pin_memory().to(self.device, non_blocking=True) for name, tensor in batch.items()}


@dataclass(frozen=True)
class _Steps(Dataset[Batch | UserError]):
    draw: Draw
    part: slice

    def __getitem__(self, step: int) -> Batch | UserError:
        try:
            return self.draw(step, self.part)
        except UserError as error:
            return error  # Raised here, it would arrive with a traceback pasted into its message.


def _follow_trainer(trainer: int, _worker: int) -> None:
    """Terminals and schedulers signal the whole group, and a dead worker would break the last step."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if os.getppid() == trainer:  # A forked worker shares the lock on the run folder.
        exit_with(trainer)
