"""What `auto` means for the options that all jobs resolve alike. Defaults follow the data and the device."""

import math

import torch
from torch import nn

from treadle.data.images import Size
from treadle.engine.devices import fastest_precision
from treadle.errors import UserError
from treadle.tasks.job import R
from treadle.tasks.recipe import Recipe

BACKBONE = "resnet18.a1_in1k"
# Weights times input pixels times samples: ResNet-50 at 224 px over five million samples. On a fast GPU that is
# about a quarter of an hour, of which compiling saves more than the minute that it takes.
WORK_THAT_REPAYS_COMPILING = 6e18
PIXELS_PER_EVAL_BATCH = {"cpu": 2**18, "mps": 2**21, "cuda": 2**23}


def eval_batch_size(size: Size, device: torch.device) -> int:
    return min(512, max(1, PIXELS_PER_EVAL_BATCH[device.type] // math.prod(size)))


def resolve_training(recipe: R, samples: int, network: nn.Module, device: torch.device) -> R:
    """Fill in what is still `auto` once the job has planned the run and built its network."""
    recipe = recipe.resolve(epoch_steps=math.ceil(samples / recipe.batch_size))
    work = sum(p.numel() for p in network.parameters()) * math.prod(recipe.size) * recipe.length * recipe.batch_size
    compiles = device.type == "cuda" and not recipe.deterministic and work > WORK_THAT_REPAYS_COMPILING
    recipe = recipe.resolve(
        lr=_rate(recipe, network),
        weight_decay={"adamw": 0.05, "adam": 0.0}.get(recipe.optimizer, 5e-4),
        warmup=round(_warmup_steps(recipe) / recipe.epoch_steps, 6),
        precision=fastest_precision(device),
        compile="on" if compiles else "off",
    )
    if recipe.final_lr > recipe.lr:
        raise UserError(f"--final-lr {recipe.final_lr} is above --lr {recipe.lr}. Lower it.")
    return recipe


def _rate(recipe: Recipe, network: nn.Module) -> float:
    fine_tunes = recipe.pretrained or recipe.weights is not None
    if recipe.optimizer in ("sgd", "nag"):
        rate = (0.02 if fine_tunes else 0.05) * recipe.batch_size / 64
    else:
        rate = (1e-3 if fine_tunes else 2e-3) * math.sqrt(recipe.batch_size / 64)
    # Transformers and ConvNeXts have no BatchNorm to absorb large steps, and lose their pretraining to them.
    if not any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in network.modules()):
        rate /= 10 if fine_tunes else 4
    return float(f"{rate:.2g}")


def _warmup_steps(recipe: Recipe) -> float:
    steps = min(max(recipe.epoch_steps / 2, 10), 500)
    # A constant rate does not depend on the run's length, so that an extended run equals a longer one.
    return steps if recipe.schedule == "constant" else min(steps, recipe.length / 4)
