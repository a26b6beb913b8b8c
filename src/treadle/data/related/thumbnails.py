"""The small grey pictures by which samples are compared."""

import tempfile
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from treadle import files
from treadle.data.arrays import Pixels, Rows
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.related.alignment import SIDE
from treadle.data.samples import Sample
from treadle.data.sources import deep_images, images
from treadle.data.sources.clips import clip_at
from treadle.data.sources.images import DamagedImageError, Decoder, Size

FRAMES_OF_A_CLIP = 3
# About what a classifier needs, so that its training can use the same drafts.
DRAFT_SIZE = (224, 224)


@dataclass(frozen=True)
class Thumbnails:
    """Some `rows` of an array of shape (samples, frames, SIDE, SIDE), which may be on disk."""

    pixels: Pixels
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Rows) -> Tensor:
        return torch.from_numpy(np.asarray(self.pixels[self.rows[rows]]))

    def middles(self, rows: Rows) -> Tensor:
        """Read the middle frame of each."""
        return torch.from_numpy(np.asarray(self.pixels[self.rows[rows], self.pixels.shape[1] // 2]))


class ThumbnailFile:
    """Makes each file's thumbnail when it is first asked for, and keeps it in a temporary file."""

    def __init__(self, clips: bool, context: DataContext) -> None:
        self._shape = FRAMES_OF_A_CLIP if clips else 1, SIDE, SIDE
        self._context, self._digests = context, np.empty(0, np.uint64)
        with files.writing(context.cache.folder):
            context.cache.folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=context.cache.folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def of(self, *parts: Samples[Any]) -> Thumbnails:
        """Give the thumbnails of these samples, one part after another."""
        for part in parts:
            self._add(part[~np.isin(part.digests, self._digests)])
        order = np.argsort(self._digests)
        wanted = np.concatenate([part.digests for part in parts])
        pixels = np.memmap(self._file, np.uint8, "r", shape=(len(self._digests), *self._shape))
        return Thumbnails(pixels, order[np.searchsorted(self._digests, wanted, sorter=order)])

    def _add(self, samples: Samples[Any]) -> None:
        levels = deep_images.levels_of(samples.facts)
        decoder = Decoder(self._context.max_pixels, levels=levels, writes=self._context.cache.drafts)
        made = self._context.in_threads(lambda sample: self._make(sample, decoder), samples, "Comparing pictures")
        with files.writing(self._context.cache.folder):
            self._file.seek(0, 2)
            self._file.writelines(pixels.tobytes() for pixels in made)
            self._file.flush()
        self._digests = np.concatenate([self._digests, samples.digests])

    def _make(self, sample: Sample[Any], decoder: Decoder) -> Pixels:
        """Make a sample's thumbnails. A sample that does not decode stays blank, and so is like no other."""
        pixels = np.zeros(self._shape, np.uint8)
        with suppress(DamagedImageError):
            pictures = pictures_of(sample.path, len(pixels), decoder, DRAFT_SIZE)
            small = [picture.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR) for picture in pictures]
            pixels[:] = np.asarray(small)
        return pixels


def pictures_of(path: Path, frames: int, decoder: Decoder, at_least: Size) -> list[Image.Image]:
    """Decode so many frames from along a clip, or a still picture alone."""
    if frames == 1 or images.is_image(path):
        return [decoder(path, at_least)]
    clip = clip_at(path)
    return list(clip.frames([len(clip) * (2 * n + 1) // (2 * frames) for n in range(frames)], decoder, at_least))
