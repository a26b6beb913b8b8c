"""What reading a dataset needs, whatever the job."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from treadle.data.cache import Cache
from treadle.data.samples import Skips
from treadle.engine.devices import usable_cores
from treadle.messages import log

T = TypeVar("T")
R = TypeVar("R")

SECONDS_BETWEEN_NOTES = 5
QUEUED_PER_THREAD = 32


@dataclass(frozen=True)
class DataContext:
    """`workers` is None where the user left it to us."""

    cache: Cache
    device: torch.device
    max_pixels: int
    workers: int | None = None
    skips: Skips = field(default_factory=Skips)

    def in_threads(self, work: Callable[[T], R], items: Sequence[T], doing: str) -> Iterator[R]:
        """Map in order and in bounded memory, saying how far a long pass is. Decoders release the GIL."""
        threads = self.workers or usable_cores()
        window = threads * QUEUED_PER_THREAD
        noted = time.monotonic()
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(items), window):
                yield from pool.map(work, items[start : start + window])
                if time.monotonic() - noted > SECONDS_BETWEEN_NOTES:
                    log.info(f"{doing}: {min(start + window, len(items)):,} of {len(items):,}")
                    noted = time.monotonic()
