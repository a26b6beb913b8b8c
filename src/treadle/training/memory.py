"""Fitting a run into its device's memory: first the step, and then as many pixels as that leaves room for."""

import gc
import math
from dataclasses import replace
from typing import Any

import torch

from treadle.config.recipe import Recipe
from treadle.data.sources.cache import Cache
from treadle.engine import distributed
from treadle.engine.devices import is_out_of_memory
from treadle.engine.failures import TRAINING_REMEDY
from treadle.errors import UserError
from treadle.jobkit.job import Plan, StepJob
from treadle.messages import log
from treadle.nn.network import Network
from treadle.training import trial

# The rest is for evaluation, graphs and other programs.
SHARE_OF_SPARE_MEMORY = 0.5
FEWEST_SAMPLES_IN_A_PIECE = 2


def fitted(
    job: StepJob, plan: Plan[Any, Any], network: Network, cache: Cache, device: torch.device, asked: Recipe
) -> Plan[Any, Any]:
    """The plan with `accumulate` raised if need be, once the cache's pixels that fit are on the device."""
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
    """The bytes of a GPU that a step leaves free, on the process with fewest. Negative where it does not fit."""
    share = math.ceil(plan.recipe.batch_size / distributed.world_size())
    recipe = trial.endless(plan.recipe).replace(batch_size=share, accumulate=pieces, capture=False)
    try:
        # Alone, because a process that fails in the middle of a collective would leave the others waiting.
        with distributed.alone(), trial.stepping(job, recipe, replace(plan, workers=0), network, device) as take:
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
