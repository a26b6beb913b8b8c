"""What makes the predictions of `classify`."""

from treadle.jobkit.classification.predictor import ClassPredictor

PREDICTOR = ClassPredictor
