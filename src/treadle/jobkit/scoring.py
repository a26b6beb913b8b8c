"""A job's evaluation, which can also show what it found."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from treadle.data.augment.geometry import Floats
from treadle.data.listing import Samples
from treadle.data.sources.store import Pixels, Rows, Store
from treadle.engine.evaluation import Evaluation, Result
from treadle.report.figures import Figure, confusion, gallery

MOST_MISTAKES_SHOWN = 16


class Scoring(Evaluation[Result]):
    def figures(self, results: list[Result]) -> list[Figure]:
        """The job's own pictures for the report, from each unit's result."""
        return []


class BatchScoring(Scoring[Result]):
    """Scores a store's `samples`, or some `rows` of them, a batch to a unit."""

    def __init__(
        self, store: Store, samples: Samples[Any], batch_size: int, device: torch.device, rows: Rows | None = None
    ) -> None:
        self.samples, self._store, self._device = samples, store, device
        rows = np.arange(len(samples)) if rows is None else rows
        self._batches = np.split(rows, range(batch_size, len(rows), batch_size))
        self.units = len(self._batches)

    def score(self, model: nn.Module, unit: int) -> Result:
        rows = self._batches[unit]
        return self.score_batch(model, self._store.read(rows, self._device), rows)

    @abstractmethod
    def score_batch(self, model: nn.Module, pixels: Tensor, rows: Rows) -> Result:
        """The result for bytes of shape (batch, height, width, channels): on the host, and not yet averaged."""

    def pixels(self, row: int) -> Pixels:
        return self._store.read(np.array([row]), self._device)[0].cpu().numpy()

    def picture(self, row: int) -> Image.Image:
        """A sample as the model sees it."""
        return Image.fromarray(self.pixels(row))

    def class_figures(
        self, rows: Rows, labels: Rows, guesses: Rows, confidences: Floats, classes: Sequence[str], of: str = ""
    ) -> list[Figure]:
        """The confusion matrix of these rows, and their most confident mistakes."""
        wrong = np.flatnonzero(labels != guesses)
        surest = wrong[np.argsort(-confidences[wrong], kind="stable")[:MOST_MISTAKES_SHOWN]]

        def tile(place: int) -> tuple[Image.Image, list[str]]:
            said = f"said {classes[guesses[place]]} ({confidences[place]:.2f})"
            return self.picture(rows[place]), [f"is {classes[labels[place]]}", said, self.samples[rows[place]].name]

        return [
            confusion(labels, guesses, classes, f"Confusion{of}"),
            gallery(f"Most confident mistakes{of}", "These are often wrong labels.", map(tile, surest)),
        ]
