"""Decoded pixels, from the nearest place where they fit: the device, the disk cache, or the files themselves."""

import json
import math
import pickle
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from treadle import files
from treadle.data.arrays import Flags, Pixels, Rows
from treadle.data.context import DataContext
from treadle.data.listing import Annotation, Packed, Samples, stamp
from treadle.data.samples import Sample, Skips, Target
from treadle.data.scan import digest
from treadle.data.sources import images, recordio
from treadle.data.sources.cache import PIXELS, fingerprint
from treadle.data.sources.images import DamagedImageError
from treadle.data.sources.preprocessors import Preprocessor, Stretched
from treadle.environment import usable_cores
from treadle.errors import UserError
from treadle.messages import count, log

Sources = Callable[[Sample[Any]], Iterable[Path]]
"""The files that a sample is made from."""

BLOCK_BYTES = 2**24
MOST_WORKERS = 16
LARGE_ROW_BYTES = 2**23
# More are not decoded just to find the damaged ones, which would hold up the first step for too long.
MOST_CHECKED = 5000


class FileChangedError(UserError):
    def __init__(self, message: str, paths: tuple[Path, ...] = ()) -> None:
        super().__init__(message)
        self.paths = paths


class Watch:
    """Remembers how the files of some samples stood, in four bytes a sample."""

    def __init__(self, samples: Samples[Any], sources: Sources) -> None:
        self._sources = sources
        # Where a digest can vouch for a file when it is first read, there is no need to visit them all now.
        known = not samples or self._has_its_digest(samples[0])
        self._stamps = np.fromiter(repeat(0) if known else map(self._stamp, samples), np.uint32, len(samples))

    @contextmanager
    def reading(self, row: int, sample: Sample[Any]) -> Iterator[None]:
        """Guard the reading of a sample's files.

        Raises where the sample's files are not, by the end of this context, those that they were.
        """
        try:
            yield
        except DamagedImageError as error:
            if self._has_its_digest(sample):
                raise
            raise _changed(self._sources(sample), str(error)) from None
        if (now := self._stamp(sample)) != self._stamps[row]:
            if not self._has_its_digest(sample):
                raise _changed(self._sources(sample), "it was replaced or written to")
            self._stamps[row] = now

    def _stamp(self, sample: Sample[Any]) -> int:
        paths = (path.parent if recordio.is_record(path) else path for path in self._sources(sample))
        return zlib.crc32("".join(map(stamp, paths)).encode(errors="surrogateescape"))

    def _has_its_digest(self, sample: Sample[Any]) -> bool:
        with suppress(DamagedImageError):
            alone = list(self._sources(sample)) == [sample.path]
            return alone and digest([images.read(sample.path)]) == sample.facts.digest
        return False


def _changed(sources: Iterable[Path], how: str) -> FileChangedError:
    first, *others = paths = tuple(sources)
    what = f"{first}, or a file that goes with it," if others else first
    return FileChangedError(f"{what} changed during the run: {how}. Restore it and run the command again.", paths)


class Store(ABC):
    """Rows of pixels. `fetch` runs on the host or in a worker, and `receive` on the device, inside the step."""

    workers = 0
    """How many worker processes should call `fetch`."""

    @abstractmethod
    def fetch(self, rows: Rows) -> Tensor: ...

    def fetch_with_damage(self, rows: Rows) -> tuple[Tensor, Flags]:
        """Fetch rows, and mark those that are blank because their files are damaged."""
        return self.fetch(rows), np.zeros(rows.shape, bool)

    def receive(self, fetched: Tensor) -> Tensor:
        return fetched

    def read(self, rows: Rows, device: torch.device) -> Tensor:
        return self.receive(self.fetch(rows).to(device))


