"""Predicted objects with their keypoints."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from treadle.data.structures.keypoints import Skeleton
from treadle.jobkit.objects.prediction import Detection
from treadle.report.pictures import with_keypoints

LEAST_SCORE_DRAWN = 0.2


@dataclass(frozen=True)
class Poses(Detection):
    """Boxes with `keypoints` each: an x, a y and a score for each of `skeleton.names`."""

    keypoints: list[list[list[float]]]
    skeleton: Skeleton = field(repr=False)

    def plain(self) -> dict[str, Any]:
        return {name: value for name, value in super().plain().items() if name != "skeleton"}

    def overlay(self, picture: Image.Image) -> Image.Image:
        points = np.reshape(self.keypoints, (-1, len(self.skeleton.names), 3))
        shown = points[..., 2] >= LEAST_SCORE_DRAWN
        return with_keypoints(super().overlay(picture), points[..., :2], shown, self.skeleton.edges)
