"""Bringing a sample to a fixed shape, and the two ways in which that is done for a picture."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from treadle.data.arrays import Pixels
from treadle.data.listing import Samples
from treadle.data.samples import Sample
from treadle.data.sources.images import Decoder, Size

T = TypeVar("T")

_LOCK = threading.Lock()

MOST_ELONGATION = 2.0


def scene(decode: Callable[..., T], *arguments: Hashable) -> T:
    """Return what `decode` gives, which must not be changed.

    Threads take neighbouring parts, and wait for one decoding.
    """
    with _LOCK:
        return _decode(decode, *arguments)


@lru_cache(maxsize=2)
def _decode(decode: Callable[..., Any], *arguments: Hashable) -> Any:
    return decode(*arguments)


def forget_scenes() -> None:
    _decode.cache_clear()


class Preprocessor(ABC):
    """Decodes samples to arrays of one shape. It is a frozen dataclass, whose `repr` is part of the cache's key."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    def identity(self, samples: Samples[Any]) -> Iterable[object]:
        """Return what changes whenever the loaded arrays would, beside the files' own contents."""
        return ()

    def sources(self, sample: Sample[Any]) -> Iterable[Path]:
        """List the files that `load` reads."""
        return [sample.path]

    @abstractmethod
    def load(self, sample: Sample[Any]) -> Pixels:
        """Decode a sample. Raises `DamagedImageError` for a sample that is to be skipped."""


@dataclass(frozen=True)
class Stretched(Preprocessor):
    """The whole picture, stretched to fill `size`.

    Nothing is cropped and no pixel is spent on padding. Augmentation may undo the stretch.
    """

    decoder: Decoder
    size: Size

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size[1], self.size[0], 3

    def load(self, sample: Sample[Any]) -> Pixels:
        return self.fit(self.decoder(sample.path, at_least=self.size))

    def fit(self, image: Image.Image) -> Pixels:
        return self.fit_part(image, 0.5)

    def fit_part(self, image: Image.Image, place: float) -> Pixels:
        return np.asarray(image.resize(self.size, Image.Resampling.BILINEAR, self.part(image.size, place)))

    def part(self, whole: Size, place: float = 0.5) -> tuple[float, float, float, float]:
        """Give x1, y1, x2, y2 of what is kept. `place` moves that along the longer side, from 0 to 1."""
        return 0, 0, *whole


@dataclass(frozen=True)
class Centred(Stretched):
    """The largest central part that has the aspect ratio of `size`, or `share` of its sides."""

    share: float = 1

    def part(self, whole: Size, place: float = 0.5) -> tuple[float, float, float, float]:
        scale = self.share * min(whole[0] / self.size[0], whole[1] / self.size[1])
        left, top = (max(0, (have - want * scale) / 2) for have, want in zip(whole, self.size, strict=True))
        x, y = ((2 * place - 1) * left, 0) if left / self.size[0] >= top / self.size[1] else (0, (2 * place - 1) * top)
        return left + x, top + y, whole[0] - (left - x), whole[1] - (top - y)


def working_size(have: NDArray[np.int64], size: Size, room: float) -> Size:
    """Choose a size at which most pictures cover `size` with `room` times the pixels along each side to crop from.

    It is never more than they `have`: enlarging is left to the device, where it is free.
    """
    want = np.array(size) * room
    needed = have * np.minimum(1, (want / have).max(axis=1, keepdims=True))
    return size_for_most(np.minimum(needed, want * MOST_ELONGATION))


def size_for_most(needed: ArrayLike) -> Size:
    """Choose the width and the height that three quarters of the `needed` sizes stay within."""
    width, height = np.quantile(np.asarray(needed), 0.75, axis=0).round().clip(min=1).astype(int).tolist()
    return width, height
