"""Decoded pixels, from the nearest place where they fit: the device, the disk cache, or the files themselves."""

import json
import math
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from treadle import files
from treadle.data.context import DataContext
from treadle.data.listing import Annotation, Packed, Samples
from treadle.data.samples import Sample, Target
from treadle.data.sources.cache import PIXELS, fingerprint
from treadle.data.sources.images import DamagedImageError
from treadle.engine.devices import usable_cores
from treadle.errors import UserError
from treadle.messages import count, log

SHARE_OF_FREE_GPU_MEMORY = 0.3
ROWS_PER_UPLOAD = 1024
MOST_WORKERS = 16
LARGE_ROW_BYTES = 2**23

Pixels = NDArray[np.uint8]
Rows = NDArray[np.int64]


class Preprocessor(ABC):
    """Decodes samples to arrays of one shape. It is a frozen dataclass, whose `repr` is part of the cache's key."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    def identity(self, samples: Samples[Any]) -> Iterable[object]:
        """What changes whenever the loaded arrays would, beside the files' own contents."""
        return ()

    @abstractmethod
    def load(self, sample: Sample[Any]) -> Pixels:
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
    def __init__(self, preprocessor: Preprocessor, samples: Samples[Any], workers: int) -> None:
        self._preprocessor, self.workers = preprocessor, workers
        # As bytes, because a forked worker would copy objects page by page as it counts references to them.
        self._targets = Packed(pickle.dumps(annotation.target) for annotation in samples.annotations)
        self._samples = replace(samples, annotations=[Annotation(None)] * len(samples.annotations))

    def fetch(self, rows: Rows) -> Tensor:
        loaded = np.stack([self._load(row) for row in rows.ravel().tolist()])
        return torch.from_numpy(loaded.reshape(*rows.shape, *self._preprocessor.shape))

    def sample(self, row: int) -> Sample[Any]:
        return replace(self._samples[row], target=pickle.loads(self._targets[self._samples.kinds[row]]))

    def _load(self, row: int) -> Pixels:
        sample = self.sample(row)
        with unchanged(sample.path):
            return self._preprocessor.load(sample)


@contextmanager
def unchanged(path: Path) -> Iterator[None]:
    """For reading a file again that was whole when the run began."""
    try:
        yield
    except DamagedImageError as error:
        raise UserError(f"{path} changed during the run: {error}. Restore it and run the command again.") from None


def open_store(
    listed: Sequence[Sample[Target]], preprocessor: Preprocessor, context: DataContext
) -> tuple[Store, Samples[Target]]:
    """A store of the samples that decode, and those samples in its order. Every kind holds the same pixels."""
    samples = Samples.of(listed)
    path, kept = decoded_once(
        samples, preprocessor, context, len(samples), partial(_decode, samples, preprocessor, context)
    )
    if path is None:
        return Streamed(preprocessor, kept, streaming_workers(context)), kept
    return nearest_store(path, preprocessor.shape, context), kept


def decodable(samples: Samples[Target], preprocessor: Preprocessor, context: DataContext) -> Samples[Target]:
    """The samples that decode, for a job that then reads their files itself."""
    return decoded_once(samples, preprocessor, context, 0, partial(_decode, samples, preprocessor, context))[1]


def decoded_once(
    samples: Samples[Target],
    preprocessor: Preprocessor,
    context: DataContext,
    rows: int,
    decode: Callable[[BinaryIO | None], dict[int, str]],
) -> tuple[Path | None, Samples[Target]]:
    """The cache's file of pixels, if it has room for so many `rows`, and the samples that are not damaged.

    `decode` fills the file and says why each damaged sample is so. Pixels that are not kept are decoded once too.
    """
    name = fingerprint(chain([preprocessor, samples.digests.tobytes()], preprocessor.identity(samples)))
    size = rows * math.prod(preprocessor.shape)
    with context.cache.entry(name + PIXELS) as path:
        kept = size > 0 and context.cache.reserve(path, size)
        notes = path.with_suffix(".json")
        known = json.loads(notes.read_bytes()) if notes.exists() else None
        if known is None or (kept and not (path.exists() and path.stat().st_size == known["bytes"])):
            with files.replacing(path) if kept else nullcontext() as file:
                damaged = decode(file)
            known = {"damaged": sorted(damaged.items()), "bytes": path.stat().st_size if kept else -1}
            files.write(notes, json.dumps(known))
    whole = np.ones(len(samples), bool)
    for row, reason in known["damaged"]:
        whole[row] = False
        context.skips.add(samples[row].path, reason)
    if not whole.any():
        raise UserError(f"None of {count(len(samples), 'file')} like {samples[0].path} could be decoded. Replace them.")
    if size and not kept:
        log.info(
            f"Streaming {count(int(whole.sum()), 'sample')}: {size / 1e6:,.0f} MB of pixels "
            "do not fit within --cache-limit and the free disk space."
        )
    return path if kept else None, samples.where(whole)


def nearest_store(path: Path, shape: tuple[int, ...], context: DataContext) -> Store:
    if context.device.type != "cuda":
        return Mapped(path, shape, workers=0)
    mapped, size = Mapped(path, shape, 2 if context.workers is None else context.workers), path.stat().st_size
    if size < SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(context.device)[0]:
        return Resident(mapped, size // math.prod(shape), shape, context.device)
    return mapped


def streaming_workers(context: DataContext) -> int:
    return min(MOST_WORKERS, max(1, usable_cores() - 1)) if context.workers is None else context.workers


def _decode(
    samples: Samples[Any], preprocessor: Preprocessor, context: DataContext, file: BinaryIO | None
) -> dict[int, str]:
    def attempt(row: int) -> bytes | str:
        try:
            return preprocessor.load(samples[row]).tobytes()
        except DamagedImageError as error:
            return str(error)

    damaged = {}
    large = math.prod(preprocessor.shape) > LARGE_ROW_BYTES
    for row, result in enumerate(context.in_threads(attempt, range(len(samples)), "Decoding", large)):
        if isinstance(result, str):
            damaged[row] = result
        elif file:
            file.write(result)
    return damaged
