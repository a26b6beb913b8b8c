"""Every frame of the training clips, decoded once or else on demand, with the streams side by side."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Sample
from treadle.data.sources.clips import Clip, files_of
from treadle.data.sources.images import DamagedImageError
from treadle.data.sources.preprocessors import Stretched
from treadle.data.sources.store import (
    Pixels,
    Rows,
    Store,
    Streamed,
    decoded_once,
    nearest_store,
    offered,
    streaming_workers,
)
from treadle.jobs.video.layouts import Footage, streams_of


def files_behind(sample: Sample[Footage]) -> list[Path]:
    second = sample.target.second
    return [*files_of(sample.path), *(files_of(second, prefers_flow=True) if second else [])]


@dataclass(frozen=True)
class Frames(Stretched):
    """`channels` has those of each stream."""

    channels: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size[1], self.size[0], sum(self.channels)

    def sources(self, sample: Sample[Footage]) -> list[Path]:
        return files_behind(sample)

    def of(
        self, streams: Sequence[Clip], numbers: Sequence[int], fit: Callable[[Image.Image], Pixels] | None = None
    ) -> Iterator[Pixels]:
        """The first stream's frames by rising `numbers`, each with the frame as far along the second."""
        length = len(streams[0])
        frame_numbers = (
            [min(len(clip) - 1, round(number * len(clip) / length)) for number in numbers] for clip in streams
        )
        frames = (
            clip.frames(wanted, self.decoder, self.size) for clip, wanted in zip(streams, frame_numbers, strict=True)
        )
        for pictures in zip(*frames, strict=True):
            parts = zip(map(fit or self.fit, pictures), self.channels, strict=True)
            yield np.concatenate([pixels[..., :channels] for pixels, channels in parts], axis=-1)


@dataclass(frozen=True)
class Reel:
    """Row `starts[i] + n` of `store` is frame n of clip i."""

    store: Store
    samples: Samples[Footage]
    starts: Rows
    lengths: Rows


def open_reel(samples: Samples[Footage], preprocessor: Frames, context: DataContext) -> Reel:
    lengths = np.array([sample.target.length for sample in samples])
    starts = lengths.cumsum() - lengths
    decode = partial(_decode, samples, starts, preprocessor, context)
    path, kept = decoded_once(samples, preprocessor, context, int(lengths.sum()), decode)
    whole = np.isin(samples.places, kept.places)
    if path:
        return Reel(nearest_store(path, preprocessor.shape, context), kept, starts[whole], lengths[whole])
    streamed = _StreamedFrames(preprocessor, samples, starts, streaming_workers(context))
    return Reel(offered(streamed, context), kept, starts[whole], lengths[whole])


def _decode(
    samples: Samples[Footage], starts: Rows, preprocessor: Frames, context: DataContext, file: BinaryIO | None
) -> dict[int, str]:
    """Threads write each frame in its place as it comes, so no clip is ever whole in memory."""
    lock = threading.Lock()

    def attempt(row: int) -> str:
        sample = samples[row]
        try:
            for place, frame in zip(
                count(starts[row]), preprocessor.of(streams_of(sample), range(sample.target.length))
            ):
                if file:
                    with lock:
                        file.seek(place * math.prod(preprocessor.shape))
                        file.write(frame.tobytes())
        except DamagedImageError as error:
            return str(error)
        return ""

    reasons = context.in_threads(attempt, range(len(samples)), "Decoding")
    return {row: reason for row, reason in enumerate(reasons) if reason}


class _StreamedFrames(Streamed):
    def __init__(self, preprocessor: Frames, samples: Samples[Footage], starts: Rows, workers: int) -> None:
        super().__init__(preprocessor, samples, workers)
        self._frames, self._starts = preprocessor, starts

    def fetch(self, rows: Rows) -> Tensor:
        wanted, places = np.unique(rows, return_inverse=True)
        clips, frames = np.searchsorted(self._starts, wanted, side="right") - 1, list[Pixels]()
        for clip in np.unique(clips).tolist():
            sample = self.sample(clip)
            with self._watch.reading(clip, sample):
                frames += self._frames.of(streams_of(sample), (wanted[clips == clip] - self._starts[clip]).tolist())
        return torch.from_numpy(np.stack(frames)[places.reshape(rows.shape)])
