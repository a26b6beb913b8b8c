"""What a run with a pretrained detector checks, chooses and stores. It follows its family's published recipe."""

import math
from typing import Any

import numpy as np
import torch

from treadle.config.recipe import Draft
from treadle.data.listing import Samples
from treadle.data.sources.images import Size
from treadle.data.structures.boxes import Objects, ObjectTable
from treadle.errors import UserError
from treadle.jobkit.objects.decide import BOXES, Profile
from treadle.jobs.detect.pretrained import checkpoints
from treadle.jobs.detect.pretrained.blueprint import CLIP, RF_DETR, WEIGHT_DECAY, Blueprint, Family
from treadle.jobs.detect.pretrained.checkpoints import Checkpoint
from treadle.jobs.detect.recipe import DetectRecipe
from treadle.messages import log, some

MOST_CLASSES_SHOWN = 80

MOST_SIDE = {"cpu": 320, "mps": 512, "cuda": 800}
# The pixels of a whole run are about ten minutes of DETR on two cores.
PROFILE = Profile(BOXES.detections, 1e8)
PUBLISHED = "that follows the family's published recipe"


def require_checkpoint(recipe: DetectRecipe, train: Samples[Objects]) -> Checkpoint:
    """Look up `--network`. A recipe names such a detector's backbone by its family, which has to match."""
    checkpoint = checkpoints.look_up(recipe.network)
    blueprint, title = checkpoint.blueprint, checkpoint.blueprint.family.title
    if recipe.backbone != title:
        raise UserError(
            f"--network {recipe.network} is a whole {title}, and cannot take the backbone {recipe.backbone}. "
            f"Leave out {'--weights' if recipe.weights else '--backbone'}."
        )
    if (most := int(ObjectTable.of(train).counts.max())) > blueprint.queries:
        log.warning(f"An image has {most} objects, and this {title} finds at most {blueprint.queries} at a time.")
    return checkpoint


def spec_fields(recipe: DetectRecipe, shared: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that every detector has, with those that the checkpoint decides."""
    checkpoint = checkpoints.look_up(recipe.network)
    if recipe.pretrained and not recipe.weights:
        _say_what_is_kept(checkpoint.blueprint, shared["classes"])
    inputs = shared["preprocessing"].model_copy(update={"mean": checkpoint.mean, "std": checkpoint.std})
    from_checkpoint = {
        "transformers_model": checkpoint.blueprint,
        "strides": checkpoint.blueprint.strides,
        "timm_model": None,
    }
    return shared | from_checkpoint | {"preprocessing": inputs}


def _say_what_is_kept(blueprint: Blueprint, classes: tuple[str, ...]) -> None:
    kept = [name for name, row in zip(classes, blueprint.rows(classes), strict=False) if row is not None]
    new = [name for name in classes if name not in kept]
    for what, names in (
        ("Known to the checkpoint, and starting from its weights", kept),
        ("New to the checkpoint", new),
    ):
        if names:
            log.info(f"{what}: {some(names, MOST_CLASSES_SHOWN)}.")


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
    if draft.recipe.optimizer not in ("sgd", "nag"):
        rate = family.backbone_lr * math.sqrt(draft.recipe.batch_size / family.batch_size)
        factor = round(family.head_lr / family.backbone_lr, 3)
        draft.choose(PUBLISHED, lr=float(f"{rate:.2g}"), head_lr_factor=factor, weight_decay=WEIGHT_DECAY)


def _size(checkpoint: Checkpoint, train: Samples[Objects], device: torch.device) -> Size:
    """Choose the input size.

    RF-DETR's positions are for one square. The others take the images' shape, and at most their own area.
    """
    blueprint, step = checkpoint.blueprint, checkpoint.blueprint.side_step
    side, aspect = checkpoint.side, 1.0
    if blueprint.family is not RF_DETR:
        side, aspect = min(side, MOST_SIDE[device.type]), float(np.median(np.divide(*train.sizes.T))) ** 0.5
    width, height = (
        max(blueprint.least_side, round(length / step) * step) for length in (side * aspect, side / aspect)
    )
    return width, height
