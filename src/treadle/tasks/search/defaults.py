"""What `auto` means for a search: the published settings on a GPU, and a few minutes' worth on a CPU."""

import math

import torch

from treadle.data.listing import Samples
from treadle.jobkit.classification.defaults import small_side
from treadle.tasks.search.recipe import SearchRecipe

PUBLISHED_ARCH_LR, PUBLISHED_STEPS, PUBLISHED_EPOCHS = 3e-4, 19_550, 50
MOST_ARCH_LR = 1e-2
# Steps at 16 px on a CPU. A mixed step runs every operation, and on two batches.
CPU_STEPS = {("darts", True): 70, ("darts", False): 500, ("nas-bench-201", True): 400, ("nas-bench-201", False): 1000}


def resolve(recipe: SearchRecipe, train: Samples[str], device: torch.device) -> SearchRecipe:
    on_cpu, is_darts_space = device.type == "cpu", recipe.space == "darts"
    side = small_side(train)
    recipe = recipe.resolve(
        size=(side, side),
        batch_size=min(64, max(2, len(train))),
        cells=(3 if is_darts_space else 5) if on_cpu else (8 if is_darts_space else 17),
        channels=8 if on_cpu else 16,
        candidates=120 if on_cpu else 1000,
        weight_decay=3e-4,
        compile="off",
    )
    recipe = recipe.resolve(epoch_steps=math.ceil(len(train) / recipe.batch_size))
    affordable = CPU_STEPS[recipe.space, recipe.method == "darts"] / (2.5 if recipe.second_order else 1)
    affordable *= 16 / math.sqrt(math.prod(recipe.size))
    epochs = math.ceil(affordable / recipe.epoch_steps) if on_cpu else PUBLISHED_EPOCHS
    recipe = recipe.resolve(epochs=epochs)
    # Adam moves a logit by about its rate each step, so a short search needs a higher one to get as far.
    arch_lr = min(MOST_ARCH_LR, PUBLISHED_ARCH_LR * max(1, PUBLISHED_STEPS / recipe.length))
    # A supernet's tensors are too small for a CPU's bf16 to repay its conversions.
    exact = {"precision": "fp32"} if recipe.second_order or on_cpu else {}
    return recipe.resolve(
        arch_lr=float(f"{arch_lr:.2g}"), eval_every=math.ceil(recipe.length / recipe.epoch_steps / 10), **exact
    )
