"""Decoded pixels, from the nearest place where they fit: the device, the disk cache, or the files themselves."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from treadle import files
from treadle.data.cache import PIXELS, fingerprint
from treadle.data.context import DataContext
from treadle.data.images import DamagedImageError
from treadle.data.samples import Sample, Target
from treadle.engine.devices import usable_cores
from treadle.errors import UserError
from treadle.messages import count, log

SHARE_OF_FREE_GPU_MEMORY = 0.3
ROWS_PER_UPLOAD = 1024
MOST_WORKERS = 16

Pixels = NDArray[np.uint8]
Rows = NDArray[np.int64]


class Loader(ABC):
    """Decodes samples to arrays of one shape. It is a frozen dataclass, whose `repr` is part of the cache's key."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    def address(self, sample: Sample[Any]) -> bytes:
        """What `load` needs to find a sample."""
        return os.fsencode(sample.path)

    def identity(self, sample: Sample[Any]) -> str:
        """A text that changes whenever the loaded array would."""
        return sample.facts.digest

    @abstractmethod
    def load(self, address: bytes) -> Pixels:
        """Raises `DamagedImageError` for a sample that is to be skipped."""


class Store(ABC):
    """Rows of pixels. `fetch` runs on the host or in a worker, and `receive` on the device, inside the step."""

    workers = 0
    """How many worker processes should call `fetch`."""

    @abstractmethod
    def fetch(self, rows: Rows) -> Tensor: ...

    def receive(self, fetched: Tensor) -> Tensor:
        return fetched

    def read(self, rows: Rows, device: torch.device) -> Tensor:
        return self.receive(self.fetch(rows).to(device))


class Mapped(Store):
    def __init__(self, path: Path, shape: tuple[int, ...], workers: int) -> None:
        self._path, self._shape, self.workers = path, shape, workers

    @cached_property
    def _pixels(self) -> Pixels:
        return np.memmap(self._path, np.uint8, "r").reshape(-1, *self._shape)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker maps the file itself."""
        return {name: value for name, value in vars(self).items() if name != "_pixels"}

    def fetch(self, rows: Rows) -> Tensor:
        return torch.from_numpy(np.asarray(self._pixels[rows]))


class Resident(Store):
    def __init__(self, source: Store, rows: int, shape: tuple[int, ...], device: torch.device) -> None:
        self._pixels = torch.empty(rows, *shape, dtype=torch.uint8, device=device)
        for start in range(0, rows, ROWS_PER_UPLOAD):
            stop = min(rows, start + ROWS_PER_UPLOAD)
            self._pixels[start:stop] = source.fetch(np.arange(start, stop))

    def fetch(self, rows: Rows) -> Tensor:
        return torch.from_numpy(rows)

    def receive(self, fetched: Tensor) -> Tensor:
        return self._pixels[fetched]


class Streamed(Store):
    def __init__(self, loader: Loader, addresses: Sequence[bytes], workers: int) -> None:
        # An array, because a forked worker would copy a list page by page as it counts references.
        self._loader, self._addresses, self.workers = loader, np.array(addresses), workers

    def fetch(self, rows: Rows) -> Tensor:
        loaded = np.stack([self._load(bytes(address)) for address in self._addresses[rows.ravel()]])
        return torch.from_numpy(loaded.reshape(*rows.shape, *self._loader.shape))

    def _load(self, address: bytes) -> Pixels:
        try:
            return self._loader.load(address)
        except DamagedImageError as error:
            raise UserError(
                f"{os.fsdecode(address)} changed during the run: {error}. Restore it and run the command again."
            ) from None


def open_store(
    samples: Sequence[Sample[Target]], loader: Loader, context: DataContext
) -> tuple[Store, list[Sample[Target]]]:
    """A store of the samples that decode, and those samples in its order. Every kind holds the same pixels."""
    row_size = math.prod(loader.shape)
    with context.cache.entry(_name(samples, loader)) as path:
        cached = context.cache.reserve(path, len(samples) * row_size)
        kept = _undamaged(samples, _decoded_once(samples, loader, context, path, cached), context)
    if not cached:
        log.info(
            f"Streaming {count(len(kept), 'sample')}: {len(kept) * row_size / 1e6:,.0f} MB of pixels "
            "do not fit within --cache-limit and the free disk space."
        )
        workers = _or(context.workers, min(MOST_WORKERS, max(1, usable_cores() - 1)))
        return Streamed(loader, [loader.address(sample) for sample in kept], workers), kept
    on_gpu = context.device.type == "cuda"
    mapped = Mapped(path, loader.shape, _or(context.workers, 2) if on_gpu else 0)
    if on_gpu and len(kept) * row_size < SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(context.device)[0]:
        return Resident(mapped, len(kept), loader.shape, context.device), kept
    return mapped, kept


def decodable(samples: Sequence[Sample[Target]], loader: Loader, context: DataContext) -> list[Sample[Target]]:
    """The samples that decode, for a job that then reads their files itself."""
    with context.cache.entry(_name(samples, loader)) as path:
        return _undamaged(samples, _decoded_once(samples, loader, context, path, keep=False), context)


def consecutive_rows(rows: int, batch_size: int) -> list[Rows]:
    return np.split(np.arange(rows), range(batch_size, rows, batch_size))


def _name(samples: Sequence[Sample[Target]], loader: Loader) -> str:
    return fingerprint([loader, *map(loader.identity, samples)]) + PIXELS


def _undamaged(
    samples: Sequence[Sample[Target]], damaged: dict[int, str], context: DataContext
) -> list[Sample[Target]]:
    for index, reason in damaged.items():
        context.skips.add(samples[index].path, reason)
    if len(damaged) == len(samples):
        raise UserError(f"None of {count(len(samples), 'file')} like {samples[0].path} could be decoded. Replace them.")
    return [sample for index, sample in enumerate(samples) if index not in damaged]


def _or(workers: int | None, default: int) -> int:
    return default if workers is None else workers


def _decoded_once(
    samples: Sequence[Sample[Target]], loader: Loader, context: DataContext, path: Path, keep: bool
) -> dict[int, str]:
    """Why each damaged sample is so. Even pixels that are not kept are decoded once, to know which those are."""
    notes = path.with_suffix(".damaged.json")
    with suppress(FileNotFoundError, ValueError):
        damaged = {int(index): reason for index, reason in json.loads(notes.read_bytes()).items()}
        if not keep or path.stat().st_size == (len(samples) - len(damaged)) * math.prod(loader.shape):
            return damaged
    if keep:
        with files.replacing(path) as file:
            damaged = _decode(samples, loader, context, file.write)
    else:
        damaged = _decode(samples, loader, context, len)
    files.write(notes, json.dumps(damaged))
    return damaged


def _decode(
    samples: Sequence[Sample[Target]], loader: Loader, context: DataContext, write: Callable[[bytes], object]
) -> dict[int, str]:
    def attempt(sample: Sample[Target]) -> bytes | str:
        try:
            return loader.load(loader.address(sample)).tobytes()
        except DamagedImageError as error:
            return str(error)

    damaged = {}
    for index, result in enumerate(context.in_threads(attempt, samples, "Decoding")):
        if isinstance(result, str):
            damaged[index] = result
        else:
            write(result)
    return damaged
