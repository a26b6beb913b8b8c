"""What `auto` means for a pretrained detector: its family's published recipe, at a size that the device can afford."""

import math

import numpy as np
import torch

from treadle.config.draft import Draft
from treadle.data.listing import Samples
from treadle.data.sources.images import Size
from treadle.data.structures.boxes import Objects
from treadle.jobkit.objects.decide import BOXES, Profile
from treadle.jobs.detect.pretrained.checkpoints import Checkpoint
from treadle.jobs.detect.pretrained.families import CLIP, RF_DETR, WEIGHT_DECAY, Family
from treadle.jobs.detect.recipe import DetectRecipe

MOST_SIDE = {"cpu": 320, "mps": 512, "cuda": 800}
# The pixels of a whole run are about ten minutes of DETR on two cores.
PROFILE = Profile(BOXES.detections, 1e8)
PUBLISHED = "that follows the family's published recipe"


def choose_network(
    draft: Draft[DetectRecipe], checkpoint: Checkpoint, train: Samples[Objects], device: torch.device
) -> None:
    family = checkpoint.blueprint.family
    size = _size(checkpoint, train, device)
    draft.choose("that is the checkpoint's own size, as far as the device can afford it", size=size)
    checkpoint.blueprint.require_size(draft.recipe.size)
    layer_decay = 1 if draft.recipe.tune_backbone == "none" else family.layer_decay
    draft.choose(PUBLISHED, layer_decay=layer_decay, mosaic=0, clip=CLIP, ema=family.ema)
    draft.choose("the shapes of a step follow its boxes, and each new one would be compiled anew", compile="off")


def choose_rates(draft: Draft[DetectRecipe], family: Family) -> None:
    """Choose the rates for Adam, once the batch size is known."""
    if draft.recipe.optimizer in ("adam", "adamw"):
        rate = family.backbone_lr * math.sqrt(draft.recipe.batch_size / family.batch_size)
        factor = round(family.head_lr / family.backbone_lr, 3)
        draft.choose(PUBLISHED, lr=float(f"{rate:.2g}"), head_lr_factor=factor, weight_decay=WEIGHT_DECAY)


def _size(checkpoint: Checkpoint, train: Samples[Objects], device: torch.device) -> Size:
    """RF-DETR's positions are for one square. The others take the images' shape, and at most their own area."""
    blueprint, step = checkpoint.blueprint, checkpoint.blueprint.side_step
    side, aspect = checkpoint.side, 1.0
    if blueprint.family is not RF_DETR:
        side, aspect = min(side, MOST_SIDE[device.type]), float(np.median(np.divide(*train.sizes.T))) ** 0.5
    width, height = (
        max(blueprint.least_side, round(length / step) * step) for length in (side * aspect, side / aspect)
    )
    return width, height
