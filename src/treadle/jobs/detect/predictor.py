"""What makes the predictions of `detect`."""

from treadle.jobkit.objects.predictor import ObjectPredictor

PREDICTOR = ObjectPredictor
