"""Randomness as a pure function of (seed, stream, position), so there is no state to save or replay."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def generator(seed: int, stream: str, position: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(stream.encode()), position])


def seed_for(seed: int, stream: str, position: int) -> int:
    """For the global generators, from which dropout and a user's own functions draw."""
    return int(generator(seed, stream, position).integers(2**63))


def seed_generators(device: torch.device, seed: int) -> None:
    """Those of Python, NumPy, the CPU and `device`; `torch.manual_seed` would visit every device."""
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
    """What is drawn inside, such as new weights, depends on `seed` alone."""
    with preserved_generators(device):
        seed_generators(device, seed)
        yield


@contextmanager
def device_seeded(seed: int, device: torch.device) -> Iterator[None]:
    """`seeded`, for work that draws only on the device."""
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
