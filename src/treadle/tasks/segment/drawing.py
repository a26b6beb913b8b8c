from treadle.tasks.segment.prediction import Segmentation, colours, segmentation  # noqa: F401
