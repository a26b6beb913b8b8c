"""The features behind a prediction, and their file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import nn

from treadle import files
from treadle.jobkit.prediction import Prediction

FILE = "embeddings.npy"
Embeddings = NDArray[np.float32]
P = TypeVar("P", bound=Any)


@dataclass(frozen=True)
class PooledPrediction(Prediction):
    """With the option `embeddings`, `embedding` has the backbone's pooled features, which the head decided on."""

    embedding: Embeddings | None = field(default=None, kw_only=True, repr=False, compare=False)

    def plain(self) -> dict[str, Any]:
        return super().plain() | self.plain_embedding()

    def plain_embedding(self) -> dict[str, Any]:
        return {} if self.embedding is None else {"embedding": self.embedding.tolist()}


@contextmanager
def inputs_of(*heads: nn.Module) -> Iterator[list[Embeddings]]:
    """A list that gains the input of each call to one of these layers."""
    seen: list[Embeddings] = []
    with ExitStack() as hooks:
        for head in heads:
            hooks.enter_context(head.register_forward_pre_hook(lambda _, given: seen.append(given[0].cpu().numpy())))
        yield seen


def with_file(predictions: Iterator[P], out: Path | None) -> Iterator[P]:
    """The predictions, whose embeddings are written under `out` afterwards, a row for each, if they have any."""
    rows = []
    for prediction in predictions:
        if out and prediction.embedding is not None:
            rows.append(prediction.embedding)
        yield prediction
    if out and rows:
        with files.replacing(out / FILE) as file:
            np.save(file, np.stack(rows))
