"""What makes the predictions of `instance`."""

from typing import Any, cast

import numpy as np

from treadle.jobkit.objects.found import Boxes
from treadle.jobkit.objects.predictor import ObjectPredictor
from treadle.jobs.instance.prediction import Instances
from treadle.jobs.instance.spec import InstanceSpec


class InstancePredictor(ObjectPredictor[InstanceSpec]):
    spec_type = InstanceSpec

    def prediction(self, found: Boxes, **shared: Any) -> Instances:
        return Instances(**shared, runs=list(cast(np.ndarray, found.masks)))


PREDICTOR = InstancePredictor
