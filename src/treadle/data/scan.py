"""Learning each file's identity and size without decoding it, and finding copies that have different labels."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.context import DataContext
from treadle.data.listing import FACTS, Samples, stamp
from treadle.data.samples import UNSCANNED, Facts, Sample, Skips, Target, require_few_odd
from treadle.data.sources import images
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.images import DamagedImageError, Decoder, UnsuitableImageError
from treadle.run_folder import MANIFEST


def without_copies_in_other_classes(samples: Samples[Target], skips: Skips, run: Path | None) -> Samples[Target]:
    """Leave out copies of one picture that have different labels.

    A `run` that began with such copies goes on with them, since other samples would make it another run.
    """
    digests, uses = np.unique(samples.digests, return_counts=True)
    copies = defaultdict(list)
    for sample in samples[np.isin(samples.digests, digests[uses > 1])]:
        if sample.label and sample.label in (sample.stratum, sample.group):
            copies[sample.facts.digest].append(sample)
    conflicts = {digest: alike for digest, alike in copies.items() if len({sample.label for sample in alike}) > 1}
    if run and conflicts and _began_with(run, conflicts):
        for sample in (sample for alike in conflicts.values() for sample in alike):
            skips.note(sample.path, "copy of a picture in another class, kept because the run began with it")
        return samples
    for rivals in conflicts.values():
        for sample in rivals:
            other = next(other for other in rivals if other.label != sample.label)
            skips.add(sample.path, f"it is {sample.label}, and its copy {other.name} is {other.label}")
    return samples.where(~np.isin(samples.digests, np.array(list(conflicts), np.uint64)))


def _began_with(run: Path, digests: Container[int]) -> bool:
    """Return whether the run's manifest has one of these pictures under two labels, on one side."""
    labels: dict[tuple[str, str], str] = {}
    with suppress(OSError, ValueError, KeyError), (run / MANIFEST).open("rb") as file:
        entries = (entry for entry in map(json.loads, file) if int(entry["digest"], 16) in digests)
        return any(
            labels.setdefault((entry["split"], entry["digest"]), entry["label"]) != entry["label"] for entry in entries
        )
    return False


def digest(pieces: Iterable[bytes]) -> int:
    hashed = hashlib.sha256()
    for piece in pieces:
        hashed.update(piece)
    return int.from_bytes(hashed.digest()[:8])


def name_digest(name: str) -> int:
    return digest([name.encode(errors="surrogateescape")])


def scan_samples(listed: Sequence[Sample[Target]], context: DataContext) -> Samples[Target]:
    """Return the samples with their facts filled in, less those whose files are not images.

    Remembered until one changes.
    """
    samples, decoder = Samples.of(listed), Decoder(context.max_pixels)
    reasons: dict[int, DamagedImageError] = {}

    def examine(row: int) -> Facts:
        path = samples.files.path(samples.places[row])
        try:
            content = images.read(path)
            return decoder.measure(path, content)._replace(digest=digest([content]))
        except DamagedImageError as error:
            reasons[row] = type(error)(*error.args)  # Without its traceback, which holds the file's bytes.
            return UNSCANNED

    def examine_all() -> dict[str, Any]:
        facts = np.fromiter(context.in_threads(examine, range(len(samples)), "Checking files"), FACTS, len(samples))
        _require_few_unsuitable([(samples[row].path, reasons[row]) for row in sorted(reasons)], len(samples))
        return {"facts": facts, "reasons": [str(reasons[row]) for row in sorted(reasons)]}

    name = fingerprint(chain([images.FORMATS, context.max_pixels], samples.files.stamps(samples.places)))
    found = context.cache.remembered_arrays(name, examine_all)
    samples, why = replace(samples, facts=found["facts"]), found["reasons"].tolist()
    readable = samples.facts["width"] > 0
    for sample, reason in zip(samples[~readable], why, strict=True):
        context.skips.add(sample.path, reason)
    return samples.where(readable)


def _require_few_unsuitable(failures: list[tuple[Path, DamagedImageError]], samples: int) -> None:
    unsuitable = ((path, error) for path, error in failures if isinstance(error, UnsuitableImageError))
    require_few_odd([f"{path} is {error}." for path, error in unsuitable], samples)


def measure_samples(
    samples: Sequence[Sample[Target]],
    measure: Callable[[Sample[Target]], list[object]],
    context: DataContext,
    sources: Callable[[Sample[Target]], Sequence[Path]],
) -> list[list[Any] | None]:
    """Return each sample's measurements, or None where the first of its `sources` is damaged and so skipped.

    They are taken again only when one of the sources changes.
    """

    def attempt(sample: Sample[Target]) -> list[object] | DamagedImageError:
        try:
            return measure(sample)
        except DamagedImageError as error:
            return type(error)(*error.args)

    def measure_all() -> list[list[object] | str]:
        found = list(context.in_threads(attempt, samples, "Checking files"))
        failed = ((sample, error) for sample, error in zip(samples, found, strict=True) if not isinstance(error, list))
        _require_few_unsuitable([(sources(sample)[0], error) for sample, error in failed], len(found))
        return [result if isinstance(result, list) else str(result) for result in found]

    stamps = (stamp(path) for sample in samples for path in sources(sample))
    name = fingerprint(chain([measure.__qualname__, images.FORMATS, context.max_pixels], stamps))
    results = context.cache.remembered(name, measure_all)
    for sample, result in zip(samples, results, strict=True):
        if isinstance(result, str):
            context.skips.add(sources(sample)[0], result)
    return [None if isinstance(result, str) else result for result in results]
