"""What a multitask model says about itself."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from treadle.jobkit.thresholds import ThresholdSpec
from treadle.messages import some

Kind = Literal["class", "number", "tags"]


class Head(BaseModel):
    """Tags come from one column's cells, parted by `separator`, or else from a 0/1 column for each label.

    `minus_one` is what -1 means in such a column. A number is learnt as its distance from `mean` in units of `std`.
    """

    model_config = ConfigDict(frozen=True)
    name: str
    kind: Kind
    weight: float = 1
    labels: tuple[str, ...] = ()
    separator: str = ""
    minus_one: Literal["unknown", "no"] = "unknown"
    mean: float = 0
    std: float = 1

    @property
    def width(self) -> int:
        return len(self.labels) or 1

    def __str__(self) -> str:
        detail = f"mean {self.mean:.4g}, deviation {self.std:.3g}" if self.kind == "number" else some(self.labels)
        return f"{self.name}: {self.kind} ({detail})"


class MultitaskSpec(ThresholdSpec):
    """The network's outputs are those of `heads` in turn, and `classes` names each."""

    usual_threshold = 0.5
    heads: tuple[Head, ...]

    def sure_columns(self, asked: float | None) -> dict[str, float]:
        """Return, for each column of classes that has one, the score below which it is unsure."""
        scores = {head.name: self.sure_from(asked, head.name) for head in self.heads if head.kind == "class"}
        return {name: score for name, score in scores.items() if score is not None}


def spans(heads: Sequence[Head]) -> list[slice]:
    """Give each head's columns, in the targets and in the network's output alike."""
    ends = np.cumsum([head.width for head in heads]).tolist()
    return [slice(end - head.width, end) for head, end in zip(heads, ends, strict=True)]
