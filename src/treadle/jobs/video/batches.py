"""A step's clips and their augmentation: drawn on the host, and applied on the device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from treadle.data.augment import geometry
from treadle.data.augment.colour import random_colours, recolour
from treadle.data.augment.geometry import Floats
from treadle.data.sources.store import Rows
from treadle.engine.batch_loader import Batch, sliced
from treadle.engine.randomness import generator
from treadle.engine.samplers import RandomSampler
from treadle.jobkit.pipeline import Transform, transformed
from treadle.jobs.video.recipe import VideoRecipe
from treadle.jobs.video.spec import VideoSpec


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
            "maps": geometry.randomly_flipped(rng, maps, recipe.flip),
            "colours": random_colours(rng, len(rows), recipe.color),
        }
        return sliced(drawn, part)


def as_clips(pixels: Tensor) -> Tensor:
    """From bytes of shape (batch, segments, frames, height, width, channels) to what the networks take."""
    return pixels.movedim(-1, -3) / 255


def augment(spec: VideoSpec, batch: Batch) -> Batch:
    """`clips` as the networks take them, and their `labels`."""
    clips = as_clips(batch["pixels"])
    grid = geometry.sampling_grid(batch["maps"], spec.preprocessing.size)
    warped = geometry.warp(clips.flatten(1, 3), grid).unflatten(1, (-1, clips.shape[3]))
    streams = [
        _recoloured(stream, batch["colours"]) if kind == "rgb" else _reflected(stream, batch["maps"])
        for kind, stream in zip(spec.streams, warped.split(spec.channels, 2), strict=True)
    ]
    return {"clips": torch.cat(streams, 2).unflatten(1, clips.shape[1:3]), "labels": batch["labels"]}


def transform_frames(spec: VideoSpec, transform: Transform, clips: Tensor) -> Tensor:
    """A user's transform gets the frames of each RGB stream as one batch of pictures. Flow is left alone."""
    streams = [
        transformed(stream.flatten(0, 2), transform).reshape(stream.shape) if kind == "rgb" else stream
        for kind, stream in zip(spec.streams, clips.split(spec.channels, 3), strict=True)
    ]
    return torch.cat(streams, 3)


def _recoloured(frames: Tensor, maps: Tensor) -> Tensor:
    each = maps[:, None].expand(-1, frames.shape[1], -1, -1).flatten(0, 1)
    return recolour(frames.flatten(0, 1), each).view(frames.shape)


def _reflected(flow: Tensor, maps: Tensor) -> Tensor:
    """In a mirror, motion along the flipped axis goes the other way. Stillness is mid grey."""
    return 0.5 + (flow - 0.5) * maps.diagonal(dim1=1, dim2=2).sign()[:, None, :, None, None]
