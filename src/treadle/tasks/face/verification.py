"""Embedding images, and scoring the embeddings by LFW's protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from treadle.data.colour import as_floats
from treadle.data.geometry import Floats
from treadle.data.samples import Sample
from treadle.data.store import Rows, Store, consecutive_rows
from treadle.engine.evaluation import Evaluation, Scores
from treadle.tasks.face.model import EmbedderSpec
from treadle.tasks.face.pairs import Face, Pairs
from treadle.tasks.prediction import Prediction

FALSE_ACCEPT_RATE = 1e-3

Embeddings = NDArray[np.float32]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Embedding(Prediction):
    """A vector of unit length. The dot product of two is their similarity."""

    embedding: Embeddings = field(repr=False)

    def __str__(self) -> str:
        return " ".join(f"{value:.4f}" for value in self.embedding)

    def plain(self) -> dict[str, Any]:
        return {"path": self.path and str(self.path), "embedding": self.embedding.tolist()}


def embed(model: nn.Module, pixels: Tensor, mirrors: bool) -> Embeddings:
    images = as_floats(pixels)
    return F.normalize(model(images) + model(images.flip(3)) if mirrors else model(images)).float().cpu().numpy()


class Verification(Evaluation[Embeddings]):
    def __init__(
        self,
        spec: EmbedderSpec,
        store: Store,
        samples: Sequence[Sample[Face]],
        pairs: Pairs,
        batch_size: int,
        device: torch.device,
    ) -> None:
        self._mirrors, self._store, self._device, self._folds = spec.mirrors, store, device, pairs.folds
        identities = np.array([sample.target.identity for sample in samples])[pairs.rows]
        self._same = identities[:, 0] == identities[:, 1]
        needed, places = np.unique(pairs.rows, return_inverse=True)
        self._places = places.reshape(-1, 2)
        self._batches = [needed[rows] for rows in consecutive_rows(len(needed), batch_size)]
        self.units = len(self._batches)

    def score(self, model: nn.Module, unit: int) -> Embeddings:
        return embed(model, self._store.read(self._batches[unit], self._device), self._mirrors)

    def merge(self, results: list[Embeddings]) -> Scores:
        embeddings = np.concatenate(results).astype(np.float64)
        similarities = embeddings[self._places].prod(axis=1).sum(axis=1)
        return Scores({**verification_scores(similarities, self._same, self._folds), "samples": len(embeddings)})


def verification_scores(similarities: Floats, same: Flags, folds: Rows) -> dict[str, float]:
    """Each fold is scored at the threshold that is best on the others. `threshold` is the best on all of them."""
    accuracies = [
        ((similarities[own] > best_threshold(similarities[~own], same[~own])) == same[own]).mean()
        for own in (folds == fold for fold in np.unique(folds))
    ]
    impostors = np.sort(similarities[~same])[::-1]
    strictest = impostors[int(FALSE_ACCEPT_RATE * len(impostors))]
    return {
        "verification_accuracy": float(np.mean(accuracies)),
        "verification_std": float(np.std(accuracies)),
        "tar_at_far": float((similarities[same] > strictest).mean()),
        "threshold": best_threshold(similarities, same),
        "pairs": len(same),
    }


def best_threshold(similarities: Floats, same: Flags) -> float:
    """Halfway between two neighbouring similarities, where the most pairs are right; the lowest such."""
    values = np.unique(np.concatenate([similarities, [-1.001, 1.001]]))
    thresholds = (values[:-1] + values[1:]) / 2
    genuine_below, impostors_below = (
        np.searchsorted(np.sort(similarities[kind]), thresholds) for kind in (same, ~same)
    )
    return float(thresholds[(impostors_below - genuine_below).argmax()])
