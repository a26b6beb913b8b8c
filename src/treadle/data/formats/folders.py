"""Listing folders as people have them: with hidden files, archive debris and links."""

import os
import re
from collections.abc import Callable, Iterator, Set
from pathlib import Path

from treadle import own_files
from treadle.data.samples import portable
from treadle.data.sources.images import is_image
from treadle.errors import UserError

DEBRIS = frozenset(["__macosx", "@eadir", "__pycache__", "$recycle.bin", "lost+found", "thumbs.db"])


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """List what a person would see in the folder, in an order that is the same on every system."""
    try:
        with os.scandir(folder) as listing:
            visible = [e for e in listing if not e.name.startswith(".") and e.name.casefold() not in DEBRIS]
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from None
    return sorted(visible, key=lambda entry: portable(entry.name))


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in entries(folder) if is_folder(entry)]


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """List the files directly in the folder that end in one of the lower-case `suffixes`, in any letter case."""
    return [folder / e.name for e in entries(folder) if e.name.lower().endswith(suffixes) and not is_folder(e)]


def files_under(
    folder: Path, wanted: Callable[[Path], bool], above: tuple[Path, ...] = (), outputs: Set[Path] = frozenset()
) -> Iterator[Path]:
    """List the wanted files at any depth, less Treadle's own outputs. Links are followed, but never in a circle."""
    real = folder.resolve()
    if real in above:
        return
    outputs = with_outputs_in(folder, outputs, is_top=not above)
    for entry in entries(folder):
        path = folder / entry.name
        if is_folder(entry):
            yield from files_under(path, wanted, (*above, real), outputs)
        elif path not in outputs and wanted(path):
            yield path


def with_outputs_in(folder: Path, known: Set[Path], is_top: bool) -> Set[Path]:
    """Add what Treadle wrote to a folder. Labels are data only where the user names their own folder."""
    found = own_files.written_in(folder, labels_too=not is_top)
    return known | found if found else known


def name_within(root: Path, path: Path) -> str:
    return portable(os.path.relpath(path, root).replace(os.sep, "/"))


def images_under(folder: Path) -> Iterator[Path]:
    return files_under(folder, is_image)


def natural_key(name: str) -> list[str | int]:
    """Sort by this, and 2.jpg comes before 10.jpg."""
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"(\d+)", name))]
