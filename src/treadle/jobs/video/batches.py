"""A step's clips and their augmentation: drawn on the host, and applied on the device."""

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

from treadle.data.arrays import Flags, Floats, Pixels, Rows
from treadle.data.augment import geometry
from treadle.data.augment.colour import as_floats, random_colours, recolour
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Sample
from treadle.data.sources.clips import Clip, files_of
from treadle.data.sources.images import DamagedImageError
from treadle.data.sources.preprocessors import Stretched
from treadle.data.sources.store import (
    Store,
    Streamed,
    decoded_once,
    nearest_store,
    offer_to_device,
    streaming_workers,
)
from treadle.engine.batch_loader import Batch, slice_batch
from treadle.engine.randomness import RandomSampler, generator
from treadle.jobkit.pipeline import Transform, apply_transform
from treadle.jobs.video.layouts import Footage, streams_of
from treadle.jobs.video.recipe import VideoRecipe
from treadle.jobs.video.spec import VideoSpec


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
        """Decode the first stream's frames by rising `numbers`, each with the frame as far along the second."""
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
    return Reel(offer_to_device(streamed, context), kept, starts[whole], lengths[whole])


def _decode(
    samples: Samples[Footage], starts: Rows, preprocessor: Frames, context: DataContext, file: BinaryIO | None
) -> dict[int, str]:
    """Decode the clips into the cache's file.

    Threads write each frame in its place as it comes, so no clip is ever whole in memory.
    """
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

    def fetch_with_damage(self, rows: Rows) -> tuple[Tensor, Flags]:
        wanted, places = np.unique(rows, return_inverse=True)
        clips, frames = np.searchsorted(self._starts, wanted, side="right") - 1, list[Pixels]()
        for clip in np.unique(clips).tolist():
            sample = self.sample(clip)
            with self._watch.reading(clip, sample):
                frames += self._frames.of(streams_of(sample), (wanted[clips == clip] - self._starts[clip]).tolist())
        return torch.from_numpy(np.stack(frames)[places.reshape(rows.shape)]), np.zeros(rows.shape, bool)


@dataclass(frozen=True)
class ClipBatches:
    """A clip's frames and streams share one map, and one change of colour."""

    recipe: VideoRecipe
    spec: VideoSpec
    order: RandomSampler
    starts: Rows
    lengths: Rows
    aspects: Floats
    labels: Rows

    def __call__(self, step: int, part: slice) -> Batch:
        recipe, rows = self.recipe, self.order(step)
        rng = generator(recipe.seed, "augmentation", step)
        frames = self.spec.sampled(self.lengths[rows], rng.random((len(rows), self.spec.segments)))
        maps = geometry.random_crops(
            rng, self.aspects[rows], recipe.size, recipe.crop, whole=self.spec.preprocessing.whole
        )
        drawn = {
            "rows": self.starts[rows, None, None] + frames,
            "labels": self.labels[rows],
            "maps": geometry.flip_randomly(rng, maps, recipe.flip),
            "colours": random_colours(rng, len(rows), recipe.color),
        }
        return slice_batch(drawn, part)


def augment(spec: VideoSpec, batch: Batch) -> Batch:
    """Make `clips` as the networks take them, and their `labels`."""
    clips = as_floats(batch["pixels"])
    grid = geometry.sampling_grid(batch["maps"], spec.preprocessing.size)
    warped = geometry.warp(clips.flatten(1, 3), grid).unflatten(1, (-1, clips.shape[3]))
    streams = [
        _recolour_streams(stream, batch["colours"]) if kind == "rgb" else _reflect_flow(stream, batch["maps"])
        for kind, stream in zip(spec.streams, warped.split(spec.channels, 2), strict=True)
    ]
    return {"clips": torch.cat(streams, 2).unflatten(1, clips.shape[1:3]), "labels": batch["labels"]}


def transform_frames(spec: VideoSpec, transform: Transform, clips: Tensor) -> Tensor:
    """Apply a user's transform to clips.

    A user's transform gets the frames of each RGB stream as one batch of pictures. Flow is left alone.
    """
    streams = [
        apply_transform(stream.flatten(0, 2), transform).reshape(stream.shape) if kind == "rgb" else stream
        for kind, stream in zip(spec.streams, clips.split(spec.channels, 3), strict=True)
    ]
    return torch.cat(streams, 3)


def _recolour_streams(frames: Tensor, maps: Tensor) -> Tensor:
    each = maps[:, None].expand(-1, frames.shape[1], -1, -1).flatten(0, 1)
    return recolour(frames.flatten(0, 1), each).view(frames.shape)


def _reflect_flow(flow: Tensor, maps: Tensor) -> Tensor:
    """Mirror optical flow. In a mirror, motion along the flipped axis goes the other way. Stillness is mid grey."""
    return 0.5 + (flow - 0.5) * maps.diagonal(dim1=1, dim2=2).sign()[:, None, :, None, None]
