"""What makes the predictions of `search`."""

from treadle.jobkit.classification.predictor import ClassPredictor

PREDICTOR = ClassPredictor
