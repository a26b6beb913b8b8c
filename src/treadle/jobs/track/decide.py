"""What `auto` means for tracking."""

import math

import torch

from treadle.config.recipe import Draft
from treadle.data.formats.sequences import Track
from treadle.data.listing import Samples
from treadle.errors import UserError
from treadle.jobkit.defaults import LENGTH_FITS, Pace
from treadle.jobs.track.pairs import sightings
from treadle.jobs.track.recipe import TrackRecipe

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


def decide(draft: Draft[TrackRecipe], train: Samples[Track], device: torch.device) -> Pace:
    objects = [sample.target.number for sample in sightings(train)]
    is_few = len(set(objects)) < FEW_OBJECTS
    draft.choose(
        f"there are {'fewer' if is_few else 'no fewer'} than {FEW_OBJECTS:,} objects",
        batch_size=32 if device.type == "cuda" and not is_few else 8,
        tune_backbone="none" if is_few and draft.recipe.fine_tunes else "all",
        patch_pairs=0.5 if is_few else 0.0,
    )
    draft.choose("a tracker has no classes that a mirror could change", flip="horizontal")
    recipe, side = draft.recipe, search_size(draft.recipe)
    pairs: float = max(FEWEST_PAIRS, PAIRS_PER_SIGHTING * len(objects))
    if device.type == "cpu":
        pairs = min(pairs, CPU_PIXEL_BUDGET / side**2 / (1 if recipe.tune_backbone == "none" else 2))
    steps = math.ceil(pairs / recipe.batch_size)
    draft.choose(LENGTH_FITS, epoch_steps=min(steps, math.ceil(len(objects) / recipe.batch_size)))
    draft.choose(LENGTH_FITS, epochs=max(1, round(steps / draft.recipe.epoch_steps)))
    return Pace(head_lr_factor=3, evaluations=EVALUATIONS)
