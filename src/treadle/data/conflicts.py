"""Copies of one picture that have different labels."""

import json
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import numpy as np

from treadle.data.listing import Samples
from treadle.data.samples import Skips, Target
from treadle.run_folder import MANIFEST


def without_copies_in_other_classes(samples: Samples[Target], skips: Skips, run: Path | None) -> Samples[Target]:
    """A `run` that began with such copies goes on with them, since other samples would make it another run."""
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
    """Whether the run's manifest has one of these pictures under two labels, on one side."""
    labels: dict[tuple[str, str], str] = {}
    with suppress(OSError, ValueError, KeyError), (run / MANIFEST).open("rb") as file:
        entries = (entry for entry in map(json.loads, file) if int(entry["digest"], 16) in digests)
        return any(
            labels.setdefault((entry["split"], entry["digest"]), entry["label"]) != entry["label"] for entry in entries
        )
    return False
