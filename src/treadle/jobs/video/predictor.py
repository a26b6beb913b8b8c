"""Classifying a video by the mean over several views of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.arrays import Pixels
from treadle.data.samples import Sample
from treadle.data.sources.clips import Clip, clip_at
from treadle.data.sources.images import DamagedImageError
from treadle.data.sources.preprocessors import Preprocessor
from treadle.errors import UserError
from treadle.jobkit.classification.predictor import Classification, classification
from treadle.jobkit.prediction import Compute, Input, Predictor, clips_of, is_mostly
from treadle.jobs.video.batches import Frames, files_behind
from treadle.jobs.video.layouts import Footage, Partners, require_streams, streams_of
from treadle.jobs.video.spec import VideoSpec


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


class VideoPredictor(Predictor[VideoSpec]):
    """Its graph gives probabilities and, with the option `embeddings`, each network's features of each segment."""

    spec_type = VideoSpec
    network_options = ("embeddings", "fusion")
    takes_clips = True

    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Classification]:
        clips, second_stream = list(clips_of(inputs)), self.options.second_stream
        load = partial(self._load, Partners(second_stream) if second_stream else None, len(clips) == 1)
        for (path, _), views in zip(clips, self.context.in_threads(load, clips, "Predicting", large=True), strict=True):
            if isinstance(views, DamagedImageError):
                self.context.skips.add(path or Path(), str(views))
                continue
            ((chances,), *features), (unfamiliar,) = mean_over_views(compute, self.spec, views[None])
            embedding = np.concatenate([segments[0].mean(0) for segments in features]) if features else None
            yield classification(path, self, unfamiliar, chances, embedding)

    def _load(
        self, partners: Partners | None, is_alone: bool, source: tuple[Path | None, Clip]
    ) -> Pixels | DamagedImageError:
        path, streams = source[0], [source[1]]
        if partners and is_alone and len(partners.all) == 1:
            streams.append(clip_at(partners.all[0], prefers_flow=True))
        elif partners and path:
            streams.append(clip_at(partners.of(path), prefers_flow=True))
        elif len(self.spec.streams) > 1:
            raise UserError("This model takes two streams. Give each input's other clip with --second-stream.")
        try:
            require_streams(["flow" if clip.is_flow else "rgb" for clip in streams], self.spec.streams, path)
            return Viewer(self.spec, self.context.max_pixels, self.options.clips, self.options.crops).views(streams)
        except DamagedImageError as error:
            return error


def mean_over_views(compute: Compute, spec: VideoSpec, pixels: Any) -> tuple[list[np.ndarray], list[bool]]:
    """Average each output over a batch of videos' views, and say which videos are unfamiliar.

    One view goes through at a time, so more take no more memory.
    """
    by_view, flags = zip(*(spec.split_flags(compute(pixels[:, view])) for view in range(pixels.shape[1])), strict=True)
    chances, *features = map(np.stack, zip(*by_view, strict=True))
    calibration = spec.calibration()
    # The mean is of the network's own probabilities, so that calibrating changes no answer.
    mean = calibration.of_classes(calibration.inverse().of_classes(chances).mean(axis=0))
    return [mean, *(values.mean(axis=0) for values in features)], list(map(is_mostly, zip(*flags, strict=True)))


PREDICTOR = VideoPredictor
