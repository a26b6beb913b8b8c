"""From a recipe to the engine's parts."""

from typing import Any

import torch

from treadle.engine.descent import Descent
from treadle.engine.feed import Feed
from treadle.engine.gradient import Execution, GradientUpdate
from treadle.engine.optimizers import fused_optimizer, parameter_groups
from treadle.engine.schedules import Schedule
from treadle.messages import log
from treadle.nn.network import Network
from treadle.tasks.job import Plan
from treadle.tasks.recipe import Recipe


def schedule_of(recipe: Recipe) -> Schedule:
    warmup = round(recipe.warmup * recipe.epoch_steps)
    milestones = [round(mark * (recipe.length if mark < 1 else recipe.epoch_steps)) for mark in recipe.milestones]
    if warmup > recipe.length:
        log.warning(f"--warmup {recipe.warmup} counts epochs, and this run ends before the rate reaches --lr.")
    if recipe.schedule == "step" and min(milestones, default=0) >= recipe.length:
        log.warning("--milestones count epochs, and this run ends before the first.")
    final = recipe.final_lr / recipe.lr if recipe.lr else 0
    return Schedule(recipe.schedule, warmup, tuple(milestones), recipe.decay_factor, final)


def gradient_update(recipe: Recipe, plan: Plan[Any, Any], network: Network, device: torch.device) -> GradientUpdate:
    groups = parameter_groups(network, recipe.lr, recipe.weight_decay, network.head_parameters(), recipe.head_lr_factor)
    optimizer = fused_optimizer(recipe.optimizer, groups, recipe.momentum, recipe.betas)
    return GradientUpdate(
        network,
        plan.objective,
        Feed(plan.draw, recipe.batch_size, device, plan.workers),
        Descent(optimizer, schedule_of(recipe), recipe.clip, scale_loss=recipe.precision == "fp16"),
        Execution(
            recipe.seed,
            recipe.precision,
            recipe.accumulate,
            compile=recipe.compile == "on",
            sync_batchnorm=recipe.sync_batchnorm,
        ),
    )
