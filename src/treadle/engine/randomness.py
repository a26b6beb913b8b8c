"""Randomness, and the samples of each step, as pure functions of (seed, stream, position)."""

import math
import random
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

CPU = torch.device("cpu")


def generator(seed: int, stream: str, position: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(stream.encode()), position])


def seed_for(seed: int, stream: str, position: int) -> int:
    """Derive a seed for the global generators, from which dropout and a user's own functions draw."""
    return int(generator(seed, stream, position).integers(2**63))


def seed_generators(device: torch.device, seed: int) -> None:
    """Seed the global generators: those of Python, NumPy, the CPU and `device`; `torch.manual_seed` would visit every
    device.
    """
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for place in {CPU, device}:
        _seed_torch(place, seed)


@contextmanager
def preserved_generators(device: torch.device) -> Iterator[None]:
    """Leave the caller's global generators as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with _preserved_torch(CPU), _preserved_torch(device):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the global generators for a while. What is drawn inside, such as new weights, depends on `seed` alone."""
    with preserved_generators(device):
        seed_generators(device, seed)
        yield


@contextmanager
def device_seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Do as `seeded`, for work that draws only on the device."""
    with _preserved_torch(device):
        _seed_torch(device, seed)
        yield


def _seed_torch(device: torch.device, seed: int) -> None:
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    else:
        (torch.mps if device.type == "mps" else torch.default_generator).manual_seed(seed)


@contextmanager
def _preserved_torch(device: torch.device) -> Iterator[None]:
    module, which = (torch, ()) if device.type == "cpu" else (torch.get_device_module(device), (device,))
    state = module.get_rng_state(*which)
    try:
        yield
    finally:
        module.set_rng_state(state, *which)


class RandomSampler:
    """An endless row of shuffled passes over `samples`. Batches cross the seams, so all are full."""

    def __init__(self, samples: int, batch_size: int, seed: int, stream: str = "order") -> None:
        self._samples, self._batch_size, self._seed, self._stream = samples, batch_size, seed, stream
        # A generator is slow to make, so one shuffles all the passes of a batch.
        self._passes_at_once = math.ceil(batch_size / samples)
        self._current = (-1, np.arange(0))

    def __call__(self, step: int) -> NDArray[np.int64]:
        """Return the sample numbers of the global batch at `step`."""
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