class Mapped(Store):
    """A cache file, which lasts while it is mapped even if it is deleted. After `upload` it is on the device."""

    def __init__(self, path: Path, shape: tuple[int, ...], workers: int, damaged: Sequence[int] = ()) -> None:
        self._path, self._shape, self.workers, self._damaged = path, shape, workers, damaged
        self._mapping: Pixels | None = self._map()
        self._resident: Tensor | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the mapping. A spawned worker maps the file itself."""
        return vars(self) | {"_mapping": None}

    def fetch(self, rows: Rows) -> Tensor:
        if self._resident is not None:
            return torch.from_numpy(rows)
        if self._mapping is None:
            self._mapping = self._map()
        return torch.from_numpy(np.asarray(self._mapping[rows]))

    def fetch_with_damage(self, rows: Rows) -> tuple[Tensor, Flags]:
        return self.fetch(rows), np.isin(rows, self._damaged)

    def receive(self, fetched: Tensor) -> Tensor:
        return fetched if self._resident is None else self._resident[fetched]

    def upload(self, device: torch.device, room: int) -> int:
        if self._mapping is None or self._mapping.nbytes > room:
            return 0
        resident = torch.empty(self._mapping.shape, dtype=torch.uint8, device=device)
        step = max(1, BLOCK_BYTES // math.prod(self._shape))
        for start in range(0, len(resident), step):
            resident[start : start + step] = torch.from_numpy(np.array(self._mapping[start : start + step]))
        self._resident, self._mapping = resident, None
        return resident.nbytes

    def _map(self) -> Pixels:
        try:
            return np.memmap(self._path, np.uint8, "r").reshape(-1, *self._shape)
        except FileNotFoundError:
            raise FileChangedError(f"{self._path} was deleted. Run the command again.", (self._path,)) from None


class Streamed(Store):
    def __init__(self, preprocessor: Preprocessor, samples: Samples[Any], workers: int) -> None:
        self._preprocessor, self.workers = preprocessor, workers
        # As bytes, because a forked worker would copy objects page by page as it counts references to them.
        self._targets = Packed(pickle.dumps(annotation.target) for annotation in samples.annotations)
        self._samples = replace(samples, annotations=[Annotation(None)] * len(samples.annotations))
        self._watch, self._skips = Watch(samples, preprocessor.sources), Skips()

    def fetch(self, rows: Rows) -> Tensor:
        return self.fetch_with_damage(rows)[0]

    def fetch_with_damage(self, rows: Rows) -> tuple[Tensor, Flags]:
        loaded, damaged = np.zeros((*rows.shape, *self._preprocessor.shape), np.uint8), np.zeros(rows.shape, bool)
        for place, row in np.ndenumerate(rows):
            try:
                loaded[place] = self._load(int(row))
            except DamagedImageError as error:
                damaged[place] = True
                self._skips.add(self._samples[int(row)].path, str(error))
        return torch.from_numpy(loaded), damaged

    def read(self, rows: Rows, device: torch.device) -> Tensor:
        """Decode rows onto the device. Outside training there are no worker processes, so as many threads decode."""
        parts = np.array_split(rows, max(1, min(self.workers, len(rows))))
        with ThreadPoolExecutor(len(parts)) as threads:
            return torch.cat(list(threads.map(self.fetch, parts))).to(device)

    def upload(self, device: torch.device, room: int) -> int:
        return 0

    def sample(self, row: int) -> Sample[Any]:
        return replace(self._samples[row], target=pickle.loads(self._targets[self._samples.kinds[row]]))

    def _load(self, row: int) -> Pixels:
        sample = self.sample(row)
        with self._watch.reading(row, sample):
            return self._preprocessor.load(sample)


def open_store(
    listed: Sequence[Sample[Target]], preprocessor: Preprocessor, context: DataContext
) -> tuple[Store, Samples[Target]]:
    """Open a store of the samples that decode, and those samples in its order. Every kind holds the same pixels."""
    samples = Samples.of(listed)
    path, kept = decoded_once(
        samples, preprocessor, context, len(samples), partial(_decode, samples, preprocessor, context)
    )
    if path is None:
        return offer_to_device(Streamed(preprocessor, kept, streaming_workers(context)), context), kept
    return nearest_store(path, preprocessor.shape, context), kept


def open_for_steps(
    listed: Sequence[Sample[Target]], preprocessor: Preprocessor, context: DataContext
) -> tuple[Store, Samples[Target]]:
    """Open a store for a `Pipeline`. A large dataset keeps its damaged samples, which each step replaces.

    So it can be streamed at once, and still gives the same batches as from the cache.
    """
    samples = Samples.of(listed)
    if len(samples) <= MOST_CHECKED or context.continues_old_run:
        return open_store(samples, preprocessor, context)
    decode = partial(_decode, samples, preprocessor, context, leaves_blanks=True)
    path, damaged = _fill_cache(samples, preprocessor, context, len(samples), decode, leaves_blanks=True)
    if path is None:
        return offer_to_device(Streamed(preprocessor, samples, streaming_workers(context)), context), samples
    return nearest_store(path, preprocessor.shape, context, damaged), samples


def decodable(samples: Samples[Target], preprocessor: Preprocessor, context: DataContext) -> Samples[Target]:
    """Return the samples that decode, for a job that then reads their files itself."""
    return decoded_once(samples, preprocessor, context, 0, partial(_decode, samples, preprocessor, context))[1]


def decoded_once(
    samples: Samples[Target],
    preprocessor: Preprocessor,
    context: DataContext,
    rows: int,
    decode: Callable[[BinaryIO | None], dict[int, str]],
) -> tuple[Path | None, Samples[Target]]:
    """Return the cache's file of pixels, if it has room for so many `rows`, and the samples that are not damaged.

    `decode` fills the file and says why each damaged sample is so. Pixels that are not kept are decoded once too.
    """
    path, damaged = _fill_cache(samples, preprocessor, context, rows, decode)
    return path, samples.where(~np.isin(np.arange(len(samples)), damaged))


def _fill_cache(
    samples: Samples[Target],
    preprocessor: Preprocessor,
    context: DataContext,
    rows: int,
    decode: Callable[[BinaryIO | None], dict[int, str]],
    leaves_blanks: bool = False,
) -> tuple[Path | None, list[int]]:
    """Return the file of pixels and the damaged rows. Where `decode` `leaves_blanks`, it runs only to fill the file."""
    name = fingerprint(chain([preprocessor, leaves_blanks, samples.digests.tobytes()], preprocessor.identity(samples)))
    size = rows * math.prod(preprocessor.shape)
    with context.cache.entry(name + PIXELS) as path:
        kept = size > 0 and context.cache.reserve(path, size)
        notes = path.with_suffix(".json")
        damaged = {} if leaves_blanks and not kept else _known_damage(notes, path if kept else None, context)
        if damaged is None:
            with files.replacing(path) if kept else nullcontext() as file:
                damaged = decode(file)
            with files.writing(path):
                contents = {"bytes": path.stat().st_size, "checksum": _checksum(path, context)} if kept else {}
            files.write(notes, json.dumps({"damaged": sorted(damaged.items()), "bytes": -1, **contents}))
    if kept:
        context.cache.verified[path] = stamp(path)
    for row, reason in damaged.items():
        context.skips.add(samples[row].path, reason)
    if len(damaged) == len(samples):
        raise UserError(f"None of {count(len(samples), 'file')} like {samples[0].path} could be decoded. Replace them.")
    if size and not kept:
        log.info(
            f"Streaming {count(len(samples) - len(damaged), 'sample')}: {size / 1e6:,.0f} MB of pixels "
            "do not fit within --cache-limit and the free disk space."
        )
    return path if kept else None, list(damaged)


def _known_damage(notes: Path, pixels: Path | None, context: DataContext) -> dict[int, str] | None:
    """Read what an earlier decoding found, if its notes and any `pixels` are as it left them."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        known = json.loads(notes.read_bytes())
        if pixels is None or _is_intact(pixels, known, context):
            return dict(known["damaged"])
        log.warning(f"The cache's file {pixels} is damaged, so it is made again.")
    return None


