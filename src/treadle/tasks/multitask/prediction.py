"""What is predicted for each column."""

from dataclasses import dataclass
from typing import Any

from PIL import Image

from treadle.jobkit.embeddings import PooledPrediction
from treadle.report.pictures import with_caption


@dataclass(frozen=True)
class Targets(PooledPrediction):
    """For each column a label, a number or a list of tags; and for labels and tags, their probabilities."""

    targets: dict[str, Any]
    scores: dict[str, Any]

    def __str__(self) -> str:
        return "  ".join(f"{name} {_shown(value)}" for name, value in self.targets.items())

    def overlay(self, picture: Image.Image) -> Image.Image:
        return with_caption(picture, str(self))


def _shown(value: str | float | list[str]) -> str:
    return f"{value:.5g}" if isinstance(value, float) else "|".join(value) if isinstance(value, list) else value
