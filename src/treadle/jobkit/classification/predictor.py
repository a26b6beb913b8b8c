"""Predicting a picture's class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from treadle.data.arrays import Pixels
from treadle.jobkit.classification.prediction import Classification, classification
from treadle.jobkit.explanations import Explanation
from treadle.jobkit.prediction import Input, fitted_batches
from treadle.jobkit.predictor import EVIDENCE, Compute, Predictor
from treadle.jobkit.spec import Spec


class ClassPredictor(Predictor[Spec]):
    """Its graph gives probabilities and, with the option `embeddings`, the pooled features."""

    network_options = ("embeddings", "explain")

    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Classification]:
        framing = self.spec.preprocessing.framing(self.context.max_pixels)
        for paths, batch, sizes in fitted_batches(inputs, framing, self.options.eval_batch_size, self.context):
            for path, pixels, size, *outputs in zip(paths, batch, sizes, *compute(batch), strict=True):
                prediction = classification(path, self.spec.classes, self.options.top_k, *outputs)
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
