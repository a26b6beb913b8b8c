"""Choosing the rates, the schedule and the numerics, which are the same for all jobs."""

import math
from typing import Any

import torch

from treadle.config.recipe import BaseRecipe, Draft, Recipe
from treadle.engine.devices import Precision, fastest_precision
from treadle.errors import UserError
from treadle.jobkit.defaults import STRIDE, USUAL, Pace
from treadle.training.decide.probes import Traits

# Weights times input pixels times samples: ResNet-50 at 224 px over five million samples. On a fast GPU that is
# about a quarter of an hour, of which compiling saves more than the minute that it takes.
WORK_THAT_REPAYS_COMPILING = 6e18
LAYER_DECAY = 0.8
GENTLER = 10
MOST_KERNEL_GROWTH = 10
WEIGHT_DECAYS = {"adamw": 0.05, "muon": 0.05, "adam": 0.0, "sgd": 5e-4, "nag": 5e-4}


def choose_optimiser(draft: Draft[Any], traits: Traits, pace: Pace) -> None:
    _choose_rates(draft, traits, pace)
    recipe = draft.recipe
    if recipe.final_lr > recipe.lr:
        raise UserError(f"--final-lr {recipe.final_lr} is above --lr {recipe.lr}. Lower it.")
    if recipe.fine_tunes and traits.trains_transformer:
        draft.choose("a pretrained transformer's first layers need the least change", layer_decay=LAYER_DECAY)
    draft.choose(f"that is usual for {recipe.optimizer}", weight_decay=WEIGHT_DECAYS[recipe.optimizer])
    draft.choose(USUAL, layer_decay=1, clip=0, ema=0)


def choose_schedule(draft: Draft[Any], weights: int, device: torch.device) -> None:
    """Choose what follows from the run's length, for a network of so many `weights`."""
    recipe = draft.recipe
    steps = min(max(recipe.epoch_steps / 2, 10), 500)
    # A constant rate does not depend on the run's length, so that an extended run equals a longer one.
    if recipe.schedule != "constant":
        steps = min(steps, recipe.length / 4)
    draft.choose("half an epoch, within 10 to 500 steps, is enough", warmup=round(steps / recipe.epoch_steps, 6))
    work = weights * math.prod(recipe.size) * recipe.length * recipe.batch_size
    compiles = device.type == "cuda" and not recipe.deterministic and work > WORK_THAT_REPAYS_COMPILING
    draft.choose("compiling repays only a long run on a GPU", compile="on" if compiles else "off")


def choose_evaluations(draft: Draft[Any], evaluations: int | None) -> None:
    """Spread so many evaluations over the run. With None, each epoch has one."""
    recipe = draft.recipe
    if recipe.patience:
        draft.choose("--patience counts evaluations", eval_every=1)
    elif evaluations is None:
        draft.choose("an evaluation is quick", eval_every=1)
    else:
        every = math.ceil(recipe.length / recipe.epoch_steps / evaluations)
        draft.choose("more evaluations would add little for their time", eval_every=every)


def usable_precision(recipe: BaseRecipe, device: torch.device, fastest: Precision | None = None) -> Precision:
    # oneDNN's bf16 convolution goes wrong where it strides over a map of one pixel.
    shrinks_to_a_pixel = device.type == "cpu" and min(recipe.size or [STRIDE]) <= STRIDE // 2
    return recipe.precision or ("fp32" if shrinks_to_a_pixel else fastest or fastest_precision(device))


def _choose_rates(draft: Draft[Any], traits: Traits, pace: Pace) -> None:
    recipe = draft.recipe
    rate, head_factor = _usual_rate(recipe) * pace.rate, pace.head_lr_factor
    reason = "that suits the optimiser and the batch"
    if recipe.fine_tunes and traits.trains_without_batch_norm:
        reason = "without BatchNorm, a backbone would lose its pretraining to the usual rate"
        rate /= GENTLER
        head_factor *= GENTLER if traits.has_batch_norm else 1  # A new decoder keeps its own rate.
    elif not recipe.fine_tunes and not traits.has_batch_norm:
        rate /= 4
    rate = float(f"{rate:.2g}")
    # Adam's steps have one size whatever a weight's, and BatchNorm undoes the kernels' scale. So large kernels learn
    # slowly. That suits pooled features, which are what the backbone was trained for, but maps have more to learn.
    growth = min(round(traits.kernel_growth), MOST_KERNEL_GROWTH)
    if growth > 1 and recipe.fine_tunes and recipe.optimizer not in ("sgd", "nag"):
        reason = f"the backbone's kernels are {growth} times their usual size, and need as much more of a rate"
        rate, head_factor = float(f"{rate * growth:.3g}"), float(f"{head_factor / growth:.3g}")
    draft.choose(reason, lr=rate, head_lr_factor=head_factor)


def _usual_rate(recipe: Recipe) -> float:
    share_of_usual_batch = recipe.batch_size / recipe.usual_batch_size
    if recipe.optimizer in ("sgd", "nag"):
        return (0.02 if recipe.fine_tunes else 0.05) * share_of_usual_batch
    return (1e-3 if recipe.fine_tunes else 2e-3) * math.sqrt(share_of_usual_batch)
