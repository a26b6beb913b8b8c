"""Scoring the classes of videos."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor, nn

from treadle.data.arrays import Floats
from treadle.data.augment.colour import as_floats
from treadle.jobkit.classification.evaluation import ClassifyEvaluation, Guesses
from treadle.jobkit.prediction import Compute
from treadle.jobs.video.predictor import mean_over_views
from treadle.jobs.video.spec import VideoSpec
from treadle.report.figures import Figure
from treadle.report.pictures import filmstrip


class VideoEvaluation(ClassifyEvaluation):
    _spec: VideoSpec

    def answers(self, compute: Compute, pixels: Tensor) -> tuple[Sequence[Floats], list[bool]]:
        return mean_over_views(compute, self._spec, pixels)

    def final_figures(self, model: nn.Module, results: list[Guesses]) -> list[Figure]:
        """Make the last figures. Only answers about one picture are explained."""
        return self.figures(results)

    def picture(self, row: int) -> Image.Image:
        return filmstrip(
            as_floats(torch.from_numpy(self.pixels(row)[0])).flatten(0, 1), self._spec.channels[:1], most=3
        )
