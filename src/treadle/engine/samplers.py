"""Which samples each step takes. A sampler is a pure function from the step to the rows of its global batch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from treadle.engine.randomness import generator


class RandomSampler:
    """An endless row of shuffled passes over `samples`. Batches cross the seams, so all are full."""

    def __init__(self, samples: int, batch_size: int, seed: int, stream: str = "order") -> None:
        self._samples, self._batch_size, self._seed, self._stream = samples, batch_size, seed, stream
        # A generator is slow to make, so one shuffles all the passes of a batch.
        self._passes_at_once = math.ceil(batch_size / samples)
        self._current = (-1, np.arange(0))

    def __call__(self, step: int) -> NDArray[np.int64]:
        """The sample numbers of the global batch at `step`."""
        start, stop, block = (
            step * self._batch_size,
            (step + 1) * self._batch_size,
            self._samples * self._passes_at_once,
        )
        touched = range(start // block, (stop - 1) // block + 1)
        return np.concatenate([self._order(n)[max(0, start - n * block) : stop - n * block] for n in touched])

    def _order(self, number: int) -> NDArray[np.int64]:
        if self._current[0] != number:
            passes = np.arange(self._samples)[None].repeat(self._passes_at_once, axis=0)
            generator(self._seed, self._stream, number).permuted(passes, axis=1, out=passes)
            self._current = (number, passes.ravel())
        return self._current[1]


class BalancedSampler:
    """Batches in which every group is equally likely, however few samples it has."""

    def __init__(self, groups: NDArray[np.int64], batch_size: int, seed: int, stream: str = "") -> None:
        self._members = np.argsort(groups, kind="stable")
        _, self._starts, self._sizes = np.unique(groups[self._members], return_index=True, return_counts=True)
        self._groups = RandomSampler(len(self._sizes), batch_size, seed, f"{stream}groups")
        self._seed, self._stream = seed, stream

    def __call__(self, step: int) -> NDArray[np.int64]:
        groups = self._groups(step)
        offsets = generator(self._seed, f"{self._stream}members", step).integers(self._sizes[groups])
        return self._members[self._starts[groups] + offsets]


@dataclass(frozen=True)
class SubsetSampler:
    """An order over some of the samples only."""

    members: NDArray[np.int64]
    order: Callable[[int], NDArray[np.int64]]

    def __call__(self, step: int) -> NDArray[np.int64]:
        return self.members[self.order(step)]
