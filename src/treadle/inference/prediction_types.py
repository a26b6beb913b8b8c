"""The built-in jobs' predictions."""

from typing import TYPE_CHECKING, Any

from treadle.jobkit.classification.prediction import Classification
from treadle.jobkit.objects.prediction import Detection as Detection
from treadle.jobs.face.prediction import Embedding
from treadle.jobs.instance.prediction import Instances
from treadle.jobs.multitask.prediction import Targets
from treadle.jobs.pose.prediction import Poses
from treadle.jobs.segment.prediction import Segmentation
from treadle.jobs.track.prediction import Trajectory

if TYPE_CHECKING:

    class AnyPrediction(Classification, Embedding, Instances, Poses, Segmentation, Targets, Trajectory):
        """To a type checker, the prediction of a model whose job is not named: it may have any job's fields."""

        scores: Any
        embedding: Any

else:
    AnyPrediction = Any
