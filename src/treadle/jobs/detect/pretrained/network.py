"""One of the library's detectors as a Treadle network. It trains by the library's own loss."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision.ops import box_convert

from treadle.data.arrays import GREY
from treadle.engine.devices import at_least_fp32
from treadle.engine.workarounds import Replacing
from treadle.jobkit.objects.selection import Found, best_boxes
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.jobs.detect.pretrained import checkpoints, library
from treadle.jobs.detect.pretrained.blueprint import STRIDE, Blueprint
from treadle.nn.backbone import Backbone
from treadle.nn.network import Network

CLASS_LAYER = re.compile("class_labels_classifier|class_embed|enc_score_head")
# Each object has one query, so these detectors suppress nothing unless asked to.
NO_SUPPRESSION = 1.0


class LibraryBackbone(Backbone):
    def lr_scales(self, layer_decay: float) -> dict[nn.Parameter, float]:
        """Give each layer its share of the rate.

        The library's modules do not list their layers, but they number them, and the embeddings come first.
        """
        depths = {parameter: _depth(name) for name, parameter in self.named_parameters()}
        last = max(depth or 0 for depth in depths.values())
        return {parameter: layer_decay ** (last - depth) for parameter, depth in depths.items() if depth is not None}


def _depth(name: str) -> int | None:
    if numbered := re.search(r"(?:layer|stages)\.?(\d+)", name):
        return int(numbered[1]) + 1
    return None if name.startswith("layernorm") else 0


class PretrainedDetector(Network):
    """A call returns the loss for each image's `boxes`. A label of -1 marks one that only pads them."""

    def __init__(self, spec: DetectorSpec, blueprint: Blueprint, pretrained: bool) -> None:
        super().__init__()
        self.spec, self.blueprint, rows = spec, blueprint, blueprint.rows(spec.classes)
        model: Any = library.build(blueprint, len(rows))
        if pretrained:
            weights = library.rename_weights(blueprint, checkpoints.weights(spec.network))
            for name in filter(CLASS_LAYER.search, weights):
                weights[name] = _for_classes(weights[name], rows, len(blueprint.labels))
            model.load_state_dict(weights)
        model.loss_function = partial(_guard_loss, model.loss_function)
        self.backbone: Backbone = self._lifted_backbone(model)
        self.heads = model
        self.class_weights = tuple(filter(CLASS_LAYER.search, self.state_dict()))

    def _lifted_backbone(self, model: nn.Module) -> Backbone:
        """Take the backbone out of the model's own modules.

        The model still calls it, but no longer lists it, so its weights are stored once and as `backbone.`.
        """
        path, _, name = self.blueprint.family.backbone.rpartition(".")
        owner = model.get_submodule(path)
        backbone = LibraryBackbone(owner.get_submodule(name), self.spec.preprocessing)
        delattr(owner, name)
        vars(owner)[name] = backbone
        for name, parameter in backbone.named_parameters():
            parameter.requires_grad_(not name.startswith(self.blueprint.family.frozen))
        return backbone

    def lr_scales(self, layer_decay: float) -> dict[nn.Parameter, float]:
        faster = dict.fromkeys(self._class_parameters(), self.blueprint.family.class_lr_factor)
        # A run that began on padded pictures has one rate for its whole head, and its optimiser's state is laid out so.
        factor = self.blueprint.family.decoder_lr_factor if self.spec.stretches else 1
        slower = {parameter: factor for name, parameter in self.heads.named_parameters() if "model.decoder." in name}
        return super().lr_scales(layer_decay) | slower | faster

    def _class_parameters(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.named_parameters() if name in self.class_weights]

    def _inputs(self, images: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Return the model's arguments, and the width and height, twice over, of which its boxes are shares."""
        inputs = {"pixel_values": self.backbone.normalise(images)}
        if not self.blueprint.masks_padding:
            return inputs, images.new_tensor([images.shape[3], images.shape[2]] * 2)
        # Padding is known by its colour, so that an exported graph needs no second input.
        is_picture = ((images - GREY).abs().amax(1) > 1 / 255).float()
        columns, rows = _up_to_the_last(is_picture.amax(1)), _up_to_the_last(is_picture.amax(2))
        extents = torch.stack([columns.sum(1), rows.sum(1)] * 2, 1)[:, None]
        return inputs | {"pixel_mask": rows[:, :, None] * columns[:, None]}, extents

    def forward(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        inputs, extents = self._inputs(images)
        shares = box_convert(boxes / extents, "xyxy", "cxcywh")
        targets = [
            {"boxes": corners[numbers >= 0], "class_labels": numbers[numbers >= 0]}
            for corners, numbers in zip(shares, labels, strict=True)
        ]
        loss = self.heads(**inputs, labels=targets).loss
        # Without any object nothing is denoised, and other processes would wait for those embeddings' gradient.
        return loss + 0 * sum(parameter.sum() for parameter in self._class_parameters())

    def detect(self, images: Tensor, overlap: float | None = None, least: float = 0) -> Found:
        inputs, extents = self._inputs(images)
        with _exportable() if torch.compiler.is_exporting() else nullcontext():
            outputs = self.heads(**inputs)
        scores = outputs.logits.softmax(2) if self.blueprint.family.has_softmax else outputs.logits.sigmoid()
        boxes = box_convert(outputs.pred_boxes, "cxcywh", "xyxy") * extents
        class_scores = scores[..., : len(self.spec.classes)]
        return best_boxes(class_scores, boxes, self.spec.max_detections, overlap or NO_SUPPRESSION, least)


def _exportable() -> Replacing:
    """Make the library's code exportable, for a while.

    RT-DETR and D-FINE assert by an operator that ONNX lacks, and would fix the batch by a `len` that they ignore.
    """

    def length(tensor: Tensor) -> Any:
        rows: Any = tensor.shape[0]
        return rows.node.hint if isinstance(rows, torch.SymInt) else rows

    return Replacing({Tensor._is_all_true: Tensor.all, Tensor.__len__: length})


def _up_to_the_last(marks: Tensor) -> Tensor:
    """Mark, in each row, ones up to its last 1, and for at least one cell of the backbone's map."""
    places = torch.arange(1, marks.shape[1] + 1, device=marks.device, dtype=marks.dtype)
    return (places <= (marks * places).amax(1, keepdim=True).clamp(min=STRIDE)).float()


def _for_classes(trained: Tensor, rows: Sequence[int | None], labels: int) -> Tensor:
    """Adapt the class weights to other classes.

    A new class starts as the mean of the trained ones. A last row, for no object or for padding, stays last.
    """
    chosen = [trained[:labels].mean(0) if row is None else trained[row] for row in rows]
    return torch.stack([*chosen, *trained[labels:]])


def _guard_loss(
    loss_function: Callable[..., Any], logits: Tensor, labels: Any, device: Any, boxes: Tensor, *more: Any, **named: Any
) -> tuple[Tensor, ...]:
    """Compute the library's loss in full precision.

    It raises an error on what is not finite, and a step should be skipped.
    """

    def cleaned(tensor: Tensor) -> Tensor:
        return at_least_fp32(tensor).nan_to_num(0, 0, 0) if tensor.is_floating_point() else tensor

    zero_if_finite = (logits * 0).sum() + (boxes * 0).sum()
    logits, boxes, more, named = tree_map_only(Tensor, cleaned, (logits, boxes, more, named))
    # RF-DETR's counts boxes over processes, which would hang a step that one of them tries alone.
    alone = Replacing({dist.all_reduce: lambda count, **_: count.mul_(dist.get_world_size())})
    with torch.autocast(device.type, enabled=False), alone:
        loss, *details = loss_function(logits, labels, device, boxes, *more, **named)
    return loss + zero_if_finite, *details
