"""The features behind a prediction."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.jobkit.prediction import Prediction

Embeddings = NDArray[np.float32]


@dataclass(frozen=True)
class PooledPrediction(Prediction):
    """With the option `embeddings`, `embedding` has the backbone's pooled features, which the head decided on."""

    embedding: Embeddings | None = field(default=None, kw_only=True, repr=False, compare=False)

    def plain(self) -> dict[str, Any]:
        return super().plain() | self.plain_embedding()

    def plain_embedding(self) -> dict[str, Any]:
        return {} if self.embedding is None else {"embedding": self.embedding.tolist()}
