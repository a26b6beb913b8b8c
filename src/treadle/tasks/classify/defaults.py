"""What `auto` means for classification."""

import math
from collections.abc import Sequence

import torch

from treadle.data.samples import Sample
from treadle.nn import backbones
from treadle.tasks.classify.recipe import ClassifyRecipe
from treadle.tasks.defaults import flip_for
from treadle.tasks.labelled.defaults import shorter_side

STRIDE = 32
# Input pixels over a whole run: about ten minutes of ResNet-18 on two cores.
CPU_PIXEL_BUDGET = 8e8
SMALLEST_CPU_SIDE = 96


def resolve(
    recipe: ClassifyRecipe, train: Sequence[Sample[str]], classes: Sequence[str], device: torch.device
) -> ClassifyRecipe:
    # Small datasets need more passes, for enough steps.
    epochs = min(30, max(10, round(1000 / math.sqrt(len(train))))) * (1 if recipe.fine_tunes else 2)
    side = _side(recipe.backbone, train, epochs, recipe.fine_tunes, device)
    return recipe.resolve(
        size=(side, side),
        epochs=None if recipe.steps else epochs,
        batch_size=_batch_size(len(train), device),
        clip=0.0,
        flip=flip_for(classes),
    )


def _side(backbone: str, train: Sequence[Sample[str]], epochs: int, fine_tunes: bool, device: torch.device) -> int:
    config = backbones.describe(backbone)
    largest = config.input_size[-1]
    if config.fixed_input_size:
        return largest
    if device.type == "cpu":
        affordable = math.sqrt(CPU_PIXEL_BUDGET / (epochs * len(train))) // STRIDE * STRIDE
        largest = min(largest, max(SMALLEST_CPU_SIDE, int(affordable)))
    # Pretrained filters expect large objects, so tiny pictures gain from being enlarged.
    wanted = shorter_side(train) * (4 if fine_tunes else 1)
    smallest = config.min_input_size[-1] if config.min_input_size else STRIDE
    return max(smallest, min(largest, math.ceil(wanted / STRIDE) * STRIDE))


def _batch_size(samples: int, device: torch.device) -> int:
    if device.type == "cuda" and samples >= 20_000:
        return 128
    return 64 if samples >= 1000 else 32 if samples >= 200 else 16
