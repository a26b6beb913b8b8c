"""The classifier."""

from torch import Tensor, nn

from treadle.nn import backbones
from treadle.nn.cells.architecture import Architecture
from treadle.nn.network import Network
from treadle.tasks.spec import Spec


class ClassifierSpec(Spec):
    dropout: float = 0.0
    architecture: Architecture | None = None
    auxiliary: bool = False


class Classifier(Network):
    """From RGB between 0 and 1, of shape (batch, 3, height, width), to a logit per class."""

    class_weights = ("head.",)

    def __init__(self, spec: ClassifierSpec, pretrained: bool) -> None:
        super().__init__()
        inputs = spec.preprocessing
        self.normalise = backbones.Normalise(inputs.mean, inputs.std)
        self.backbone = backbones.create(spec.backbone, inputs.size, pretrained, num_classes=0)
        self.dropout = nn.Dropout(spec.dropout)
        self.head = nn.Linear(backbones.probe(self.backbone, inputs.size).shape[1], len(spec.classes))
        # A random head would send noise back into pretrained features.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.dropout(self.backbone(self.normalise(images))))
