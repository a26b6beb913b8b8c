"""Classifying a video by the mean over several views of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from treadle.data.augment.geometry import Floats
from treadle.data.listing import Samples
from treadle.data.samples import Sample
from treadle.data.sources.clips import Clip
from treadle.data.sources.store import Pixels, Preprocessor, Store
from treadle.errors import UserError
from treadle.jobkit.classification.evaluation import ClassifyEvaluation, Guesses
from treadle.report.figures import Figure
from treadle.report.pictures import filmstrip
from treadle.tasks.video.batches import as_clips
from treadle.tasks.video.frames import Frames, files_behind
from treadle.tasks.video.layouts import Footage, streams_of
from treadle.tasks.video.model import fused
from treadle.tasks.video.recipe import Fusion, Views
from treadle.tasks.video.spec import VideoSpec


@dataclass(frozen=True)
class Viewer(Preprocessor):
    """Loads `clips` evenly spread samplings of a video, each in `crops` crops from one end to the other."""

    spec: VideoSpec
    max_pixels: int
    clips: int
    crops: int

    @property
    def shape(self) -> tuple[int, ...]:
        spec = self.spec
        return self.clips * self._crops, spec.segments, spec.frames, *spec.preprocessing.size[::-1], sum(spec.channels)

    @property
    def _crops(self) -> int:
        return 1 if self.spec.preprocessing.whole else self.crops

    def sources(self, sample: Sample[Footage]) -> list[Path]:
        return files_behind(sample)

    def load(self, sample: Sample[Footage]) -> Pixels:
        return self.views(streams_of(sample))

    def views(self, streams: Sequence[Clip]) -> Pixels:
        inputs = self.spec.preprocessing
        framing = inputs.framing(self.max_pixels)
        places = np.linspace(0, 1, self._crops) if self._crops > 1 else [0.5]
        numbers = self.spec.sampled([len(streams[0])] * self.clips, (np.arange(self.clips)[:, None] + 0.5) / self.clips)
        wanted, order = np.unique(numbers, return_inverse=True)
        frames = Frames(framing.decoder, inputs.size, tuple(self.spec.channels)).of(
            streams, wanted.tolist(), lambda image: np.stack([framing.fit_part(image, place) for place in places])
        )
        return np.stack(list(frames), axis=1)[:, order.ravel()].reshape(self.shape)


def fusion_for(spec: VideoSpec, options: Views) -> Fusion | None:
    if options.fusion and spec.fusion in (None, "joint"):
        raise UserError("--fusion needs a model of two networks, and this has one. Leave it out.")
    return options.fusion or spec.fusion


def log_probabilities(model: nn.Module, pixels: Tensor, fusion: Fusion | None) -> Floats:
    """For a batch of videos' views. One view goes through at a time, so more of them take no more memory."""
    each = [fused(model(as_clips(view)).cpu().double(), fusion) for view in pixels.unbind(1)]
    return torch.stack(each).mean(0).clamp(min=1e-300).log().numpy()


class VideoEvaluation(ClassifyEvaluation):
    def __init__(
        self,
        spec: VideoSpec,
        fusion: Fusion | None,
        store: Store,
        samples: Samples[Any],
        batch_size: int,
        device: torch.device,
    ) -> None:
        super().__init__(store, samples, spec.classes, batch_size, device)
        self._fusion, self._channels = fusion, spec.channels

    def log_probabilities(self, model: nn.Module, pixels: Tensor) -> Floats:
        return log_probabilities(model, pixels, self._fusion)

    def final_figures(self, model: nn.Module, results: list[Guesses]) -> list[Figure]:
        """Only answers about one picture are explained."""
        return self.figures(results)

    def picture(self, row: int) -> Image.Image:
        return filmstrip(as_clips(torch.from_numpy(self.pixels(row)[0])).flatten(0, 1), self._channels[:1], most=3)
