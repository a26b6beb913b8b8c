"""The network of `instance`."""

from torch import Tensor

from treadle.jobkit.objects.regions import RegionDetector
from treadle.jobs.instance.spec import InstanceSpec


class InstanceSegmenter(RegionDetector):
    """One mask serves all classes, so a rare class has the outlines of the others to learn from."""

    def __init__(self, spec: InstanceSpec, pretrained: bool) -> None:
        super().__init__(spec, pretrained, outputs=1)

    def read(self, logits: Tensor, windows: Tensor) -> Tensor:
        return logits[:, :, 0].sigmoid()
