"""What `auto` means for segmentation."""

import math

import torch

from treadle.data.listing import Samples
from treadle.data.structures.masks import Mask
from treadle.errors import UserError
from treadle.jobkit.defaults import shorter_side
from treadle.nn import catalog
from treadle.tasks.segment.model import STRIDE
from treadle.tasks.segment.recipe import SegmentRecipe

LARGEST_BASE_SIZE = {"cpu": 192, "mps": 384, "cuda": 576}
# The first of each is the default.
OUTPUT_STRIDES = {
    "unet": (32, 16, 8),
    "fpn": (32,),
    "pspnet": (8, 16, 32),
    "deeplabv3": (8, 16, 32),
    "deeplabv3plus": (16, 8),
}
# Crop pixels over a whole run: about six minutes of the default network on two cores.
CPU_PIXEL_BUDGET = 2.4e8


def resolve_network(recipe: SegmentRecipe, train: Samples[Mask], device: torch.device) -> SegmentRecipe:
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


def affordable_samples(recipe: SegmentRecipe, device: torch.device) -> float:
    return CPU_PIXEL_BUDGET / math.prod(recipe.size) if device.type == "cpu" else math.inf
