"""Keeping reduced JPEGs from the search for near copies, so that training need not decode large photos again."""

import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO

from PIL import Image

MOST_BYTES = 2**31

Key = tuple[int, tuple[int, int]]
"""The hash of a file's contents, and the size at which it was decoded."""


class Drafts:
    """RGB pictures in a temporary file in `folder`. One that is not there is just decoded, to the same pixels."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._file: IO[bytes] | None = None
        self._places: dict[Key, tuple[int, tuple[int, int]]] = {}
        self._bytes = 0

    def put(self, key: Key, picture: Image.Image) -> None:
        with self._lock, suppress(OSError):  # The disk is full.
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            pixels = picture.tobytes()
            self._file.seek(self._bytes)
            if self._bytes + len(pixels) <= MOST_BYTES and self._file.write(pixels) == len(pixels):
                self._places[key] = self._bytes, picture.size
                self._bytes += len(pixels)

    def get(self, key: Key) -> Image.Image | None:
        with self._lock:
            if self._file is None or key not in self._places:
                return None
            start, (width, height) = self._places[key]
            self._file.seek(start)
            return Image.frombytes("RGB", (width, height), self._file.read(3 * width * height))

    def __reduce__(self) -> tuple[type["Drafts"], tuple[Path]]:
        """Another process starts with none."""
        return Drafts, (self._folder,)
