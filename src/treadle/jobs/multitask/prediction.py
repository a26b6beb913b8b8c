"""What is predicted for each column."""

from dataclasses import dataclass
from typing import Any

from treadle.jobkit.explanations import ExplainedPrediction


@dataclass(frozen=True)
class Targets(ExplainedPrediction):
    """For each column a label, a number or a list of tags; and for labels and tags, their probabilities."""

    targets: dict[str, Any]
    scores: dict[str, Any]

    def __str__(self) -> str:
        return "  ".join(f"{name} {shown(value)}" for name, value in self.targets.items())


def shown(value: str | float | list[str]) -> str:
    return f"{value:.5g}" if isinstance(value, float) else "|".join(value) if isinstance(value, list) else value
