"""A frozen backbone's features, each kept under the digest of the input that gave it."""

import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from treadle import files
from treadle.data.sources.cache import PIXELS, Cache, fingerprint
from treadle.errors import UserError

MOST_BYTES_IN_MEMORY = 2**31
# A kill loses the work since the last shard.
SECONDS_PER_SHARD, MOST_BYTES_PER_SHARD = 5, 2**27


class FeatureCache:
    """The features of one `encoder`: in memory as far as they fit, and in the cache folder as far as its limit allows.

    On disk they are in shards that never change, so runs share them with no lock. A damaged or lost one is a miss.
    """

    def __init__(self, cache: Cache, encoder: str) -> None:
        self._cache, self._prefix = cache, f"features-{encoder}-"
        self._memory: dict[str, Tensor] = {}
        self._unwritten: dict[str, Tensor] = {}
        self._shelved: dict[str, tuple[Path, str]] = {}
        self._shards: set[Path] = set()
        self._opened: dict[Path, Any] = {}
        self._memory_bytes, self._unwritten_bytes, self._written_at = 0, 0, time.monotonic()
        self.refresh()

    def refresh(self) -> None:
        """Learn of the shards that other processes have written."""
        for path in sorted(set(self._cache.folder.glob(f"{self._prefix}*{PIXELS}")) - self._shards):
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as shard:
                self._note(path, shard.keys())

    def get(self, key: str) -> Tensor | None:
        if (features := self._memory.get(key, self._unwritten.get(key))) is None and key in self._shelved:
            features = self._read(key)
        return features

    def put(self, key: str, features: Tensor) -> None:
        self._remember(key, features)
        self._unwritten[key] = features
        self._unwritten_bytes += features.nbytes
        if self._unwritten_bytes > MOST_BYTES_PER_SHARD or time.monotonic() - self._written_at > SECONDS_PER_SHARD:
            self.flush()

    def flush(self) -> None:
        tensors = {_name(key, features): features for key, features in self._unwritten.items()}
        path = self._cache.folder / f"{self._prefix}{fingerprint(tensors)}{PIXELS}"
        with suppress(UserError, OSError):  # With no room on disk, they are computed again when they are needed.
            self._cache.folder.mkdir(parents=True, exist_ok=True)
            if tensors and self._cache.reserve(path, self._unwritten_bytes):
                files.write(path, safetensors.torch.save(tensors))
                self._note(path, list(tensors))
        self._unwritten, self._unwritten_bytes, self._written_at = {}, 0, time.monotonic()

    def _note(self, path: Path, names: list[str]) -> None:
        self._shards.add(path)
        self._shelved.update({name.partition("-")[0]: (path, name) for name in names})

    def _read(self, key: str) -> Tensor | None:
        path, name = self._shelved[key]
        with suppress(OSError, SafetensorError):
            if path not in self._opened:  # Kept open, because opening reads the whole table of contents.
                self._opened[path] = safe_open(path, "pt")
                self._cache.reserve(path, path.stat().st_size)  # Marks it as used, so that it is evicted last.
            features = self._opened[path].get_tensor(name).clone()
            if name == _name(key, features):
                self._remember(key, features)
                return features
        del self._shelved[key]
        return None

    def _remember(self, key: str, features: Tensor) -> None:
        if self._memory_bytes + features.nbytes <= MOST_BYTES_IN_MEMORY:
            self._memory[key] = features
            self._memory_bytes += features.nbytes


def _name(key: str, features: Tensor) -> str:
    return f"{key}-{zlib.crc32(features.numpy().data):08x}"
