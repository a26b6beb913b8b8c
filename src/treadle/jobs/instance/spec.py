"""What a stored model of `instance` says about itself."""

from treadle.jobkit.objects.spec import DetectorSpec


class InstanceSpec(DetectorSpec):
    outputs = (*DetectorSpec.outputs, "masks")
