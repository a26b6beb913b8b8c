"""Trying a run's steps on a copy of its network, to learn what they cost."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from treadle.config.recipe import Recipe
from treadle.jobkit import defaults
from treadle.jobkit.job import AnyJob, Plan
from treadle.nn.network import Network

ENDLESS = 10**9


def recipe_for(plan: Plan[Any, Any], network: Network, device: torch.device, **changes: Any) -> Recipe:
    """The plan's recipe, resolved for a run that never ends and compiles nothing."""
    endless = {"minutes": None, "epochs": None, "steps": ENDLESS, "compile": "off"}
    return defaults.resolve_training(plan.recipe.model_copy(update=endless | changes), plan.samples, network, device)


@contextmanager
def stepping(
    job: AnyJob, recipe: Recipe, plan: Plan[Any, Any], network: Network, device: torch.device
) -> Iterator[Callable[[range], None]]:
    """A function that takes steps, and returns once the device has done them. They leave no trace."""
    updates, _ = job.parts(recipe, plan, copy.deepcopy(network), device)

    def take(steps: range) -> None:
        for step in steps:
            for update in updates:
                update(step)
        if device.type != "cpu":
            torch.accelerator.synchronize()

    with ExitStack() as stack:
        for update in updates:
            stack.callback(update.close)
            update.start(range(ENDLESS))
        yield take
