"""The feature pyramid that all detectors share, and Treadle's own detector on it."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.config.recipe import JOINED
from treadle.engine.devices import at_least_fp32
from treadle.jobkit.objects import joining
from treadle.jobkit.objects.joining import PixelBranch
from treadle.jobkit.objects.selection import Found, best_boxes
from treadle.jobkit.objects.spec import NMS_OVERLAP, DetectorSpec
from treadle.nn import catalog
from treadle.nn.backbone import MapBackbone, SimplePyramid
from treadle.nn.layers import convolution
from treadle.nn.network import Network

# An untrained cell proposes a box this many strides wide, so each map starts out best at objects of its own size.
USUAL_BOX_IN_STRIDES = 4
MOST_LOG_GROWTH = 5
FIRST_SCORE = 0.01


class Detector(Network, ABC):
    """A backbone under a top-down pyramid of `width` channels. Images are RGB between 0 and 1."""

    def __init__(self, spec: DetectorSpec, pretrained: bool) -> None:
        super().__init__()
        self.spec = spec
        is_joined = spec.network == JOINED
        self.backbone: MapBackbone = catalog.map_backbone(spec, pretrained, spec.strides, is_deep=is_joined)
        self.branch = PixelBranch(self.backbone.channels[-1]) if is_joined else None
        channels = joining.CHANNELS[-len(spec.strides) :] if is_joined else self.backbone.channels
        self.width = joining.WIDTH if is_joined else 192 if channels[-1] > 512 else 96
        self.laterals = nn.ModuleList(convolution(count, self.width, kernel=1) for count in channels)
        self.mergers = nn.ModuleList(convolution(self.width, self.width) for _ in channels)

    def backbone_features(self, inputs: Tensor) -> Tensor:
        return cast(SimplePyramid, self.backbone).tokens(inputs)

    def pyramid(self, images: Tensor, features: Tensor | None = None) -> list[Tensor]:
        """Compute a map per stride, the finest first. Cached `features` stand in for the backbone's tokens."""
        if self.branch is None:
            stages = self.backbone.encode(images)
        else:
            tokens = self.backbone_features(images) if features is None else features
            stages = self.branch(images, tokens)[-len(self.spec.strides) :]
        maps: list[Tensor] = []
        for stage, lateral, merger in reversed(list(zip(stages, self.laterals, self.mergers, strict=True))):
            level = lateral(stage)
            maps.insert(0, merger(level + F.interpolate(maps[0], level.shape[2:]) if maps else level))
        return maps

    @abstractmethod
    def detect(self, images: Tensor, overlap: float | None = None, least: float = 0) -> tuple[Tensor, ...]:
        """Return a `Found`, then any further `outputs` of the spec.

        `overlap` replaces the network's own in suppression. What scores below `least` may be left out, to save time.
        """


class Level(NamedTuple):
    stride: int
    rows: int
    columns: int


class Proposals(NamedTuple):
    """Over the cells of all `levels` in turn: logits (batch, cells, classes), boxes (batch, cells, 4), centres."""

    logits: Tensor
    boxes: Tensor
    centres: Tensor
    levels: list[Level]


class OneStage(Detector):
    class_weights: tuple[str, ...] = ("classify.",)
    numbers_in_a_box = 4

    def __init__(self, spec: DetectorSpec, pretrained: bool) -> None:
        super().__init__(spec, pretrained)
        # The maps share their convolutions, so that an object seen at one size is known at all. Their statistics
        # differ, so each has its own BatchNorm.
        self.tower = nn.ModuleList(nn.Conv2d(self.width, self.width, 3, padding=1, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(nn.BatchNorm2d(self.width) for _ in range(len(spec.strides) * len(self.tower)))
        self.classify = nn.Conv2d(self.width, len(spec.classes), 1)
        self.locate = nn.Conv2d(self.width, self.numbers_in_a_box, 1)
        for layer, bias in ((self.classify, math.log(FIRST_SCORE / (1 - FIRST_SCORE))), (self.locate, 0)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, bias)  # type: ignore[arg-type]

    def forward(self, images: Tensor, features: Tensor | None = None) -> Proposals:
        return self.propose(self.pyramid(images, features))

    def propose(self, maps: list[Tensor]) -> Proposals:
        logits, boxes, centres, levels = [], [], [], []
        norms = iter(self.norms)
        for stride, hidden in zip(self.spec.strides, maps, strict=True):
            for layer in self.tower:
                hidden = next(norms)(layer(hidden)).relu_()
            level = Level(stride, *hidden.shape[2:])
            x, y = ((torch.arange(n, device=hidden.device) + 0.5) * stride for n in (level.columns, level.rows))
            centre = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)
            logits.append(_per_cell(self.classify(hidden)))
            boxes.append(self.decode(_per_cell(self.locate(hidden)), centre, stride))
            centres.append(centre)
            levels.append(level)
        return Proposals(torch.cat(logits, 1), torch.cat(boxes, 1), torch.cat(centres), levels)

    def decode(self, located: Tensor, centres: Tensor, stride: int) -> Tensor:
        """Turn the outputs of one map's cells into boxes in the input's pixels."""
        shift, growth = located.split(2, -1)
        middle = centres + shift * stride
        half = growth.clamp(max=MOST_LOG_GROWTH).exp() * (stride * USUAL_BOX_IN_STRIDES / 2)
        return torch.cat([middle - half, middle + half], -1)

    def detect(self, images: Tensor, overlap: float | None = None, least: float = 0) -> tuple[Tensor, ...]:
        return self.select(self(images), overlap, least)

    def select(self, proposals: Proposals, overlap: float | None, least: float) -> Found:
        scores, most = proposals.logits.sigmoid(), self.spec.max_detections
        return best_boxes(scores, proposals.boxes, most, overlap or NMS_OVERLAP, least)


def _per_cell(outputs: Tensor) -> Tensor:
    return at_least_fp32(outputs).flatten(2).transpose(1, 2)
