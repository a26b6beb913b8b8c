"""Recognising the files that Treadle wrote, so that they are not read back as data."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle import run_folder

LEDGER = ".treadle-outputs"
"""In a folder of outputs: a line for each file, with its digest and then a JSON list of its name and kind."""
LABELS, VIEW = "labels", "view"
"""The kinds of output: part of a dataset to correct and train on, or something to look at."""


class WrittenFile(NamedTuple):
    """A file that was written. Releases up to 0.2.0 noted its digest alone."""

    digest: str
    name: str = ""
    kind: str = ""

    def as_line(self) -> bytes:
        return f"{self.digest} {json.dumps([self.name, self.kind])}\n".encode()


def has_ledger(folder: Path) -> bool:
    return os.path.isfile(folder / LEDGER)  # noqa: PTH113 - a Path raises where a name is too long.


def entries_in(folder: Path) -> Iterator[WrittenFile]:
    for line in _lines(folder):
        digest, _, rest = line.partition(" ")
        with suppress(ValueError, TypeError):  # A kill may cut a line short.
            yield WrittenFile(digest, *json.loads(rest)) if rest else WrittenFile(digest)


def written_in(folder: Path, labels_too: bool = True) -> set[Path]:
    """List the files at any depth that commands wrote when they had this folder as their `--out`."""
    found = {folder / entry.name for entry in entries_in(folder) if entry.name and (labels_too or entry.kind == VIEW)}
    if run_folder.is_run(folder):
        found |= {path for pattern in run_folder.WRITTEN for path in folder.glob(pattern)}
    return found


def _lines(folder: Path) -> list[str]:
    with suppress(OSError):
        if has_ledger(folder):
            return (folder / LEDGER).read_text("ascii", "replace").splitlines()
    return []
