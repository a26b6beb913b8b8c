"""Classifying the clips that a user gives."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from treadle.data.context import DataContext
from treadle.data.sources.clips import Clip, clip_at
from treadle.data.sources.images import DamagedImageError
from treadle.data.sources.store import Pixels
from treadle.errors import UserError
from treadle.jobkit.classification.prediction import Classification, classification
from treadle.jobkit.embeddings import Embeddings, inputs_of
from treadle.jobkit.prediction import Input, clips_of
from treadle.tasks.video import layouts
from treadle.tasks.video.evaluation import Viewer, fusion_for, log_probabilities
from treadle.tasks.video.layouts import Partners
from treadle.tasks.video.recipe import (
    VideoPredictOptions,
)
from treadle.tasks.video.spec import VideoSpec


def classifications(
    network: Any, spec: VideoSpec, inputs: Sequence[Input], options: VideoPredictOptions, context: DataContext
) -> Iterator[Classification]:
    viewer, fusion = Viewer(spec, context.max_pixels, options.clips, options.crops), fusion_for(spec, options)
    clips, partners = list(clips_of(inputs)), Partners(options.second_stream) if options.second_stream else None

    def second_stream(path: Path | None) -> list[Clip]:
        if partners and len(partners.all) == len(clips) == 1:
            return [clip_at(partners.all[0], prefers_flow=True)]
        if partners and path:
            return [clip_at(partners.of(path), prefers_flow=True)]
        if len(spec.streams) > 1:
            raise UserError("This model takes two streams. Give each input's other clip with --second-stream.")
        return []

    def load(source: tuple[Path | None, Clip]) -> Pixels | DamagedImageError:
        path, streams = source[0], [source[1], *second_stream(source[0])]
        try:
            layouts.require_streams(["flow" if clip.is_flow else "rgb" for clip in streams], spec.streams, path)
            return viewer.views(streams)
        except DamagedImageError as error:
            return error

    for (path, _), views in zip(clips, context.in_threads(load, clips, "Predicting", large=True), strict=True):
        if isinstance(views, DamagedImageError):
            context.skips.add(path or Path(), str(views))
        else:
            with inputs_of(*network.heads) as pooled:
                (scores,) = log_probabilities(network, torch.from_numpy(views)[None].to(context.device), fusion)
            embedding = _embedding(pooled, len(network.heads)) if options.embeddings else None
            yield classification(path, scores, spec.classes, options.top_k, embedding)


def _embedding(pooled: list[Embeddings], networks: int) -> Embeddings:
    """Each network's mean over the views and their segments, side by side."""
    return np.concatenate([np.mean(pooled[own::networks], axis=(0, 1, 2)) for own in range(networks)])
