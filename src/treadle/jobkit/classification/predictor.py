"""Predicting a picture's class."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.arrays import Floats, Pixels, Rows
from treadle.jobkit.explanations import Embeddings, ExplainedPrediction, Explanation
from treadle.jobkit.prediction import EVIDENCE, Compute, Input, Predictor, fitted_batches
from treadle.jobkit.spec import Spec


@dataclass(frozen=True)
class Guess:
    label: str
    score: float


@dataclass(frozen=True)
class Classification(ExplainedPrediction):
    """The likeliest class and its probability; with `top_k`, the likeliest few in order.

    `probabilities` has every class's, in the order of the model's `classes`.
    """

    label: str
    score: float
    top: list[Guess] | None = None
    probabilities: dict[str, float] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        guesses = self.top or [Guess(self.label, self.score)]
        return self.with_warning("  ".join(f"{guess.label} {guess.score:.3f}" for guess in guesses))

    def plain(self) -> dict[str, Any]:
        """Return the JSON form. Without `probabilities`, which would make each line as long as the list of classes."""
        top = {"top": list(map(asdict, self.top))} if self.top else {}
        answer = {"label": self.label, "score": self.score, **self.flags(), **top}
        return {**self.about_input(), **answer, **self.plain_embedding()}


def classification(
    path: Path | None, predictor: Predictor[Any], unfamiliar: bool, chances: Floats, embedding: Embeddings | None = None
) -> Classification:
    """Make the prediction from one sample's probabilities."""
    spec, top_k = predictor.spec, predictor.options.top_k
    probabilities = dict(zip(spec.classes, chances.tolist(), strict=True))
    top = [Guess(spec.classes[number], float(chances[number])) for number in rank_classes(chances, top_k or 1)]
    least = spec.sure_from(predictor.options.threshold)
    return Classification(
        path,
        top[0].label,
        top[0].score,
        top if top_k else None,
        probabilities,
        unsure=None if least is None else unfamiliar or top[0].score < least,
        unfamiliar=predictor.known(unfamiliar),
        embedding=embedding,
    )


def rank_classes(scores: Floats, top: int) -> Rows:
    """Return the numbers of the `top` likeliest classes of each row. Of equal scores the lower number wins."""
    return np.argsort(-scores, axis=-1, kind="stable")[..., :top].copy()


class ClassPredictor(Predictor[Spec]):
    """Its graph gives probabilities and, with the option `embeddings`, the pooled features."""

    network_options = ("embeddings", "explain")

    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Classification]:
        framing = self.spec.preprocessing.framing(self.context.max_pixels)
        for paths, batch, sizes in fitted_batches(inputs, framing, self.options.eval_batch_size, self.context):
            outputs, flags = self.spec.split_flags(compute(batch))
            for path, pixels, size, unfamiliar, *answer in zip(paths, batch, sizes, flags, *outputs, strict=True):
                prediction = classification(path, self, unfamiliar, *answer)
                if self.options.explain:
                    window = tuple(np.divide(framing.part(size), size * 2).tolist())
                    prediction = replace(prediction, explanations=self._explain(compute, pixels, window, prediction))
                yield prediction

    def _explain(
        self, compute: Compute, pixels: Pixels, window: tuple[float, ...], prediction: Classification
    ) -> tuple[Explanation, ...]:
        labels = [guess.label for guess in prediction.top or ()] or [prediction.label]
        heats = compute(pixels, [self.spec.classes.index(label) for label in labels], part=EVIDENCE)
        answers = (f"{label} {prediction.probabilities[label]:.3f}" for label in labels)
        return tuple(Explanation(answer, heat, window) for answer, heat in zip(answers, heats, strict=True))
