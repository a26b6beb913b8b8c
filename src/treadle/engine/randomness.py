"""Randomness as a pure function of (seed, stream, position), so there is no state to save or replay."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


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
