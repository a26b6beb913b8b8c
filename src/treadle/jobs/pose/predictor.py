"""Predicting objects with their keypoints."""

from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from PIL import Image

from treadle.data.structures.keypoints import Skeleton
from treadle.jobkit.objects.prediction import Boxes, Detection
from treadle.jobkit.objects.predictor import ObjectPredictor
from treadle.jobkit.objects.spec import DetectorSpec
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


class PoseSpec(DetectorSpec):
    outputs = (*DetectorSpec.outputs, "keypoints")
    skeleton: Skeleton


class PosePredictor(ObjectPredictor[PoseSpec]):
    spec_type = PoseSpec

    def prediction(self, found: Boxes, **shared: Any) -> Poses:
        return Poses(**shared, keypoints=cast(np.ndarray, found.keypoints).tolist(), skeleton=self.spec.skeleton)


PREDICTOR = PosePredictor
