"""The record of everything that was done on the page. It only grows, a whole line at a time."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle import files, own_files
from treadle.errors import UserError, require_known_format
from treadle.labelling.labels import Label

FORMAT_VERSION = 1


class Header(Struct):
    """`folder` is the way to the pictures from the journal's own folder."""

    format_version: int
    task: str
    folder: str


class Entry(Struct, omit_defaults=True):
    """One action, by the `tab` that took it.

    It gives pictures new `labels`, or none. It may replace the list of `classes`, add to the pictures for `validation`,
    or say whether some of an audit's findings are `settled`. One that `undoes` another has that one's number, from 1.
    """

    tab: str = ""
    labels: dict[str, Label | None] = {}
    classes: list[str] | None = None
    validation: list[str] | None = None
    settled: dict[str, bool] = {}
    undoes: int = 0


class Journal:
    def __init__(self, out: Path, header: Header) -> None:
        self.path = out / own_files.LABEL_JOURNAL
        with files.writing(self.path):
            content = self.path.read_bytes() if self.path.exists() else b""
        # A line that a kill cut short was never shown as saved.
        self._length = content.rfind(b"\n") + 1
        self._lines = content[: self._length].splitlines()
        self.header = self._read_header() if self._lines else header

    def entries(self) -> Iterator[Entry]:
        for number, line in enumerate(self._lines[1:], 2):
            try:
                yield msgspec.json.decode(line, type=Entry)
            except msgspec.DecodeError as error:
                raise UserError(f"{self.path}, line {number}, is damaged ({error}). Mend or delete it.") from None

    def is_current(self) -> bool:
        return not self.path.exists() or self.path.read_bytes().rfind(b"\n") + 1 == self._length

    def append(self, entry: Entry) -> None:
        """Return only once the entry is on disk. If it cannot be written, the journal stays as it was."""
        parts = [entry] if self._length else [self.header, entry]
        text = b"".join(msgspec.json.encode(part) + b"\n" for part in parts)
        with files.writing(self.path):
            try:
                with self.path.open("ab") as file:
                    file.truncate(self._length)
                    file.write(text)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError:
                with suppress(OSError):
                    os.truncate(self.path, self._length)
                raise
        self._length += len(text)

    def _read_header(self) -> Header:
        try:
            stated = msgspec.json.decode(self._lines[0], type=dict)
            require_known_format(stated.get("format_version"), FORMAT_VERSION, self.path)
            return msgspec.convert(stated, Header)
        except msgspec.DecodeError as error:
            raise UserError(f"{self.path}, line 1, is damaged ({error}). Restore it.") from None
