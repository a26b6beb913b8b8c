"""Embedding pictures, and telling whether two show one identity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from treadle.errors import UserError
from treadle.jobkit.explanations import Embeddings
from treadle.jobkit.prediction import Compute, Input, Prediction, Predictor, fitted_batches
from treadle.jobkit.spec import Spec
from treadle.jobs.face.recipe import CompareOptions


@dataclass(frozen=True, eq=False)
class Embedding(Prediction):
    """A vector of unit length. The dot product of two is their similarity."""

    embedding: Embeddings = field(repr=False)

    def __str__(self) -> str:
        return " ".join(f"{value:.4f}" for value in self.embedding)

    def plain(self) -> dict[str, Any]:
        return {**self.about_input(), "embedding": self.embedding.tolist()}


@dataclass(frozen=True)
class Comparison:
    """The cosine similarity of two embeddings, and whether it is above the threshold."""

    similarity: float
    threshold: float
    same: bool


def compare(
    predictions: Sequence[Prediction], options: CompareOptions, model: Path, task: str, metrics: dict[str, float]
) -> Comparison:
    """Compare two embeddings.

    From what the `model` of a `task` predicted. Its `metrics` have the threshold that its evaluation chose.
    """
    embeddings = [
        vector for prediction in predictions if (vector := getattr(prediction, "embedding", None)) is not None
    ]
    if len(embeddings) != 2:
        raise UserError(f"compare needs a face model and two pictures, and {model} is a {task} model.")
    if (threshold := options.resolve(threshold=metrics.get("threshold")).threshold) is None:
        raise UserError(f"{model} was never evaluated, so it has no threshold. Give one with --threshold.")
    similarity = float(embeddings[0] @ embeddings[1])
    return Comparison(similarity, threshold, same=similarity > threshold)


class EmbeddingPredictor(Predictor[Spec]):
    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Embedding]:
        stretched = self.spec.preprocessing.stretching(self.context.max_pixels)
        for paths, pixels, _ in fitted_batches(inputs, stretched, self.options.eval_batch_size, self.context):
            yield from map(Embedding, paths, *compute(pixels))


PREDICTOR = EmbeddingPredictor
