"""The option of jobs whose head sits on pooled features."""

from treadle.config.inference import PredictOptions
from treadle.config.options import option


class EmbeddingOptions(PredictOptions):
    title = "Prediction"
    embeddings: bool = option(False, "Add the backbone's pooled features to each prediction, and write embeddings.npy.")
