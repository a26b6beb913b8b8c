"""Scoring a model: map over units, then merge once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from treadle.engine import distributed

Result = TypeVar("Result")


@dataclass(frozen=True)
class Scores:
    """`metrics` is what `metrics.json` holds; `per_class` maps a class's name to its own metrics, the main one first.

    `never_predicted` has the classes that the data has and the model did not once give. `thresholds` are the scores
    from which each class was counted as predicted, in a job that has such. `meanings` explains each metric, and has
    None for one that means nothing on this data. `baselines` has, for some metrics, the commonest class and what always
    answering that would score.
    """

    metrics: dict[str, float]
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)
    never_predicted: tuple[str, ...] = ()
    thresholds: dict[str, float] = field(default_factory=dict)
    meanings: dict[str, str | None] = field(default_factory=dict, repr=False)
    baselines: dict[str, tuple[str, float]] = field(default_factory=dict, repr=False)
    estimate: Any = field(default=None, repr=False, compare=False)
    """How the main metric varies with the data, from which two models' scores are tested against each other."""


class Evaluation(ABC, Generic[Result]):
    """A dataset cut into `units`, such as batches, that can be scored apart."""

    units: int

    @abstractmethod
    def score(self, model: nn.Module, unit: int) -> Result:
        """Compute one unit's result: on the host, small, and not yet averaged."""

    @abstractmethod
    def merge(self, results: list[Result]) -> Scores:
        """Compute the scores of the whole dataset, from each unit's result in order."""


def evaluate(model: nn.Module, evaluation: Evaluation[Result]) -> Scores:
    return merge_results(evaluation, unit_results(model, evaluation))


def merge_results(evaluation: Evaluation[Result], results: list[Result]) -> Scores:
    """Return the scores, worked out by one process for all."""
    return distributed.run_on_main(lambda: evaluation.merge(results))


def unit_results(model: nn.Module, evaluation: Evaluation[Result]) -> list[Result]:
    """Score each unit once, on whichever process it falls to. All get every result."""
    # BatchNorm's statistics differ between processes, and the first one's are those that get saved.
    distributed.broadcast(model.buffers())
    with eval_mode(model):
        scored = [
            evaluation.score(model, unit) for unit in range(evaluation.units)[distributed.shard(evaluation.units)]
        ]
    return [result for results in distributed.all_gather(scored) for result in results]


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Enter evaluation mode without gradients; afterwards each module is back in the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training
