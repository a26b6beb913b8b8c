"""What all detectors share: a feature pyramid, and the form of their results."""

from abc import ABC, abstractmethod

import torch.nn.functional as F
from torch import Tensor, nn

from treadle.jobkit.objects.spec import DetectorSpec
from treadle.nn import catalog
from treadle.nn.backbone import MapBackbone
from treadle.nn.layers import convolution
from treadle.nn.network import Network


class Detector(Network, ABC):
    """A backbone under a top-down pyramid of `width` channels. Images are RGB between 0 and 1."""

    def __init__(self, spec: DetectorSpec, pretrained: bool) -> None:
        super().__init__()
        self.spec = spec
        self.backbone: MapBackbone = catalog.map_backbone(spec, pretrained, spec.strides)
        channels = self.backbone.channels
        self.width = 192 if channels[-1] > 512 else 96
        self.laterals = nn.ModuleList(convolution(count, self.width, kernel=1) for count in channels)
        self.mergers = nn.ModuleList(convolution(self.width, self.width) for _ in channels)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        """A map per stride, the finest first."""
        stages = self.backbone.encode(images)
        maps: list[Tensor] = []
        for stage, lateral, merger in reversed(list(zip(stages, self.laterals, self.mergers, strict=True))):
            level = lateral(stage)
            maps.insert(0, merger(level + F.interpolate(maps[0], level.shape[2:]) if maps else level))
        return maps

    @abstractmethod
    def detect(self, images: Tensor, overlap: float | None = None, least: float = 0) -> tuple[Tensor, ...]:
        """A `Found`, then any further `outputs` of the spec.

        `overlap` replaces the network's own in suppression. What scores below `least` may be left out, to save time.
        """
