"""Embedding pictures."""

from collections.abc import Iterator, Sequence

from treadle.jobkit.prediction import Input, fitted_batches
from treadle.jobkit.predictor import Compute, Predictor
from treadle.jobkit.spec import Spec
from treadle.jobs.face.prediction import Embedding


class EmbeddingPredictor(Predictor[Spec]):
    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Embedding]:
        stretched = self.spec.preprocessing.stretching(self.context.max_pixels)
        for paths, pixels, _ in fitted_batches(inputs, stretched, self.options.eval_batch_size, self.context):
            yield from map(Embedding, paths, *compute(pixels))


PREDICTOR = EmbeddingPredictor
