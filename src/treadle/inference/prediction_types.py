"""The built-in jobs' predictions."""

from typing import TYPE_CHECKING, Any

from treadle.jobkit.classification.predictor import Classification
from treadle.jobkit.objects.prediction import Detection as Detection
from treadle.jobs.anomaly.predictor import Inspection
from treadle.jobs.face.predictor import Embedding
from treadle.jobs.instance.predictor import Instances
from treadle.jobs.multitask.predictor import Targets
from treadle.jobs.pose.predictor import Poses
from treadle.jobs.rotated.predictor import RotatedBoxes
from treadle.jobs.segment.predictor import Segmentation
from treadle.jobs.track.prediction import Trajectory

if TYPE_CHECKING:

    class AnyPrediction(
        Classification, Embedding, Inspection, Instances, Poses, RotatedBoxes, Segmentation, Targets, Trajectory
    ):
        """To a type checker, the prediction of a model whose job is not named: it may have any job's fields."""

        scores: Any
        embedding: Any

else:
    AnyPrediction = Any
