"""What a stored classifier says about itself."""

from treadle.jobkit.spec import Spec
from treadle.nn.cells.architecture import Architecture


class ClassifierSpec(Spec):
    dropout: float = 0.0
    architecture: Architecture | None = None
    auxiliary: bool = False
