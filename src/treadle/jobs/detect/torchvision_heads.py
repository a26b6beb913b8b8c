"""torchvision's Faster R-CNN and SSD heads on the shared pyramid.

They train by torchvision's code, with dynamic shapes. They predict in static ones, so that they can be exported.
"""

import math
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD, SSDHead
from torchvision.ops import MultiScaleRoIAlign, box_iou, roi_align
from torchvision.ops.poolers import LevelMapper

from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32
from treadle.engine.objective import Forward, Objective
from treadle.jobkit.objects.model import Detector
from treadle.jobkit.objects.selection import Found, best_boxes, rows_of, suppress_overlaps
from treadle.jobkit.objects.spec import DetectorSpec

TorchvisionTargets = list[dict[str, Tensor]]
ANCHOR_IN_STRIDES = (2.5, 4, 6)


class LibraryLosses(Objective):
    """They are means over whatever each part of a batch holds, and match boxes on the host."""

    capturable = False

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        loss = model(batch["images"], batch["boxes"], batch["labels"])
        return {"loss": loss * len(batch["images"]) / counts["samples"]}


class TorchvisionDetector(Detector):
    """A call returns the summed losses for each image's `boxes`. A label of -1 marks one that only pads them."""

    def forward(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        return self._loss(images, [at_least_fp32(level) for level in self.pyramid(images)], boxes, labels)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _loss(self, images: Tensor, maps: list[Tensor], boxes: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss, without compiling it.

        Its shapes follow the number of boxes, and each new one would be compiled anew.
        """
        targets = [
            {"boxes": corners[numbers >= 0], "labels": numbers[numbers >= 0] + 1}
            for corners, numbers in zip(boxes, labels, strict=True)
        ]
        # Their box arithmetic takes the type of its inputs, and half precision is too coarse for it.
        with torch.autocast(images.device.type, enabled=False):
            first, *others = self._losses(ImageList(images, [images.shape[2:]] * len(images)), maps, targets).values()
        return sum(others, first)

    @abstractmethod
    def _losses(self, images: ImageList, maps: list[Tensor], targets: TorchvisionTargets) -> dict[str, Tensor]: ...

    def _anchors(self, generator: nn.Module, images: Tensor, maps: list[Tensor]) -> Tensor:
        """Return the anchors of one image, which all share."""
        return generator(ImageList(images[:1], [images.shape[2:]]), maps)[0]

    def _decoded(self, coder: Any, shifts: Tensor, anchors: Tensor, images: Tensor) -> Tensor:
        """Return the anchors moved by their shifts, and cut at the input's edges."""
        moves, growths = (shifts / shifts.new_tensor(coder.weights)).split(2, -1)
        sides = anchors[..., 2:] - anchors[..., :2]
        centres = anchors[..., :2] + (moves + 0.5) * sides
        halves = growths.clamp(max=coder.bbox_xform_clip).exp() * sides / 2
        corners = torch.cat([centres - halves, centres + halves], -1)
        return corners.clamp(min=0).minimum(corners.new_tensor([images.shape[3], images.shape[2]] * 2))

    def _no_backbone(self) -> nn.Module:
        stand_in: Any = nn.Identity()
        stand_in.out_channels = self.width
        return stand_in


class TwoStage(TorchvisionDetector):
    class_weights = ("heads.roi_heads.box_predictor.",)

    def row_meanings(self, name: str, rows: int, classes: Sequence[str]) -> list[Hashable]:
        return list(product([None, *classes], range(rows // (len(classes) + 1))))

    def __init__(self, spec: DetectorSpec, pretrained: bool) -> None:
        super().__init__(spec, pretrained)
        sizes = tuple(tuple(stride * factor for factor in ANCHOR_IN_STRIDES) for stride in spec.strides)
        self.heads = FasterRCNN(
            self._no_backbone(),
            len(spec.classes) + 1,
            rpn_anchor_generator=AnchorGenerator(sizes, ((0.5, 1.0, 2.0),) * len(sizes)),
            rpn_post_nms_top_n_train=max(1000, spec.max_detections),
            box_roi_pool=MultiScaleRoIAlign([str(stride) for stride in spec.strides], 7, sampling_ratio=2),
            box_batch_size_per_image=128,
        )

    def _losses(self, images: ImageList, maps: list[Tensor], targets: TorchvisionTargets) -> dict[str, Tensor]:
        named = {str(stride): level for stride, level in zip(self.spec.strides, maps, strict=True)}
        proposals, proposal_losses = self.heads.rpn(images, named, targets)
        return proposal_losses | self.heads.roi_heads(named, proposals, images.image_sizes, targets)[1]

    def detect(self, images: Tensor, overlap: float | None = None, least: float = 0) -> Found:
        maps, heads = self.pyramid(images), self.heads.roi_heads
        regions = self._regions(images, maps)
        logits, shifts = heads.box_predictor(heads.box_head(self._pooled(maps, regions.boxes)))
        per_region = -1, regions.scores.shape[1], len(self.spec.classes) + 1
        boxes = self._decoded(heads.box_coder, shifts.reshape(*per_region, 4), regions.boxes[:, :, None], images)
        scores = logits.reshape(per_region).softmax(2) * (regions.scores > 0)[..., None]
        most = self.spec.max_detections
        return best_boxes(scores[:, :, 1:], boxes[:, :, 1:], most, overlap or heads.nms_thresh, least)

    def _regions(self, images: Tensor, maps: list[Tensor]) -> Found:
        rpn, levels = self.heads.rpn, []
        anchors = self._anchors(rpn.anchor_generator, images, maps)
        for level, (logits, shifts) in enumerate(zip(*rpn.head(maps), strict=True)):
            logits, shifts = logits.permute(0, 2, 3, 1).flatten(1), shifts.permute(0, 2, 3, 1).flatten(1)
            level_anchors, anchors = anchors[: logits.shape[1]], anchors[logits.shape[1] :]
            logits, picks = logits.topk(min(rpn.pre_nms_top_n(), logits.shape[1]))
            boxes = self._decoded(
                rpn.box_coder, rows_of(shifts.unflatten(1, (-1, 4)), picks), level_anchors[picks], images
            )
            has_area = (boxes[..., 2:] - boxes[..., :2]).amin(2) >= rpn.min_size
            levels.append((boxes, torch.full_like(picks, level), logits.sigmoid() * has_area))
        candidates = Found(*(torch.cat(parts, 1) for parts in zip(*levels, strict=True)))
        return suppress_overlaps(candidates, self.spec.max_detections, rpn.nms_thresh)

    def _pooled(self, maps: list[Tensor], boxes: Tensor) -> Tensor:
        """Pool each region's features. Each region is pooled from every map, and keeps that of its size."""
        image = torch.arange(boxes.shape[0], device=boxes.device)[:, None, None].expand(-1, boxes.shape[1], 1)
        regions = torch.cat([image.to(boxes), boxes], 2).flatten(0, 1)
        levels = LevelMapper(*(round(math.log2(self.spec.strides[end])) for end in (0, -1)))([regions[:, 1:]])
        pooled = [
            roi_align(level, regions, 7, 1 / stride, sampling_ratio=2) * (levels == number)[:, None, None, None]
            for number, (stride, level) in enumerate(zip(self.spec.strides, maps, strict=True))
        ]
        return sum(pooled[1:], pooled[0])


class SingleShot(TorchvisionDetector):
    class_weights = ("heads.head.classification_head.",)

    def row_meanings(self, name: str, rows: int, classes: Sequence[str]) -> list[Hashable]:
        return list(product(range(rows // (len(classes) + 1)), [None, *classes]))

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
        )

    def _losses(self, images: ImageList, maps: list[Tensor], targets: TorchvisionTargets) -> dict[str, Tensor]:
        outputs, anchors = self.heads.head(maps), self.heads.anchor_generator(images, maps)
        matches = [
            self.heads.proposal_matcher(box_iou(target["boxes"], image_anchors))
            if len(target["boxes"])
            else torch.full((len(image_anchors),), -1, device=image_anchors.device)
            for target, image_anchors in zip(targets, anchors, strict=True)
        ]
        return self.heads.compute_loss(targets, outputs, anchors, matches)

    def detect(self, images: Tensor, overlap: float | None = None, least: float = 0) -> Found:
        maps, ssd = self.pyramid(images), self.heads
        outputs = ssd.head(maps)
        anchors = self._anchors(ssd.anchor_generator, images, maps)
        boxes = self._decoded(ssd.box_coder, outputs["bbox_regression"], anchors, images)
        scores = outputs["cls_logits"].softmax(2)[:, :, 1:]
        return best_boxes(scores, boxes, self.spec.max_detections, overlap or ssd.nms_thresh, least)
