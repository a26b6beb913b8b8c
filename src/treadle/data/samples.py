"""What a layout's reader returns, and what is left out along the way."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from treadle.errors import UserError
from treadle.messages import count, log

Target = TypeVar("Target")

UNSPLIT = ""
SKIPS_NAMED_AT_ONCE = 10
MOST_ODD = 0.25


class Facts(NamedTuple):
    """What is learnt of a file's contents. The size is the upright one.

    `bits` is 0 for ordinary 8-bit pixels, and others have their values between `low` and `high`. `group` is a number
    that the samples which belong together share, and 0 until those are known.
    """

    digest: int = 0
    width: int = 0
    height: int = 0
    bits: int = 0
    orientation: int = 1
    low: float = 0
    high: float = 0
    group: int = 0


UNSCANNED = Facts()


@dataclass(frozen=True, slots=True)
class Sample(Generic[Target]):
    """One file and what is to be learnt from it.

    `name` is its path within the dataset. `label` stands for the target in the dataset's identity, so it must
    change whenever the target does. A held-out share is taken from each `stratum` alike, and takes a `group`
    whole.
    """

    name: str
    path: Path
    target: Target
    label: str = ""
    stratum: str = ""
    group: str = ""
    facts: Facts = UNSCANNED


def class_sample(name: str, path: Path, label: str) -> Sample[str]:
    """Make a sample whose target is one class."""
    return Sample(name, path, label, label=label, stratum=label)


@dataclass(frozen=True)
class Dataset(Generic[Target]):
    """Samples by the name of their split, or under `UNSPLIT`. `layout` is for people to read.

    `validation` names a split that can only validate, and does so for want of one called val. A dataset is `accounted`
    where every file under `source` is known to be used, skipped or unused. One that was joined from several has them as
    its `parts`, by the folder that begins their samples' names.
    """

    source: Path
    splits: Mapping[str, Sequence[Sample[Target]]]
    layout: str
    validation: str = ""
    accounted: bool = False
    parts: Mapping[str, "Dataset[Target]"] = field(default_factory=dict)

    @property
    def sources(self) -> list[Path]:
        return [part.source for part in self.parts.values()] or [self.source]


class Unused(NamedTuple):
    """Files of one kind in one folder that the run does not use."""

    folder: str
    kind: str
    number: int
    example: str

    def __str__(self) -> str:
        return (
            f"{count(self.number, self.kind)} in {self.folder}" if self.number > 1 else str(Path(self[0], self.example))
        )


def portable(name: str) -> str:
    """Normalise a name's Unicode.

    macOS stores accented letters decomposed, and a name must mean the same on every machine.
    """
    return unicodedata.normalize("NFC", name)


def fold_case(name: str) -> str:
    """Return a text that is the same for names that differ only in letter case, or in the width or encoding of their
    letters.
    """
    return unicodedata.normalize("NFKC", name).casefold()


def require_few_odd(problems: Sequence[str], samples: int) -> None:
    """Raise the first problem, if so many of the samples have one that it is the dataset's and not a few files'."""
    if problems and (len(problems) > max(1, MOST_ODD * samples) or 2 * len(problems) >= samples):
        others = f" {count(len(problems) - 1, 'other sample')} cannot be read either." if problems[1:] else ""
        raise UserError(problems[0] + others)


class Skips:
    """The files that were left out, and the faults that were worked around. The first are announced at once."""

    def __init__(self) -> None:
        self.reasons: dict[Path, str] = {}
        self.notes: dict[str, list[Path]] = {}
        self.unused: list[Unused] = []

    def add(self, path: Path, reason: str) -> None:
        if path not in self.reasons and len(self.reasons) < SKIPS_NAMED_AT_ONCE:
            log.warning(f"Skipped {path}: {reason}.")
        self.reasons[path] = reason

    def note(self, path: Path, fault: str) -> None:
        """Count a fault in a file that is still used."""
        if fault not in self.notes:
            log.warning(f"{path}: {fault}.")
        self.notes.setdefault(fault, []).append(path)

    def rows(self) -> list[tuple[Path, str]]:
        return [*self.reasons.items(), *((path, fault) for fault, paths in self.notes.items() for path in paths)]

    def __bool__(self) -> bool:
        return bool(self.reasons or self.notes)

    def __str__(self) -> str:
        skipped = [f"{count(len(self.reasons), 'file')} skipped"] if self.reasons else []
        return "; ".join([*skipped, *(f"{fault} ({len(paths):,})" for fault, paths in self.notes.items())])
