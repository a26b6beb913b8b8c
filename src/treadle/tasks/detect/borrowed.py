"""torchvision's Faster R-CNN and SSD heads on the shared pyramid. Their steps have dynamic shapes."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD, SSDHead
from torchvision.ops import MultiScaleRoIAlign, box_iou

from treadle.engine.devices import widened
from treadle.tasks.detect.model import LEAST_SCORE, Detector, Found
from treadle.tasks.detect.spec import DetectorSpec

Targets = list[dict[str, Tensor]]
ANCHOR_IN_STRIDES = (2.5, 4, 6)


class Borrowed(Detector):
    """With `targets`, whose labels count from 1, it returns losses; without, torchvision's detections."""

    def forward(self, images: Tensor, targets: Targets | None = None) -> Any:
        maps = [widened(level) for level in self.pyramid(images)]
        # Their box arithmetic takes the type of its inputs, and half precision is too coarse for it.
        with torch.autocast(images.device.type, enabled=False):
            return self._heads(ImageList(images, [images.shape[2:]] * len(images)), maps, targets)

    @abstractmethod
    def _heads(self, images: ImageList, maps: list[Tensor], targets: Targets | None) -> Any: ...

    def detect(self, images: Tensor) -> list[Found]:
        return [Found(found["boxes"], found["labels"] - 1, found["scores"]) for found in self(images)]

    def _no_backbone(self) -> nn.Module:
        stand_in: Any = nn.Identity()
        stand_in.out_channels = self.width
        return stand_in


class TwoStage(Borrowed):
    class_weights = ("heads.roi_heads.box_predictor.",)

    def __init__(self, spec: DetectorSpec, pretrained: bool) -> None:
        super().__init__(spec, pretrained)
        sizes = tuple(tuple(stride * factor for factor in ANCHOR_IN_STRIDES) for stride in spec.strides)
        self.heads = FasterRCNN(
            self._no_backbone(),
            len(spec.classes) + 1,
            rpn_anchor_generator=AnchorGenerator(sizes, ((0.5, 1.0, 2.0),) * len(sizes)),
            rpn_post_nms_top_n_train=max(1000, spec.max_detections),
            rpn_post_nms_top_n_test=spec.max_detections,
            box_roi_pool=MultiScaleRoIAlign([str(stride) for stride in spec.strides], 7, sampling_ratio=2),
            box_batch_size_per_image=128,
            box_score_thresh=LEAST_SCORE,
            box_detections_per_img=spec.max_detections,
        )

    def _heads(self, images: ImageList, maps: list[Tensor], targets: Targets | None) -> Any:
        named = {str(stride): level for stride, level in zip(self.spec.strides, maps, strict=True)}
        proposals, proposal_losses = self.heads.rpn(images, named, targets)
        detections, losses = self.heads.roi_heads(named, proposals, images.image_sizes, targets)
        return detections if targets is None else proposal_losses | losses


class SingleShot(Borrowed):
    class_weights = ("heads.head.classification_head.",)

    def __init__(self, spec: DetectorSpec, pretrained: bool) -> None:
        super().__init__(spec, pretrained)
        size, levels = spec.preprocessing.size, len(spec.strides)
        scales = [min(0.9, 3 * stride / min(size)) for stride in spec.strides] + [1.0]
        anchors = DefaultBoxGenerator([[2, 3]] * levels, scales=scales)
        self.heads = SSD(
            self._no_backbone(),
            anchors,
            size,
            len(spec.classes) + 1,
            head=SSDHead([self.width] * levels, anchors.num_anchors_per_location(), len(spec.classes) + 1),
            score_thresh=LEAST_SCORE,
            detections_per_img=spec.max_detections,
        )

    def _heads(self, images: ImageList, maps: list[Tensor], targets: Targets | None) -> Any:
        outputs, anchors = self.heads.head(maps), self.heads.anchor_generator(images, maps)
        if targets is None:
            return self.heads.postprocess_detections(outputs, anchors, images.image_sizes)
        matches = [
            self.heads.proposal_matcher(box_iou(target["boxes"], own))
            if len(target["boxes"])
            else torch.full((len(own),), -1, device=own.device)
            for target, own in zip(targets, anchors, strict=True)
        ]
        return self.heads.compute_loss(targets, outputs, anchors, matches)
