"""Noticing that a file has changed since the run began."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.listing import Samples, stamp
from treadle.data.samples import Sample
from treadle.data.scan import digest
from treadle.data.sources import images, recordio
from treadle.data.sources.images import DamagedImageError
from treadle.errors import UserError

Sources = Callable[[Sample[Any]], Iterable[Path]]
"""The files that a sample is made from."""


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
        """Raises where the sample's files are not, by the end of this context, those that they were."""
        try:
            yield
        except DamagedImageError as error:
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
