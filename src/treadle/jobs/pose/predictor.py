"""What makes the predictions of `pose`."""

from typing import Any, cast

import numpy as np

from treadle.jobkit.objects.found import Boxes
from treadle.jobkit.objects.predictor import ObjectPredictor
from treadle.jobs.pose.prediction import Poses
from treadle.jobs.pose.spec import PoseSpec


class PosePredictor(ObjectPredictor[PoseSpec]):
    spec_type = PoseSpec

    def prediction(self, found: Boxes, **shared: Any) -> Poses:
        return Poses(**shared, keypoints=cast(np.ndarray, found.keypoints).tolist(), skeleton=self.spec.skeleton)


PREDICTOR = PosePredictor
