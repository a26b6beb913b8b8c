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


def reseed(device: torch.device, seed: int, stream: str, position: int) -> None:
    """Seed the global generators, from which dropout and a user's own functions draw."""
    seed_generators(device, int(generator(seed, stream, position).integers(2**63)))


def seed_generators(device: torch.device, seed: int) -> None:
    """Those of Python, NumPy, the CPU and `device`; `torch.manual_seed` would visit every device."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def preserved_generators(device: torch.device) -> Iterator[None]:
    """Leave the caller's global generators as they were."""
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    accelerator = None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)
        if accelerator is not None:
            torch.get_device_module(device).set_rng_state(accelerator, device)


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """What is drawn inside, such as new weights, depends on `seed` alone."""
    with preserved_generators(device):
        seed_generators(device, seed)
        yield
