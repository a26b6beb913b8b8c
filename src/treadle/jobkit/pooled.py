"""A linear layer on a backbone's pooled features."""

from torch import Tensor, nn

from treadle.jobkit.spec import Spec
from treadle.nn import catalog
from treadle.nn.layers import blank_head
from treadle.nn.network import Network


class Pooled(Network):
    """From RGB between 0 and 1, of shape (batch, 3, height, width), to `outputs` values such as class logits."""

    class_weights = ("head.",)

    def __init__(self, spec: Spec, outputs: int, pretrained: bool, dropout: float = 0) -> None:
        super().__init__()
        backbone = catalog.pooled_backbone(spec, pretrained)
        # A subclass may call or replace each of these by itself.
        self.normalise, self.backbone = backbone.normalise, backbone
        self.dropout = nn.Dropout(dropout)
        self.head = blank_head(backbone.width(), outputs)

    def forward(self, images: Tensor, features: Tensor | None = None) -> Tensor:
        return self.head(self.dropout(self.backbone(self.normalise(images)) if features is None else features))
