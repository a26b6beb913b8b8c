"""A linear layer on a backbone's pooled features."""

from torch import Tensor, nn

from treadle.jobkit.spec import Spec
from treadle.nn import backbones
from treadle.nn.network import Network


class Pooled(Network):
    """From RGB between 0 and 1, of shape (batch, 3, height, width), to `outputs` values such as class logits."""

    class_weights = ("head.",)

    def __init__(self, spec: Spec, outputs: int, pretrained: bool, dropout: float = 0) -> None:
        super().__init__()
        inputs = spec.preprocessing
        self.normalise = backbones.Normalise(inputs.mean, inputs.std)
        self.backbone = backbones.create(spec.backbone, inputs.size, pretrained, num_classes=0)
        self.dropout = nn.Dropout(dropout)
        self.head = blank_head(backbones.probe(self.backbone, inputs.size).shape[1], outputs)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.dropout(self.backbone(self.normalise(images))))


def blank_head(inputs: int, outputs: int) -> nn.Linear:
    """All zeros, because a random head would send noise back into pretrained features."""
    head = nn.Linear(inputs, outputs)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head
