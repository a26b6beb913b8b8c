"""The network of `anomaly`: each patch's distance from the nearest good one."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.errors import UserError
from treadle.jobs.anomaly.spec import AnomalySpec
from treadle.nn import catalog, timm_models
from treadle.nn.backbone import Backbone, patch_size
from treadle.nn.network import Network

AXES = 128
BLOCKS = [-3, -1]
STRIDES = (8, 16)


def cell_of(backbone: str) -> int:
    """Return the side in pixels of the patches that a backbone describes."""
    model = timm_models.look_up(backbone)[0]
    if catalog.maps_need_one_size(model):
        raise UserError(f"--backbone {backbone} takes one size only, and anomaly keeps each shape. Choose another.")
    return patch_size(model) or STRIDES[-1]


class Tokens(Backbone):
    """A plain transformer's patch tokens after some of its last blocks, as maps."""

    def _compute(self, normalised: Tensor, *more: Any, **arguments: Any) -> list[Tensor]:
        body: Any = self.body
        blocks = [max(0, len(body.feature_info) + block) for block in BLOCKS]
        return body.forward_intermediates(normalised, indices=blocks, norm=True, intermediates_only=True)


class PatchBank(Network):
    """From RGB between 0 and 1, with sides that are multiples of a cell, to the heat of each cell.

    The columns of `bank` are good patches along their main `axes`, from their `centre`, and `half_lengths` has half of
    each one's squared length. What of a patch lies along no such axis counts in full.
    """

    centre: Tensor
    axes: Tensor
    bank: Tensor
    half_lengths: Tensor
    threshold: Tensor
    class_weights = ("centre", "axes", "bank", "half_lengths", "threshold")

    def __init__(self, spec: AnomalySpec, pretrained: bool) -> None:
        super().__init__()
        self.backbone: Backbone
        if patch_size(catalog.model_of(spec)):
            body = catalog.create(spec, pretrained, num_classes=0, dynamic_img_size=True, img_size=None)
            self.backbone = Tokens(body, spec.preprocessing)
            width = len(BLOCKS) * self.backbone.feature_info[-1]["num_chs"]
        else:
            self.backbone = catalog.map_backbone(spec, pretrained, STRIDES)
            width = sum(self.backbone.channels)
        axes = min(AXES, width)
        for name, shape in {
            "centre": (width,),
            "axes": (width, axes),
            "bank": (axes, spec.bank),
            "half_lengths": (spec.bank,),
        }.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("threshold", torch.ones(()))

    def patches(self, images: Tensor) -> Tensor:
        """Describe each cell, in the shape (batch, rows, columns, width)."""
        finer, last = self.backbone.encode(images)
        if not isinstance(self.backbone, Tokens):
            finer = F.avg_pool2d(finer, STRIDES[1] // STRIDES[0])
        return torch.cat([F.normalize(level.permute(0, 2, 3, 1).float(), dim=3) for level in (finer, last)], 3)

    def distances(self, patches: Tensor, barred: Tensor | None = None) -> Tensor:
        """Compute each patch's squared distance from the nearest in the bank, of those that are not `barred`."""
        offsets = patches - self.centre
        own = self.half_lengths if barred is None else self.half_lengths.masked_fill(barred, torch.inf)
        likeness = (offsets @ self.axes @ self.bank - own).amax(-1)
        return (offsets.square().sum(-1) - 2 * likeness).clamp(min=0)

    def set_bank(self, centre: Tensor, axes: Tensor, points: Tensor) -> None:
        self.centre.copy_(centre)
        self.axes.copy_(axes)
        self.bank.copy_(points.T)
        self.half_lengths.copy_(points.square().sum(1) / 2)

    def forward(self, images: Tensor) -> Tensor:
        return self.distances(self.patches(images)) / self.threshold
