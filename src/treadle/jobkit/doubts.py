"""What a job tells `audit` about its labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from treadle.data import spelling
from treadle.data.arrays import Floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.report.pictures import Sketch

DEVIATIONS_PER_MEDIAN = 1.4826  # Of absolute deviations, in a normal distribution.


@dataclass(frozen=True)
class Column:
    """One thing that samples are labelled with. `name` is empty for a job that has only one.

    Each sample's value is a position in `classes`, or a measurement if there are none. It is NaN where unknown.
    """

    name: str
    values: Floats
    classes: tuple[str, ...] = ()

    @classmethod
    def of_classes(cls, name: str, labels: Sequence[str]) -> Self:
        """Make a column from labels.

        An empty label is unknown. Splits may spell a class differently, as they may for training.
        """
        spellings = spelling.usual([label for label in labels if label])
        numbers = {label: number for number, label in enumerate(sorted(set(spellings.values())))}
        return cls(name, np.array([numbers[spellings[label]] if label else np.nan for label in labels]), tuple(numbers))

    def text(self, value: float) -> str:
        if np.isnan(value):
            return ""
        shown = self.classes[int(value)] if self.classes else f"{value:.4g}"
        return f"{self.name}: {shown}" if self.name else shown


def label_of(columns: Sequence[Column], row: int) -> str:
    """Return a sample's label as text. The first column stands for all."""
    return columns[0].text(columns[0].values[row]) if columns else ""


@dataclass(frozen=True)
class Doubt:
    """What may be wrong with the sample in `row`. `label` is empty where one is missing, and `score` is from 0 to 1.

    `box` is x1, y1, x2, y2 of the object in question. `draw` shows the doubt on the file's picture, and is called only
    for those that the page has room for. `alike` is the row of a sample that has the suggested label.
    """

    row: int
    problem: str
    label: str
    suggested: str
    score: float
    box: list[float] | None = None
    draw: Callable[[Image.Image], list[Sketch]] | None = None
    alike: int | None = None


class AuditsWithModel(ABC):
    """A job whose annotations lie within pictures, so that it takes a trained model to doubt them."""

    @abstractmethod
    def audit_with_model(
        self, network: Any, spec: Any, samples: Samples[Any], options: Any, context: DataContext
    ) -> Iterable[Doubt]:
        """Find where the model contradicts the annotations. `options` is of the type `options.predict`."""


def deviations(values: Floats) -> Floats:
    """Measure how far each value is above the median, in standard deviations that a few wild values do not inflate."""
    above = values - np.median(values)
    return above / max(DEVIATIONS_PER_MEDIAN * float(np.median(np.abs(above))), 1e-9)
