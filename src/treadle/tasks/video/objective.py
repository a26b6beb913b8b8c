"""Sampling and augmenting clips, and their loss."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.data.augment import geometry
from treadle.data.augment.colour import random_colours, recolour
from treadle.data.sources.store import Rows, Store
from treadle.engine.batch_loader import Batch, sliced
from treadle.engine.devices import at_least_fp32
from treadle.engine.gradient import Forward, Objective
from treadle.engine.randomness import generator
from treadle.engine.samplers import RandomSampler
from treadle.tasks.video.frames import Reel
from treadle.tasks.video.model import fused
from treadle.tasks.video.recipe import VideoRecipe
from treadle.tasks.video.spec import VideoSpec


@dataclass(frozen=True)
class Batches:
    """A clip's frames and streams share one map, and one change of colour."""

    recipe: VideoRecipe
    spec: VideoSpec
    reel: Reel
    order: RandomSampler
    labels: Rows

    def __call__(self, step: int, part: slice) -> Batch:
        recipe, rows = self.recipe, self.order(step)
        rng = generator(recipe.seed, "augmentation", step)
        frames = self.spec.sampled(self.reel.lengths[rows], rng.random((len(rows), self.spec.segments)))
        maps = geometry.random_crops(rng, np.divide(*self.reel.samples[rows].sizes.T), recipe.size, recipe.crop)
        drawn = {
            "labels": self.labels[rows],
            "maps": geometry.randomly_flipped(rng, maps, recipe.flip),
            "colours": random_colours(rng, len(rows), recipe.color),
        }
        pixels = self.reel.store.fetch((self.reel.starts[rows, None, None] + frames)[part])
        return {"pixels": pixels, **sliced(drawn, part)}


def as_clips(pixels: Tensor) -> Tensor:
    """From bytes of shape (batch, segments, frames, height, width, channels) to what the networks take."""
    return pixels.movedim(-1, -3) / 255


@dataclass(frozen=True)
class ClipLosses(Objective):
    """Two networks each learn from their own stream alone, so that any fusion of them can be chosen afterwards."""

    store: Store
    spec: VideoSpec
    label_smoothing: float

    def prepare(self, batch: Batch) -> Batch:
        clips = as_clips(self.store.receive(batch["pixels"]))
        grid = geometry.sampling_grid(batch["maps"], self.spec.preprocessing.size)
        warped = geometry.warp(clips.flatten(1, 3), grid).unflatten(1, (-1, clips.shape[3]))
        streams = [
            _recoloured(own, batch["colours"]) if kind == "rgb" else _reflected(own, batch["maps"])
            for kind, own in zip(self.spec.streams, warped.split(self.spec.channels, 2), strict=True)
        ]
        return {"clips": torch.cat(streams, 2).unflatten(1, clips.shape[1:3]), "labels": batch["labels"]}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, labels = at_least_fp32(model(batch["clips"])), batch["labels"]
        losses = [
            F.cross_entropy(own, labels, label_smoothing=self.label_smoothing, reduction="sum")
            for own in logits.unbind(1)
        ]
        hits = (fused(logits, self.spec.fusion).argmax(1) == labels).sum()
        return {"loss": torch.stack(losses).sum() / counts["samples"], "top1": hits / counts["samples"]}


def _recoloured(frames: Tensor, maps: Tensor) -> Tensor:
    each = maps[:, None].expand(-1, frames.shape[1], -1, -1).flatten(0, 1)
    return recolour(frames.flatten(0, 1), each).view(frames.shape)


def _reflected(flow: Tensor, maps: Tensor) -> Tensor:
    """In a mirror, motion along the flipped axis goes the other way. Stillness is mid grey."""
    return 0.5 + (flow - 0.5) * maps.diagonal(dim1=1, dim2=2).sign()[:, None, :, None, None]
