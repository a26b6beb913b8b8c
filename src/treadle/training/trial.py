"""Trying a run's steps on a copy of its network, to learn what they cost."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from treadle.config.recipe import Recipe
from treadle.jobkit.job import Plan, StepJob
from treadle.nn.network import Network

ENDLESS = 10**9


def endless(recipe: Recipe) -> Recipe:
    """Give the recipe of a run that never ends and compiles nothing."""
    return recipe.replace(minutes=None, epochs=None, steps=ENDLESS, compile="off", warmup=0)


@contextmanager
def stepping(
    job: StepJob, recipe: Recipe, plan: Plan[Any, Any], network: Network, device: torch.device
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
