"""What `auto` means for a search: the published settings on a GPU, and a few minutes' worth on a CPU."""

import math

import torch

from treadle.config.recipe import Draft
from treadle.data.listing import Samples
from treadle.jobkit.classification.batches import small_side
from treadle.jobkit.defaults import Pace, epoch_steps
from treadle.jobs.search.recipe import SearchRecipe

PUBLISHED_ARCH_LR, PUBLISHED_STEPS, PUBLISHED_EPOCHS = 3e-4, 19_550, 50
MOST_ARCH_LR = 1e-2
PUBLISHED, AFFORDABLE = "that is the published setting", "a CPU can afford that in a few minutes"
# Steps at 16 px on a CPU. A mixed step runs every operation, and on two batches.
CPU_STEPS = {("darts", True): 70, ("darts", False): 500, ("nas-bench-201", True): 400, ("nas-bench-201", False): 1000}


def decide(draft: Draft[SearchRecipe], train: Samples[str], device: torch.device) -> Pace:
    on_cpu, is_darts_space = device.type == "cpu", draft.recipe.space == "darts"
    draft.choose("networks of cells were made for pictures of up to 32 pixels", size=small_side(train))
    draft.choose(PUBLISHED, batch_size=min(64, max(2, len(train))), weight_decay=3e-4)
    draft.choose("a supernet's graph changes from step to step", compile="off")
    if on_cpu:
        draft.choose(AFFORDABLE, cells=3 if is_darts_space else 5, channels=8, candidates=120)
        draft.choose(AFFORDABLE, epochs=math.ceil(_cpu_steps(draft.recipe) / epoch_steps(draft.recipe, len(train))))
        draft.choose("a supernet's tensors are too small for a CPU's bf16 to repay its conversions", precision="fp32")
    draft.choose(PUBLISHED, cells=8 if is_darts_space else 17, channels=16, candidates=1000, epochs=PUBLISHED_EPOCHS)
    if draft.recipe.second_order:
        draft.choose("--second-order takes a finite difference", precision="fp32")
    steps = draft.recipe.steps or draft.recipe.epochs * epoch_steps(draft.recipe, len(train))
    arch_lr = min(MOST_ARCH_LR, PUBLISHED_ARCH_LR * max(1, PUBLISHED_STEPS / steps))
    draft.choose("a shorter search needs a higher rate to get as far", arch_lr=float(f"{arch_lr:.2g}"))
    return Pace(evaluations=10)


def _cpu_steps(recipe: SearchRecipe) -> float:
    steps = CPU_STEPS[recipe.space, recipe.method == "darts"] / (2.5 if recipe.second_order else 1)
    return steps * 16 / math.sqrt(math.prod(recipe.size))
