"""A predicted embedding."""

from dataclasses import dataclass, field
from typing import Any

from treadle.jobkit.embeddings import Embeddings
from treadle.jobkit.prediction import Prediction


@dataclass(frozen=True, eq=False)
class Embedding(Prediction):
    """A vector of unit length. The dot product of two is their similarity."""

    embedding: Embeddings = field(repr=False)

    def __str__(self) -> str:
        return " ".join(f"{value:.4f}" for value in self.embedding)

    def plain(self) -> dict[str, Any]:
        return {**self.about_input(), "embedding": self.embedding.tolist()}