def _is_intact(pixels: Path, known: dict[str, Any], context: DataContext) -> bool:
    if known["bytes"] != pixels.stat().st_size:
        return False
    return context.cache.verified.get(pixels) == stamp(pixels) or known["checksum"] == _checksum(pixels, context)


def _checksum(path: Path, context: DataContext) -> str:
    def of_block(start: int) -> int:
        with path.open("rb") as file:
            file.seek(start)
            return zlib.crc32(file.read(BLOCK_BYTES))

    return fingerprint(context.in_threads(of_block, range(0, path.stat().st_size, BLOCK_BYTES), "Checking the cache"))


def nearest_store(path: Path, shape: tuple[int, ...], context: DataContext, damaged: Sequence[int] = ()) -> Store:
    workers = 0 if context.device.type != "cuda" else 2 if context.workers is None else context.workers
    return offer_to_device(Mapped(path, shape, workers, damaged), context)


def offer_to_device(store: Mapped | Streamed, context: DataContext) -> Store:
    """Put the store in line for room on the device."""
    context.cache.on_device.stores.append(store)
    return store


def streaming_workers(context: DataContext) -> int:
    return min(MOST_WORKERS, max(1, usable_cores() - 1)) if context.workers is None else context.workers


def _decode(
    samples: Samples[Any],
    preprocessor: Preprocessor,
    context: DataContext,
    file: BinaryIO | None,
    leaves_blanks: bool = False,
) -> dict[int, str]:
    if isinstance(preprocessor, Stretched):
        preprocessor = replace(preprocessor, decoder=replace(preprocessor.decoder, reads=context.cache.drafts))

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
            result = bytes(math.prod(preprocessor.shape) * leaves_blanks)
        if file:
            file.write(result)
    return damaged
