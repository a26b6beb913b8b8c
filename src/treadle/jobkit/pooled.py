"""A linear layer on a backbone's pooled features."""

import torch.nn.functional as F
from torch import Tensor, nn

from treadle.jobkit.spec import Spec
from treadle.nn import catalog
from treadle.nn.backbone import PeakBackbone
from treadle.nn.layers import blank_head
from treadle.nn.network import Network


class Pooled(Network):
    """From RGB between 0 and 1, of shape (batch, 3, height, width), to `outputs` values such as class logits."""

    class_weights = ("head.",)

    def __init__(self, spec: Spec, outputs: int, pretrained: bool, dropout: float = 0) -> None:
        super().__init__()
        backbone = catalog.pooled_backbone(spec, pretrained, spec.peaks)
        # A subclass may call or replace each of these by itself.
        self.normalise, self.backbone = backbone.normalise, backbone
        self.dropout = nn.Dropout(dropout)
        self.head = blank_head(backbone.width(), outputs)

    def adapted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A head that was trained without the peaks gives the same outputs with no weight on them."""
        head = weights.get("head.weight")
        if isinstance(self.backbone, PeakBackbone) and head is not None and 2 * head.shape[-1] == self.head.in_features:
            return weights | {"head.weight": F.pad(head, (0, head.shape[-1]))}
        return weights

    def forward(self, images: Tensor, features: Tensor | None = None) -> Tensor:
        return self.head(self.dropout(self.backbone(self.normalise(images)) if features is None else features))
