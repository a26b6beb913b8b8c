"""The folder in which work on a dataset is kept between runs."""

import hashlib
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from treadle import files
from treadle.data.sources.images import Drafts
from treadle.errors import UserError
from treadle.torch_types import Device

# Raise this when the same files would decode differently.
VERSION = 3
PIXELS = ".pixels"
SHARE_OF_FREE_DISK = 0.8


class Uploadable(Protocol):
    def upload(self, device: Device, room: int) -> int:
        """Move to `device` if that takes no more than `room` bytes, and return how many it took."""


class DeviceCache:
    """A run's stores in the order of their opening, so training's first. They wait until its step is measured."""

    def __init__(self) -> None:
        self.stores: list[Uploadable] = []

    def fill(self, device: Device, room: int) -> bool:
        """Upload stores until one does not fit in what is left of `room`, and return whether the first did."""
        left = room
        for store in self.stores:
            if not (taken := store.upload(device, left)):
                break
            left -= taken
        return left < room


def fingerprint(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else f"{part}\0".encode(errors="surrogateescape"))
    return digest.hexdigest()[:32]


def _fingerprint_folder(folder: Path) -> bytes:
    """Return a fingerprint of a folder. Changes with the name, size or date of any file in the folder."""
    statuses = ((name, os.stat(f"{parent}/{name}")) for parent, _, names in os.walk(folder) for name in names)  # noqa: PTH116
    return fingerprint(sorted((name, status.st_size, status.st_mtime_ns) for name, status in statuses)).encode()


class Cache:
    """Entries named by a fingerprint of what they were made from. Decoded pixels stay within `limit` bytes."""

    def __init__(self, folder: Path | None, limit: int) -> None:
        self.folder = (folder or user_cache_path("treadle")) / f"v{VERSION}"
        self.limit = limit
        self.on_device = DeviceCache()
        self.drafts = Drafts(self.folder)
        self.verified: dict[Path, str] = {}
        self._in_use: dict[Path, int] = {}

    @contextmanager
    def entry(self, name: str) -> Iterator[Path]:
        """Yield the path of an entry, locked so that one process on a machine makes it while the others wait."""
        lock = FileLock(self.folder / f"{name}.lock")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except OSError as error:
            raise UserError(f"Cannot write to {self.folder}: {error.strerror}. Choose another --cache-dir.") from error
        try:
            yield self.folder / name
        finally:
            lock.release()

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        """Return the JSON value that `compute` gives, computed once."""
        with self.entry(f"{name}.json") as path:
            with suppress(FileNotFoundError, ValueError):
                return json.loads(path.read_bytes())
            value = compute()
            files.write(path, json.dumps(value))
            return value

    def remembered_arrays(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return the arrays that `compute` gives, computed once. Their archive has checksums, so damage is noticed."""
        with self.entry(f"{name}.npz") as path:
            unreadable = OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error
            with suppress(*unreadable), path.open("rb") as stored:
                return dict(np.load(stored))
            arrays: dict[str, Any] = {key: np.asarray(values) for key, values in compute().items()}
            with files.replacing(path) as file:
                np.savez(file, **arrays)
            return arrays

    def remembered_folder(self, name: str, write: Callable[[Path], None]) -> Path:
        """Return a folder that `write` fills once, and again if any of its files has changed or gone."""
        with self.entry(name) as folder, files.writing(folder):
            listing, partial = folder.with_suffix(".listing"), folder.with_suffix(".partial")
            if not (listing.exists() and listing.read_bytes() == _fingerprint_folder(folder)):
                for stale in (partial, folder):
                    shutil.rmtree(stale, ignore_errors=True)
                partial.mkdir()
                write(partial)
                partial.rename(folder)
                files.write(listing, _fingerprint_folder(folder))
        return folder

    def reserve(self, path: Path, size: int) -> bool:
        """Return whether `size` bytes of pixels may be kept at `path`. Evicts those used longest ago to make room."""
        others = sum(used for entry, used in self._in_use.items() if entry != path)
        if others + size > self.limit:
            return False
        try:
            os.utime(path)
        except OSError:
            self._evict_down_to(self.limit - others - size)
            if size > SHARE_OF_FREE_DISK * shutil.disk_usage(self.folder).free:
                return False
        self._in_use[path] = size
        return True

    def _evict_down_to(self, allowed: int) -> None:
        with suppress(OSError):  # Another run may be evicting too, or hold a file open on Windows.
            idle = {path: path.stat() for path in self.folder.glob(f"*{PIXELS}") if path not in self._in_use}
            for path in sorted(idle, key=lambda path: -idle[path].st_mtime):
                allowed -= idle[path].st_size
                if allowed < 0:
                    path.unlink()
