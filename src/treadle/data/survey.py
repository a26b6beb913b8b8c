"""Learning each file's identity and size, without decoding ordinary images."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from treadle.data import images
from treadle.data.cache import fingerprint
from treadle.data.context import DataContext
from treadle.data.images import DamagedImageError, Decoder
from treadle.data.samples import Facts, Sample, Target

DIGEST_LENGTH = 16


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def surveyed(samples: Sequence[Sample[Target]], context: DataContext) -> list[Sample[Target]]:
    """The samples with their facts filled in, less those whose files are not images."""
    found = survey([sample.path for sample in samples], context)
    return [replace(sample, facts=facts) for sample, facts in zip(samples, found, strict=True) if facts]


def survey(paths: Sequence[Path], context: DataContext) -> list[Facts | None]:
    """Each image's facts, or None where it is skipped. Files are read again only when one of them changes."""
    decoder = Decoder(context.max_pixels)

    def measure(path: Path) -> list[object]:
        content = images.read(path)
        return [digest(content), *decoder.measure(path, content)]

    name = fingerprint(["survey", context.max_pixels, *map(_stamp, paths)])
    results = context.cache.remembered(
        name, lambda: list(context.in_threads(_or_reason(measure), paths, "Checking files"))
    )
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, str):
            context.skips.add(path, result)
    return [None if isinstance(result, str) else Facts(*result) for result in results]


def _or_reason(measure: Callable[[Path], list[object]]) -> Callable[[Path], list[object] | str]:
    def attempt(path: Path) -> list[object] | str:
        try:
            return measure(path)
        except DamagedImageError as error:
            return str(error)

    return attempt


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return f"{path} is missing"
    return f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
