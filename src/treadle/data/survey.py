"""Learning each file's identity and size, without decoding ordinary images."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from treadle.data import images, recordio
from treadle.data.cache import fingerprint
from treadle.data.context import DataContext
from treadle.data.images import DamagedImageError, Decoder
from treadle.data.samples import Facts, Sample, Target

DIGEST_LENGTH = 16


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def surveyed(samples: Sequence[Sample[Target]], context: DataContext) -> list[Sample[Target]]:
    """The samples with their facts filled in, less those whose files are not images."""
    decoder = Decoder(context.max_pixels)

    def facts(sample: Sample[Target]) -> list[object]:
        content = images.read(sample.path)
        return [digest(content), *decoder.measure(sample.path, content)]

    found = measured(samples, facts, context, lambda sample: [sample.path])
    return [replace(sample, facts=Facts(*result)) for sample, result in zip(samples, found, strict=True) if result]


def measured(
    samples: Sequence[Sample[Target]],
    measure: Callable[[Sample[Target]], list[object]],
    context: DataContext,
    sources: Callable[[Sample[Target]], Sequence[Path]],
) -> list[list[Any] | None]:
    """Each sample's measurements, or None where the first of its `sources` is damaged and so skipped.

    They are taken again only when one of the sources changes.
    """

    def attempt(sample: Sample[Target]) -> list[object] | str:
        try:
            return measure(sample)
        except DamagedImageError as error:
            return str(error)

    name = fingerprint([measure.__name__, context.max_pixels, *(_stamp(p) for s in samples for p in sources(s))])
    results = context.cache.remembered(name, lambda: list(context.in_threads(attempt, samples, "Checking files")))
    for sample, result in zip(samples, results, strict=True):
        if isinstance(result, str):
            context.skips.add(sources(sample)[0], result)
    return [None if isinstance(result, str) else result for result in results]


def _stamp(path: Path) -> str:
    try:
        status = (path.parent if recordio.is_record(path) else path).stat()
    except OSError:
        return f"{path} is missing"
    return f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
