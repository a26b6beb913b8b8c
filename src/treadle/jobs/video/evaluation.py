"""Scoring the classes of videos."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from treadle.data.arrays import Floats
from treadle.data.augment.colour import as_floats
from treadle.data.listing import Samples
from treadle.data.sources.store import Store
from treadle.jobkit.classification.evaluation import ClassifyEvaluation, Guesses
from treadle.jobkit.graphs import ComputeFor
from treadle.jobkit.prediction import Compute
from treadle.jobs.video.predictor import mean_over_views
from treadle.jobs.video.spec import VideoSpec
from treadle.report.figures import Figure
from treadle.report.pictures import filmstrip


class VideoEvaluation(ClassifyEvaluation):
    def __init__(
        self,
        compute_for: ComputeFor,
        spec: VideoSpec,
        store: Store,
        samples: Samples[Any],
        batch_size: int,
        device: torch.device,
    ) -> None:
        super().__init__(compute_for, store, samples, spec.classes, batch_size, device)
        self._channels = spec.channels

    def probabilities(self, compute: Compute, pixels: Tensor) -> Floats:
        return mean_over_views(compute, pixels)[0]

    def final_figures(self, model: nn.Module, results: list[Guesses]) -> list[Figure]:
        """Make the last figures. Only answers about one picture are explained."""
        return self.figures(results)

    def picture(self, row: int) -> Image.Image:
        return filmstrip(as_floats(torch.from_numpy(self.pixels(row)[0])).flatten(0, 1), self._channels[:1], most=3)
