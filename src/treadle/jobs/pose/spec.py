"""What a stored model of `pose` says about itself."""

from treadle.data.structures.keypoints import Skeleton
from treadle.jobkit.objects.spec import DetectorSpec


class PoseSpec(DetectorSpec):
    outputs = (*DetectorSpec.outputs, "keypoints")
    skeleton: Skeleton
