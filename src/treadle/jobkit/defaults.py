"""The choices of size, batch and length that several jobs make alike."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from treadle.config.recipe import JOINED, Draft, Recipe
from treadle.data.listing import Samples
from treadle.jobkit.foundation import Budget, Pooling, is_foundation, shape_input, shorter_side
from treadle.nn import catalog

STRIDE = 32
# Input pixels over a whole run: about eight minutes of ResNet-18 on two cores.
CPU_PIXEL_BUDGET = 6.5e8
SMALLEST_CPU_SIDE = 96
DENSE_STEPS = 3000
FEWEST_DENSE_EPOCHS = {"cpu": 5, "mps": 10, "cuda": 24}
MOST_DENSE_EPOCHS = 100
DENSE_EVALUATIONS = 8

USUAL = "that is the job's usual value"
BATCH_FITS = "that suits this many samples on this device"
LENGTH_FITS = "that is enough steps for this many samples, as far as the device can afford them"
SIZE_FITS = "that is the pictures' own scale and shape, as far as the backbone and the device allow"


@dataclass(frozen=True)
class Pace:
    """What a job asks of the choices that have to wait for its network.

    `rate` is a multiple of the optimiser's usual one. A run with no number of `evaluations` has one in each epoch.
    """

    rate: float = 1
    head_lr_factor: float = 1
    evaluations: int | None = None


def useful_side(recipe: Recipe, samples: Samples[Any]) -> int:
    """Give the largest input worth having. Pretrained filters expect large objects, so tiny pictures are enlarged."""
    return math.ceil(shorter_side(samples) * (4 if recipe.fine_tunes else 1) / STRIDE) * STRIDE


def choose_pooled_training(draft: Draft[Any], train: Samples[Any], budget: Budget, square: bool = False) -> None:
    """Choose the size, batch and length of a job with one target for each whole image."""
    if is_foundation(draft.recipe):
        Pooling(train, budget, square=square).choose(draft)
    # Small datasets need more passes, for enough steps.
    epochs = min(30, max(10, round(1000 / math.sqrt(len(train)))))
    epochs *= 1 if draft.recipe.fine_tunes else 2
    draft.choose(LENGTH_FITS, epochs=epochs)
    draft.choose(BATCH_FITS, batch_size=_pooled_batch_size(len(train), budget.device))
    draft.choose(SIZE_FITS, size=_pooled_size(draft.recipe, train, epochs, budget.device, square))


def choose_dense_training(draft: Draft[Any], samples: int, affordable: float, device: torch.device) -> None:
    """Choose the batch and length of a job with a target all over each image. `affordable` counts samples."""
    draft.choose(BATCH_FITS, batch_size=16 if device.type == "cuda" and samples >= 1000 else 8)
    batch_size = draft.recipe.batch_size
    steps = min(DENSE_STEPS, samples * MOST_DENSE_EPOCHS / batch_size, affordable / batch_size)
    epochs = round(steps / epoch_steps(draft.recipe, samples))
    draft.choose(LENGTH_FITS, epochs=max(FEWEST_DENSE_EPOCHS[device.type], epochs))


def choose_optimiser_by_network(draft: Draft[Any]) -> None:
    draft.choose("that trains this network soonest", optimizer="muon" if draft.recipe.network == JOINED else "adamw")


def epoch_steps(recipe: Recipe, samples: int) -> int:
    return recipe.epoch_steps or math.ceil(samples / recipe.batch_size)


def _pooled_batch_size(samples: int, device: torch.device) -> int:
    if device.type == "cuda" and samples >= 20_000:
        return 128
    return 64 if samples >= 1000 else 32 if samples >= 200 else 16


def _pooled_size(
    recipe: Recipe, train: Samples[Any], epochs: int, device: torch.device, square: bool
) -> tuple[int, int]:
    backbone = catalog.describe(recipe.backbone)
    if backbone.fixed_input_size:
        return backbone.side, backbone.side
    side, step = min(backbone.side, useful_side(recipe, train)), backbone.side_step
    if device.type == "cpu":
        affordable = int(math.sqrt(CPU_PIXEL_BUDGET / (epochs * len(train)))) // step * step
        side = min(side, max(SMALLEST_CPU_SIDE, affordable))
    if step != STRIDE:
        side = side // step * step
    side = max(side, backbone.least_side)
    return (side, side) if square else shape_input(side, train, step, backbone.least_side)
