"""Whether two pictures show one identity."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from treadle.errors import UserError
from treadle.jobkit.prediction import Prediction
from treadle.jobs.face.recipe import CompareOptions


@dataclass(frozen=True)
class Comparison:
    """The cosine similarity of two embeddings, and whether it is above the threshold."""

    similarity: float
    threshold: float
    same: bool


def compare(
    predictions: Sequence[Prediction], options: CompareOptions, model: Path, task: str, metrics: dict[str, float]
) -> Comparison:
    """From what the `model` of a `task` predicted. Its `metrics` have the threshold that its evaluation chose."""
    embeddings = [
        vector for prediction in predictions if (vector := getattr(prediction, "embedding", None)) is not None
    ]
    if len(embeddings) != 2:
        raise UserError(f"compare needs a face model and two pictures, and {model} is a {task} model.")
    if (threshold := options.resolve(threshold=metrics.get("threshold")).threshold) is None:
        raise UserError(f"{model} was never evaluated, so it has no threshold. Give one with --threshold.")
    similarity = float(embeddings[0] @ embeddings[1])
    return Comparison(similarity, threshold, same=similarity > threshold)
