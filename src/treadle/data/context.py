"""What reading a dataset needs, whatever the job."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TypeVar

from treadle.data.samples import Skips
from treadle.data.sources.cache import Cache
from treadle.environment import usable_cores
from treadle.messages import log
from treadle.torch_types import Device

T = TypeVar("T")
R = TypeVar("R")

SECONDS_BETWEEN_NOTES = 5
QUEUED_PER_THREAD = 16
LARGE_RESULTS_AT_ONCE = 2
# On quicker work, such as reading headers or thumbnails, threads lose more to handing over the GIL than they gain.
SECONDS_THAT_REPAY_A_THREAD = 5e-4


@dataclass(frozen=True)
class DataContext:
    """`workers`, `layout`, `encoding` and `unannotated` are None where the user left them to us."""

    cache: Cache
    device: Device
    max_pixels: int
    workers: int | None = None
    skips: Skips = field(default_factory=Skips)
    layout: str | None = None
    encoding: str | None = None
    sizes: dict[Path, tuple[int, int]] = field(default_factory=dict)
    """The upright sizes of the files that were decoded to predict on, so that none is opened again for its own."""
    unannotated: str | None = None
    partly_labelled: bool = False
    """Whether most pictures may be left without a label, as in a folder that is being labelled."""
    continues_old_run: bool = False
    """Set for a run that release 0.2.0 or an earlier one began, which goes on seeing and scoring pictures as it did."""

    def in_threads(self, work: Callable[[T], R], items: Sequence[T], doing: str, large: bool = False) -> Iterator[R]:
        """Map in order and in bounded memory, saying how far a long pass is. Decoders release the GIL.

        `large` results, such as images at their full size, are made only a couple ahead.
        """
        if len(items) == 1:  # Starting a thread would only add to the wait.
            yield work(items[0])
            return
        threads = self.workers or usable_cores()
        window = LARGE_RESULTS_AT_ONCE if large else threads * QUEUED_PER_THREAD
        noted = time.monotonic()
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(items), window):
                part = items[start : start + window]
                yield from pool.map(work, part) if large else _in_pool_if_slow(pool, work, part)
                if time.monotonic() - noted > SECONDS_BETWEEN_NOTES:
                    log.info(f"{doing}: {min(start + window, len(items)):,} of {len(items):,}")
                    noted = time.monotonic()


def _in_pool_if_slow(pool: ThreadPoolExecutor, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Map in the pool, unless the work is quick. The first item's time stands for the others'."""
    began = time.perf_counter()
    first = work(items[0])
    slow = time.perf_counter() - began > SECONDS_THAT_REPAY_A_THREAD
    return chain([first], pool.map(work, items[1:]) if slow else map(work, items[1:]))
