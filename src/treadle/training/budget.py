"""Fitting a run to its device's memory and to `--minutes`, by trying steps on a copy of its network."""

import copy
import gc
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch

from treadle.config.recipe import Draft, Recipe
from treadle.data.sources.cache import Cache
from treadle.engine import distributed
from treadle.engine.devices import TRAINING_REMEDY, is_out_of_memory, without_spilling
from treadle.engine.evaluation import Evaluation, eval_mode
from treadle.errors import UserError
from treadle.jobkit.job import Plan, StepJob
from treadle.messages import count, log
from treadle.nn.network import Network, count_weights
from treadle.training.decide.optimiser import choose_schedule

ENDLESS = 10**9

# The rest is for evaluation, graphs and other programs.
SHARE_OF_SPARE_MEMORY = 0.5
FEWEST_SAMPLES_IN_A_PIECE = 2

# The first steps choose kernels and allocate memory, and the very first of all may capture a graph.
UNTIMED_STEPS, FEWEST_TIMED_STEPS = 2, 3
SHARE_TO_MEASURE, MOST_SECONDS_TO_MEASURE = 0.04, 20
SECONDS_TO_START_AND_FINISH = 6
MOST_SHARE_FOR_EVALUATION = 0.15


def make_endless(recipe: Recipe) -> Recipe:
    """Give the recipe of a run that never ends and compiles nothing."""
    return recipe.replace(minutes=None, epochs=None, steps=ENDLESS, compile="off", warmup=0)


@contextmanager
def stepping(
    job: StepJob, recipe: Recipe, plan: Plan[Any, Any], network: Network, device: torch.device
) -> Iterator[Callable[[range], None]]:
    """Yield a function that takes steps, and returns once the device has done them. They leave no trace."""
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


def fit_to_memory(
    job: StepJob, plan: Plan[Any, Any], network: Network, cache: Cache, device: torch.device, asked: Recipe
) -> Plan[Any, Any]:
    """Return the plan with `accumulate` raised if need be, once the cache's pixels that fit are on the device."""
    pieces = first = plan.recipe.accumulate
    uploads = device.type == "cuda" and plan.recipe.device_cache and bool(cache.on_device.stores)
    share = plan.recipe.batch_size // distributed.world_size()
    if (asked.accumulate is None or uploads) and share >= pieces:
        while (spare := _spare_memory(job, plan, network, device, pieces)) < 0:
            if asked.accumulate or share // (2 * pieces) < FEWEST_SAMPLES_IN_A_PIECE:
                raise UserError(f"Out of memory. {TRAINING_REMEDY}")
            pieces *= 2
        if pieces > first:
            log.warning(f"Out of memory, so each batch is computed in {pieces} pieces, as with --accumulate {pieces}.")
        if uploads and cache.on_device.fill(device, int(SHARE_OF_SPARE_MEMORY * spare)):
            plan = replace(plan, workers=0)
    return replace(plan, recipe=plan.recipe.replace(accumulate=pieces))


def _spare_memory(job: StepJob, plan: Plan[Any, Any], network: Network, device: torch.device, pieces: int) -> int:
    """Measure the bytes of a GPU that a step leaves free, on the process with fewest.

    Negative where it does not fit.
    """
    share = math.ceil(plan.recipe.batch_size / distributed.world_size())
    recipe = make_endless(plan.recipe).replace(batch_size=share, accumulate=pieces, capture=False)
    plan = replace(plan, workers=0)
    try:
        # Alone, because a process that fails in the middle of a collective would leave the others waiting.
        with distributed.alone(), without_spilling(device), stepping(job, recipe, plan, network, device) as take:
            # The second step has the optimiser's state, and cuDNN empties torch's cache during the first.
            take(range(1 if device.type == "cpu" else 2))
            spare = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        spare = -1
    if device.type != "cpu":
        gc.collect()
        torch.get_device_module(device).empty_cache()
    return min(distributed.all_gather(spare))


def choose_length(
    job: StepJob,
    draft: Draft[Any],
    plan: Plan[Any, Any],
    network: Network,
    evaluation: Evaluation[Any] | None,
    device: torch.device,
    deadline: float,
) -> None:
    """Put `steps` in the place of `minutes`, with what follows. The timed steps train a copy, and leave no trace."""
    asked, endless = draft.recipe, make_endless(draft.recipe)
    measuring = min(MOST_SECONDS_TO_MEASURE, SHARE_TO_MEASURE * (deadline - time.monotonic()))
    step = _seconds_per_step(job, endless, plan, network, device, measuring)
    scoring = _seconds_per_evaluation(network, evaluation) if evaluation else 0

    def length() -> dict[str, int]:
        left = deadline - time.monotonic() - SECONDS_TO_START_AND_FINISH
        epoch = step * endless.epoch_steps
        affordable = max(1, math.ceil(scoring / (MOST_SHARE_FOR_EVALUATION * epoch)))
        every = (1 if asked.patience else affordable) if asked.eval_every is None else asked.eval_every
        # The last step is followed by an evaluation too, which is half of one more on average.
        steps = int((left - scoring / 2) / (step + scoring / (max(1, every) * endless.epoch_steps)))
        if steps < 1:
            raise UserError(f"--minutes {asked.minutes:g} leaves no time for a step after reading the data. Raise it.")
        return {"steps": steps, "eval_every": every}

    chosen = distributed.run_on_main(length)
    log.info(f"A step takes {step:.3g} s, so --minutes {asked.minutes:g} allows {count(chosen['steps'], 'step')}.")
    draft.amend("so much fits in --minutes", minutes=None, **chosen)
    choose_schedule(draft, count_weights(network), device)


def _seconds_per_step(
    job: StepJob, recipe: Recipe, plan: Plan[Any, Any], network: Network, device: torch.device, seconds: float
) -> float:
    with stepping(job, recipe, plan, network, device) as take:

        def timed(steps: range) -> float:
            began = time.perf_counter()
            take(steps)
            return (time.perf_counter() - began) / len(steps)

        timed(range(UNTIMED_STEPS))
        guess = timed(range(UNTIMED_STEPS, UNTIMED_STEPS + 1))
        steps = distributed.run_on_main(lambda: max(FEWEST_TIMED_STEPS, round(seconds / guess)))
        return timed(range(UNTIMED_STEPS + 1, UNTIMED_STEPS + 1 + steps))


def _seconds_per_evaluation(network: Network, evaluation: Evaluation[Any]) -> float:
    unit = evaluation.units // 2  # Units may be in order of size.
    with eval_mode(network):
        evaluation.score(network, unit)  # The first time chooses kernels and reads from a cold disk.
        began = time.perf_counter()
        evaluation.score(network, unit)
    return (time.perf_counter() - began) * math.ceil(evaluation.units / distributed.world_size())
