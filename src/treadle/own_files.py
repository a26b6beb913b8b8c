"""Recognising the files that Treadle wrote, so that they are not read back as data."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle import run_folder

LEDGER = ".treadle-outputs"
"""In a folder of outputs: a line for each file, with its digest and then a JSON list of its name and kind."""
LABEL_JOURNAL = ".treadle-labels.jsonl"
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


def is_output_folder(names: Collection[str]) -> bool:
    """Recognise the folder that `train` or `check` made, by the names in it."""
    is_a_run = run_folder.IDENTITY in names and run_folder.RECIPE in names
    return is_a_run or (len(names) == 1 and run_folder.SHEET in names)


def is_marked(path: Path, mark: bytes, name_in_a_run: str) -> bool:
    """Recognise a file that may travel alone, by its mark. A run's own is Treadle's even if it is cut short."""
    return mark in path.read_bytes() or (path.name == name_in_a_run and run_folder.is_run(path.parent))


def _lines(folder: Path) -> list[str]:
    with suppress(OSError):
        if has_ledger(folder):
            return (folder / LEDGER).read_text("ascii", "replace").splitlines()
    return []
