"""What a gradient step minimises."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from treadle.engine.batch_loader import Batch

Forward = Callable[..., Any]
Criterion = Callable[[Any, Tensor], Tensor]
"""From a network's outputs and their targets to the mean loss over a batch."""


class Objective(ABC):
    """What to minimise, written as sums over samples divided by counts over the global batch.

    Adding the results over any split of a batch then gives the whole batch's, so the gradient does not depend
    on processes or accumulation. No method may read from the device unless `capturable` is false.
    """

    capturable = True

    def prepare(self, batch: Batch) -> Batch:
        """Derive from a batch what `counts` and the loss need, on the device and outside autocast."""
        return batch

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        """Return the denominators that this part of a batch contributes."""
        first = next(iter(batch.values()))
        return {"samples": torch.full((), len(first), device=first.device)}

    @abstractmethod
    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        """Compute this part's share of `loss`, and of any other metrics to log."""
