"""Predicting classes from an exported graph."""

from collections.abc import Iterator, Sequence

import numpy as np

from treadle.data.context import DataContext
from treadle.jobkit.classification.prediction import Classification, classification
from treadle.jobkit.classification.recipe import ClassificationPredictOptions
from treadle.jobkit.prediction import Input, fitted_batches
from treadle.jobkit.serving import Compute, Server
from treadle.jobkit.spec import Spec


class ClassificationServer(Server[Spec]):
    spec_type = Spec
    fixed_options = ("embeddings", "explain")

    def predict(
        self,
        compute: Compute,
        spec: Spec,
        inputs: Sequence[Input],
        options: ClassificationPredictOptions,
        context: DataContext,
    ) -> Iterator[Classification]:
        framing = spec.preprocessing.framing(context.max_pixels)
        for paths, pixels, _ in fitted_batches(inputs, framing, options.eval_batch_size, context):
            (probabilities,) = compute(pixels)
            scores = np.log(probabilities.clip(min=np.finfo(np.float32).tiny), dtype=np.float64)
            for path, own in zip(paths, scores, strict=True):
                yield classification(path, own, spec.classes, options.top_k)
