"""An exported detector in the network's place."""

from torch import Tensor

from treadle.jobkit.objects.serving import ObjectServer
from treadle.jobkit.stand_ins import StandIn


class DetectorStandIn(StandIn):
    fixed_options = ObjectServer.fixed_options

    def detect(self, images: Tensor, overlap: float | None = None, least: float = 0) -> tuple[Tensor, ...]:
        return self.run(images)
