"""From a recipe to the engine's parts."""

from collections.abc import Iterable

from torch import nn

from treadle.config.recipe import Recipe
from treadle.engine.optimizer_step import OptimizerStep
from treadle.engine.optimizers import fused_optimizer, parameter_groups
from treadle.engine.schedules import Schedule
from treadle.engine.train_step import Execution
from treadle.messages import log
from treadle.nn.network import Network


def schedule_of(recipe: Recipe) -> Schedule:
    warmup = round(recipe.warmup * recipe.epoch_steps)
    milestones = [round(mark * (recipe.length if mark < 1 else recipe.epoch_steps)) for mark in recipe.milestones]
    if warmup > recipe.length:
        log.warning(f"--warmup {recipe.warmup} counts epochs, and this run ends before the rate reaches --lr.")
    if recipe.schedule == "step" and min(milestones, default=0) >= recipe.length:
        log.warning("--milestones count epochs, and this run ends before the first.")
    final = recipe.final_lr / recipe.lr if recipe.lr else 0
    return Schedule(recipe.schedule, warmup, tuple(milestones), recipe.decay_factor, final)


def optimizer_step(recipe: Recipe, network: Network, parameters: Iterable[nn.Parameter] | None = None) -> OptimizerStep:
    """It trains the network's parameters, or those given. Any from outside the network count as its head's."""
    trained = list(network.parameters() if parameters is None else parameters)
    head = {*network.head_parameters(), *set(trained).difference(network.parameters())}
    scales = network.lr_scales(recipe.layer_decay)
    undecayed = {parameter for backbone in network.backbones() for parameter in backbone.undecayed()}
    groups = parameter_groups(trained, recipe.lr, recipe.weight_decay, head, recipe.head_lr_factor, scales, undecayed)
    optimizer = fused_optimizer(recipe.optimizer, groups, recipe.momentum, recipe.betas)
    return OptimizerStep(optimizer, schedule_of(recipe), recipe.clip, scale_loss=recipe.precision == "fp16")


def execution(recipe: Recipe) -> Execution:
    compiles = recipe.compile == "on"
    return Execution(recipe.seed, recipe.precision, recipe.accumulate, compiles, recipe.capture, recipe.sync_batchnorm)
