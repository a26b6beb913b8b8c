"""What `auto` means for segmentation."""

import math

import numpy as np
import torch

from treadle.data.listing import Samples
from treadle.data.structures.masks import Mask
from treadle.errors import UserError
from treadle.jobkit import foundation
from treadle.jobkit.foundation import Budget, Routes, shorter_side
from treadle.nn import catalog
from treadle.nn.simple_pyramid import TOKEN_STRIDE
from treadle.tasks.segment.model import STRIDE
from treadle.tasks.segment.recipe import SegmentRecipe

LARGEST_BASE_SIZE = {"cpu": 192, "mps": 384, "cuda": 576}
# The first of each is the default.
OUTPUT_STRIDES = {
    "light": (32,),
    "unet": (32, 16, 8),
    "fpn": (32,),
    "pspnet": (8, 16, 32),
    "deeplabv3": (8, 16, 32),
    "deeplabv3plus": (16, 8),
}
# Crop pixels over a whole run: about six minutes of the default network on two cores.
CPU_PIXEL_BUDGET = 2.4e8
# A token stands for 16 pixels, so small pictures gain from being enlarged.
FOUNDATION_BASE_SIZE = {"cpu": 288, "mps": 448, "cuda": 576}
LEAST_FOUNDATION_BASE_SIZE, MOST_ENLARGEMENT = 192, 2
HEAD_CROP_SHARE, MOST_CROP_ELONGATION = 2 / 3, 1.5
HEAD_RATE, HEAD_EMA = 3e-3, 0.99
# On cached features: crop pixels for about a minute and a half on two cores, and the passes that are of any use.
CPU_HEAD_PIXEL_BUDGET, MOST_HEAD_EPOCHS = 2.7e8, 40


def foundation_routes(train: Samples[Mask], budget: Budget) -> Routes:
    if shorter_side(train) < foundation.TINY_SCENE:
        return foundation.TOO_SMALL
    if budget.seconds is None:
        return Routes()
    base = _foundation_base_size(train, budget)
    if _pass(train, base) > budget.work(foundation.FEATURE_SECONDS, share=0.5):
        return Routes(None, None, why_not=foundation.NO_TIME)
    return Routes({"base_size": base})


def _pass(train: Samples[Mask], base_size: int) -> float:
    """The work of one pass over all pictures."""
    side = base_size * foundation.PATCH / TOKEN_STRIDE
    return len(train) * foundation.cost(
        side * float(np.median(train.sizes.max(axis=1) / train.sizes.min(axis=1))), side
    )


def _foundation_base_size(train: Samples[Mask], budget: Budget) -> int:
    largest = min(
        FOUNDATION_BASE_SIZE[budget.device.type], round(MOST_ENLARGEMENT * shorter_side(train) / STRIDE) * STRIDE
    )
    sizes = range(largest, LEAST_FOUNDATION_BASE_SIZE, -STRIDE)
    work = budget.work(foundation.FEATURE_SECONDS, share=0.35)
    return next((size for size in sizes if _pass(train, size) <= work), min(largest, LEAST_FOUNDATION_BASE_SIZE))


def _resolve_foundation(recipe: SegmentRecipe, train: Samples[Mask], device: torch.device) -> SegmentRecipe:
    recipe = recipe.prefer(network="light")
    if not recipe.size:
        recipe = recipe.resolve(base_size=max(2 * STRIDE, _foundation_base_size(train, Budget.usual(device))))
    if recipe.cache_features != "on":
        return recipe.prefer(head_lr_factor=30)
    if isinstance(recipe.base_size, int):  # The features have seen the whole picture, so a crop loses no context.
        shape = np.median(train.sizes / train.sizes.min(axis=1, keepdims=True), axis=0).clip(max=MOST_CROP_ELONGATION)
        recipe = recipe.resolve(
            size=[max(2, round(HEAD_CROP_SHARE * recipe.base_size * own / STRIDE)) * STRIDE for own in shape]
        )
    return recipe.prefer(lr=HEAD_RATE, scale=(1, 1), ema=HEAD_EMA)


def resolve_network(recipe: SegmentRecipe, train: Samples[Mask], device: torch.device) -> SegmentRecipe:
    recipe = _resolve_foundation(recipe, train, device) if foundation.is_foundation(recipe) else recipe
    if recipe.network == "light" and (recipe := recipe.prefer(aux_weight=0)).aux_weight:
        raise UserError("--network light has no auxiliary head. Leave out --aux-weight, or choose another.")
    shorter = round(shorter_side(train))
    largest = LARGEST_BASE_SIZE[device.type]
    # A crop that the user chose says how much of the image they mean the network to see.
    recipe = recipe.resolve(
        base_size=max(2 * STRIDE, min(shorter, min(recipe.size) * 9 // 8 if recipe.size else largest))
    )
    base = min(shorter, largest) if recipe.base_size == "native" else recipe.base_size
    side = catalog.fixed_map_side(recipe.backbone) or max(2, round(base * 8 / 9 / STRIDE)) * STRIDE
    recipe = recipe.resolve(size=(side, side), output_stride=OUTPUT_STRIDES[recipe.network][0])
    if any(side % STRIDE for side in recipe.size):
        raise UserError(f"--size {recipe.size[0]}x{recipe.size[1]}: give multiples of {STRIDE}.")
    if recipe.output_stride not in (allowed := OUTPUT_STRIDES[recipe.network]):
        raise UserError(f"--network {recipe.network} takes an --output-stride of {' or '.join(map(str, allowed))}.")
    return recipe


def affordable_samples(recipe: SegmentRecipe, pieces: int, device: torch.device) -> float:
    if recipe.cache_features == "on":
        return min(
            MOST_HEAD_EPOCHS * pieces,
            CPU_HEAD_PIXEL_BUDGET / math.prod(recipe.size) if device.type == "cpu" else math.inf,
        )
    if foundation.is_foundation(recipe):
        each = foundation.cost(*(side * foundation.PATCH / TOKEN_STRIDE for side in recipe.size))
        each *= 1 if recipe.tune_backbone == "none" else foundation.TRAINING_COST
        return foundation.TUNING_SECONDS * foundation.TOKENS_PER_SECOND[device.type] / each
    return CPU_PIXEL_BUDGET / math.prod(recipe.size) if device.type == "cpu" else math.inf
