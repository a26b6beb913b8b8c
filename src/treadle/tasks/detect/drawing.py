from treadle.tasks.detect.prediction import Detection  # noqa: F401
