"""What `auto` means for segmentation."""

import math

import numpy as np
import torch

from treadle.config.recipe import JOINED, Draft
from treadle.data.listing import Samples
from treadle.data.splits import Splits
from treadle.data.structures.masks import Mask
from treadle.errors import UserError
from treadle.jobkit import foundation
from treadle.jobkit.defaults import (
    DENSE_EVALUATIONS,
    SIZE_FITS,
    USUAL,
    Pace,
    choose_dense_training,
    choose_optimiser_by_network,
)
from treadle.jobkit.foundation import Budget, Suitability, shorter_side
from treadle.jobs.segment import batches
from treadle.jobs.segment.recipe import LIGHT, SegmentRecipe
from treadle.jobs.segment.spec import STRIDE
from treadle.nn import catalog
from treadle.nn.backbone import TOKEN_STRIDE

LARGEST_BASE_SIZE = {"cpu": 192, "mps": 384, "cuda": 576}
# The first of each is the default.
OUTPUT_STRIDES = {
    JOINED: (32,),
    LIGHT: (32,),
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
HEAD_BOLDNESS, HEAD_EMA, HEAD_LR_FACTOR = 4.2, 0.99, 3
# On cached features: crop pixels for about a minute and a half on two cores, and the passes that are of any use.
CPU_HEAD_PIXEL_BUDGET, MOST_HEAD_EPOCHS = 2.7e8, 40


def suitability(train: Samples[Mask], budget: Budget) -> Suitability:
    if shorter_side(train) < foundation.TINY_SCENE:
        return foundation.TOO_SMALL
    work = _pass(train, _foundation_base_size(train, budget))
    is_too_slow = budget.seconds is not None and work > budget.work(foundation.FEATURE_SECONDS, share=0.5)
    return foundation.NO_TIME if is_too_slow else Suitability()


def decide(draft: Draft[SegmentRecipe], splits: Splits[Mask], budget: Budget) -> Pace:
    is_foundation = foundation.is_foundation(draft.recipe)
    if is_foundation:
        _choose_for_foundation(draft, splits.train, budget)
    _choose_network(draft)
    _choose_input(draft, splits.train, budget.device)
    recipe = draft.recipe
    samples = sum(1 for _ in batches.cut_pieces(splits.all_training(), _scaled_side(recipe), recipe.size))
    choose_dense_training(draft, samples, _affordable_samples(recipe, samples, budget.device), budget.device)
    trains_head_alone = is_foundation and recipe.tune_backbone == "none"
    return Pace(HEAD_BOLDNESS if trains_head_alone else 1, HEAD_LR_FACTOR, DENSE_EVALUATIONS)


def _scaled_side(recipe: SegmentRecipe) -> int | None:
    return None if recipe.base_size == "native" else recipe.base_size


def _pass(train: Samples[Mask], base_size: int) -> float:
    """Estimate the work of one pass over all pictures."""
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


def _choose_for_foundation(draft: Draft[SegmentRecipe], train: Samples[Mask], budget: Budget) -> None:
    if not draft.recipe.aux_weight and draft.recipe.output_stride in (None, *OUTPUT_STRIDES[LIGHT]):
        network = JOINED if draft.recipe.tune_backbone == "none" else LIGHT
        draft.choose("a foundation model's features need little decoding", network=network)
    if not draft.recipe.size:
        base_size = max(2 * STRIDE, _foundation_base_size(train, budget))
        draft.choose("that gives the transformer as many patches as the device can afford", base_size=base_size)
    if draft.recipe.cache_features != "on":
        return
    if base := _scaled_side(draft.recipe):
        shape = np.median(train.sizes / train.sizes.min(axis=1, keepdims=True), axis=0).clip(max=MOST_CROP_ELONGATION)
        size = [max(2, round(HEAD_CROP_SHARE * base * side / STRIDE)) * STRIDE for side in shape]
        draft.choose("cached features have seen the whole picture, so a crop loses no context", size=size)
    draft.choose("that suits a head on cached features", scale=(1, 1), ema=HEAD_EMA)


def _choose_network(draft: Draft[SegmentRecipe]) -> None:
    draft.choose(USUAL, network="unet", scale=(0.75, 1.5))
    network = draft.recipe.network
    is_light, strides = network in (JOINED, LIGHT), OUTPUT_STRIDES[network]
    choose_optimiser_by_network(draft)
    draft.choose(f"that is usual for {network}", aux_weight=0 if is_light else 0.4, output_stride=strides[0])
    if is_light and draft.recipe.aux_weight:
        raise UserError(f"--network {network} has no auxiliary head. Leave out --aux-weight, or choose another.")
    if draft.recipe.output_stride not in strides:
        raise UserError(f"--network {network} takes an --output-stride of {' or '.join(map(str, strides))}.")


def _choose_input(draft: Draft[SegmentRecipe], train: Samples[Mask], device: torch.device) -> None:
    shorter, largest = round(shorter_side(train)), LARGEST_BASE_SIZE[device.type]
    if crop := draft.recipe.size:
        base_size = max(2 * STRIDE, min(shorter, min(crop) * 9 // 8))
        draft.choose("a crop of --size then shows most of a picture", base_size=base_size)
    draft.choose(SIZE_FITS, base_size=max(2 * STRIDE, min(shorter, largest)))
    base = _scaled_side(draft.recipe) or min(shorter, largest)
    side = catalog.fixed_map_side(draft.recipe.backbone) or max(2, round(base * 8 / 9 / STRIDE)) * STRIDE
    draft.choose("such a crop shows most of a picture", size=(side, side))
    width, height = draft.recipe.size
    if width % STRIDE or height % STRIDE:
        raise UserError(f"--size {width}x{height}: give multiples of {STRIDE}.")


def _affordable_samples(recipe: SegmentRecipe, samples: int, device: torch.device) -> float:
    if recipe.cache_features == "on":
        return min(
            MOST_HEAD_EPOCHS * samples,
            CPU_HEAD_PIXEL_BUDGET / math.prod(recipe.size) if device.type == "cpu" else math.inf,
        )
    if foundation.is_foundation(recipe):
        each = foundation.cost(*(side * foundation.PATCH / TOKEN_STRIDE for side in recipe.size))
        each *= 1 if recipe.tune_backbone == "none" else foundation.TRAINING_COST
        return foundation.TUNING_SECONDS * foundation.TOKENS_PER_SECOND[device.type] / each
    return CPU_PIXEL_BUDGET / math.prod(recipe.size) if device.type == "cpu" else math.inf
