"""Listing folders and reading files, with a record from which to tell whether doing so again would give the same."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from treadle.data.formats import folders
from treadle.data.listing import stamp
from treadle.data.samples import portable
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.images import open_file
from treadle.errors import UserError

GLIMPSE = 2**16

EntryKind = Literal["folder", "file", "other"]


@dataclass(frozen=True)
class Footprint:
    """A fingerprint of each folder that was listed, and the stamp of each file that was read."""

    listings: dict[str, str] = field(default_factory=dict)
    stamps: dict[str, str] = field(default_factory=dict)

    def is_current(self) -> bool:
        return all(stamp(path) == before for path, before in self.stamps.items()) and all(
            _summary(_entries(Path(folder))) == before for folder, before in self.listings.items()
        )


class Disk:
    def __init__(self) -> None:
        self.footprint = Footprint()
        self._listings: dict[Path, dict[str, EntryKind]] = {}
        self._spellings: dict[Path, dict[str, str]] = {}

    def entries(self, folder: Path) -> dict[str, EntryKind]:
        """List what is in a folder, in order; nothing where there is no such folder."""
        if (found := self._listings.get(folder)) is None:
            found = self._listings[folder] = _entries(folder)
            self.footprint.listings[str(folder)] = _summary(found)
        return found

    def kind(self, path: Path) -> EntryKind | None:
        with suppress(UserError):
            if path.name and not path.name.startswith("."):
                return self.entries(path.parent).get(path.name)
        # It is hidden, or the folder above it may not be listed.
        return "folder" if os.path.isdir(path) else "file" if os.path.isfile(path) else None  # noqa: PTH112, PTH113

    def locate(self, base: Path, written: str) -> Path | None:
        """Find what a path typed on Windows or macOS means, where separators, letter case and accents may differ."""
        relative = Path(written.replace("\\", "/"))
        if self.kind(path := base / relative):
            return path
        for part in relative.parts:
            if base not in self._spellings:
                self._spellings[base] = {portable(name).casefold(): name for name in self.entries(base)}
            if (name := self._spellings[base].get(portable(part).casefold())) is None:
                return None
            base /= name
        return base

    def watch(self, path: Path) -> None:
        """Note a file's stamp. For a file that is about to be read."""
        self.footprint.stamps.setdefault(str(path), stamp(path))

    def read(self, path: Path, ends_only: bool = False) -> bytes:
        self.watch(path)
        try:
            with open_file(path) as file:
                if not ends_only or os.fstat(file.fileno()).st_size <= 2 * GLIMPSE:
                    return file.read()
                start = file.read(GLIMPSE)
                file.seek(-GLIMPSE, os.SEEK_END)
                return start + b"\n" + file.read()
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}. Check the file and its permissions.") from None

    def glimpse(self, path: Path) -> str:
        """Read enough of a file's two ends to tell its format by words in ASCII, whatever its encoding."""
        return self.read(path, ends_only=True).replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff \t\r\n")


def _entries(folder: Path) -> dict[str, EntryKind]:
    is_there = os.path.isdir(folder)  # noqa: PTH112 - a Path raises where a name is too long.
    return {entry.name: _kind(entry) for entry in folders.entries(folder)} if is_there else {}


def _kind(entry: os.DirEntry[str]) -> EntryKind:
    try:
        return "file" if entry.is_file() else "folder" if entry.is_dir() else "other"
    except OSError:  # A link to itself.
        return "other"


def _summary(entries: dict[str, EntryKind]) -> str:
    return fingerprint(["/".join(entries), "/".join(entries.values())])
