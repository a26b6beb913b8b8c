"""Randomness as a pure function of (seed, stream, position), so there is no state to save or replay."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray


def generator(seed: int, stream: str, position: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(stream.encode()), position])


def reseed(device: torch.device, seed: int, stream: str, position: int) -> None:
    """Seed the generator that dropout uses on `device`; `torch.manual_seed` would visit every device."""
    value = int(generator(seed, stream, position).integers(2**63))
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(value)
    elif device.type == "mps":
        torch.mps.manual_seed(value)
    torch.default_generator.manual_seed(value)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Weights made on the CPU inside depend on `seed` alone, and the caller's generator is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Shuffled:
    """An endless row of shuffled passes over `samples`. Batches cross the seams, so all are full."""

    def __init__(self, samples: int, batch_size: int, seed: int, stream: str = "order") -> None:
        self._samples, self._batch_size, self._seed, self._stream = samples, batch_size, seed, stream
        self._current = (-1, np.arange(0))

    def __call__(self, step: int) -> NDArray[np.int64]:
        """The sample numbers of the global batch at `step`."""
        positions = np.arange(step * self._batch_size, (step + 1) * self._batch_size)
        passes, offsets = np.divmod(positions, self._samples)
        touched = range(passes[0], passes[-1] + 1)
        return np.concatenate([self._order(number)[offsets[passes == number]] for number in touched])

    def _order(self, number: int) -> NDArray[np.int64]:
        if self._current[0] != number:
            self._current = (number, generator(self._seed, self._stream, number).permutation(self._samples))
        return self._current[1]


class Balanced:
    """Batches in which every group is equally likely, however few samples it has."""

    def __init__(self, groups: NDArray[np.int64], batch_size: int, seed: int, stream: str = "") -> None:
        self._members = np.argsort(groups, kind="stable")
        _, self._starts, self._sizes = np.unique(groups[self._members], return_index=True, return_counts=True)
        self._groups = Shuffled(len(self._sizes), batch_size, seed, f"{stream}groups")
        self._seed, self._stream = seed, stream

    def __call__(self, step: int) -> NDArray[np.int64]:
        groups = self._groups(step)
        offsets = generator(self._seed, f"{self._stream}members", step).integers(self._sizes[groups])
        return self._members[self._starts[groups] + offsets]


@dataclass(frozen=True)
class Among:
    """An order over some of the samples only."""

    members: NDArray[np.int64]
    order: Callable[[int], NDArray[np.int64]]

    def __call__(self, step: int) -> NDArray[np.int64]:
        return self.members[self.order(step)]
