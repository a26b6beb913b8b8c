"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from filelock import FileLock, Timeout

from treadle.errors import UserError

Admit = Callable[[Path, Path], None]
"""Given a path and the finished file that is about to take its place. It raises to refuse."""

# With any apostrophes of the text's own, so that one more can be told from them.
FORMULA = re.compile(r"'*[=+\-@\t\r]")

_admit: ContextVar[Admit | None] = ContextVar("admit", default=None)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report the system's refusal to write `path` as the user's to fix."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Free some space or choose a writable folder, then run the command again."
        ) from error


@contextmanager
def admitting(admit: Admit) -> Iterator[None]:
    """Have `admit` see each file that is written inside this context, by whatever code."""
    token = _admit.set(admit)
    try:
        yield
    finally:
        _admit.reset(token)


@contextmanager
def replacing(path: Path, admit: Admit | None = None) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if admit := admit or _admit.get():
                admit(path, partial)
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()


def write(path: Path, content: bytes | memoryview | str) -> None:
    """Replace `path` atomically."""
    with replacing(path) as file:
        file.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)


def require_own(path: Path, is_own: Callable[[Path], bool]) -> None:
    """Refuse to go on where writing `path` would replace a file that `is_own` does not know as Treadle's."""
    with writing(path):
        if path.exists() and not path.is_dir() and not (path.is_file() and is_own(path)):
            raise UserError(
                f"{path} exists, and Treadle did not write it. Choose another --out, or replace it with --overwrite."
            )


class GuardedStream:
    """A text stream whose writes happen inside `guard()`, which decides what a failure means."""

    def __init__(self, stream: TextIO, guard: Callable[[], AbstractContextManager[object]]) -> None:
        self._stream, self._guard = stream, guard

    def write(self, text: str) -> int:
        with self._guard():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guard():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def to_json(metrics: Mapping[str, Any], indent: int | None = None) -> str:
    """Write strict JSON, which has no spelling for a number that is not finite: those become null."""
    return json.dumps(_finite(metrics), indent=indent)


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _finite(entry) for name, entry in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def spreadsheet_text(cell: str, is_path: bool) -> str:
    """Make a path safe for a spreadsheet.

    Spreadsheets run a cell that starts like a formula. ./ keeps a path text and the same path, and ' any other.
    """
    return ("./" if is_path else "'") + cell if FORMULA.match(cell) else cell


def from_spreadsheet_text(cell: str) -> str:
    """Take off the apostrophe that `spreadsheet_text` adds."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep other runs out of `folder`. Reentrant, and released by the system if this process dies."""
    lock = FileLock(folder.resolve() / ".lock", is_singleton=True)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            raise UserError(f"Another run is using {folder}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()
