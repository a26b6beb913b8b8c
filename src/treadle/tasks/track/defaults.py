"""What `auto` means for tracking."""

import math

import torch

from treadle.errors import UserError
from treadle.tasks.track.recipe import TrackRecipe

FEW_OBJECTS = 1000
LEAST_REACH = 3
# Search-crop pixels over a whole run: about five minutes of a frozen ResNet-18 on two cores.
CPU_PIXEL_BUDGET = 5e8
PAIRS_PER_SIGHTING, FEWEST_PAIRS = 20, 8000
EVALUATIONS = 4


def search_size(recipe: TrackRecipe) -> int:
    if recipe.size[0] != recipe.size[1]:
        raise UserError("A tracker's crops are square. Give --size as one number.")
    return 32 * max(LEAST_REACH, round(recipe.size[0] / 32)) - 1


def resolve(recipe: TrackRecipe, sightings: int, objects: int, device: torch.device) -> TrackRecipe:
    few = objects < FEW_OBJECTS
    recipe = recipe.resolve(
        batch_size=32 if device.type == "cuda" and not few else 8,
        flip="horizontal",
        tune_backbone="none" if few and recipe.fine_tunes else "all",
        patch_pairs=0.5 if few else 0.0,
    )
    pairs: float = max(FEWEST_PAIRS, PAIRS_PER_SIGHTING * sightings)
    if device.type == "cpu":
        pairs = min(pairs, CPU_PIXEL_BUDGET / search_size(recipe) ** 2 / (1 if recipe.tune_backbone == "none" else 2))
    steps = math.ceil(pairs / recipe.batch_size)
    epoch_steps = recipe.epoch_steps or min(steps, math.ceil(sightings / recipe.batch_size))
    recipe = recipe.resolve(epoch_steps=epoch_steps, epochs=max(1, round(steps / epoch_steps)))
    return recipe.resolve(eval_every=1 if recipe.patience else math.ceil(recipe.length / epoch_steps / EVALUATIONS))
