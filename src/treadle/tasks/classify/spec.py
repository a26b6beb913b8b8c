"""What a stored classifier says about itself."""

from treadle.nn.cells.architecture import Architecture
from treadle.tasks.spec import Spec


class ClassifierSpec(Spec):
    dropout: float = 0.0
    architecture: Architecture | None = None
    auxiliary: bool = False
