"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from treadle.errors import UserError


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
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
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


def to_json(metrics: Mapping[str, Any], indent: int | None = None) -> str:
    """Strict JSON, which has no spelling for a number that is not finite: those become null."""
    finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in metrics.items()}
    return json.dumps(finite, indent=indent)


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
