"""Predicting objects as boxes at any angle."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from PIL import Image

from treadle.data.structures import rectangles, tracing
from treadle.jobkit.objects.prediction import Boxes, Detection
from treadle.jobkit.objects.predictor import ObjectPredictor
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.report.pictures import with_boxes


@dataclass(frozen=True)
class RotatedBoxes(Detection):
    """`corners` has the x and y of each turned box's four corners in turn, and `boxes` the upright box around it.

    `angles` are those of the longer sides, in degrees clockwise on the screen, from -90 to below 90.
    """

    corners: list[list[list[float]]]
    angles: list[float]

    def areas(self) -> list[float]:
        return [tracing.area(np.array(corners)) for corners in self.corners]

    def overlay(self, picture: Image.Image) -> Image.Image:
        return with_boxes(picture, self.corners, self.labels, self.scores, self.ids or ())


class RotatedSpec(DetectorSpec):
    outputs = (*DetectorSpec.outputs, "corners")


class RotatedPredictor(ObjectPredictor[RotatedSpec]):
    spec_type = RotatedSpec

    def prediction(self, found: Boxes, **shared: Any) -> RotatedBoxes:
        corners = cast(np.ndarray, found.rectangles)
        return RotatedBoxes(**shared, corners=corners.tolist(), angles=rectangles.angles(corners).tolist())


PREDICTOR = RotatedPredictor
