"""What `auto` means for video."""

import math

import numpy as np
import timm
import torch

from treadle.data.listing import Samples
from treadle.jobkit.defaults import STRIDE, resolve_head_training, useful_side
from treadle.jobkit.foundation import Budget, Pooling, is_foundation, shaped
from treadle.nn import catalog
from treadle.tasks.video import encoders
from treadle.tasks.video.layouts import Footage
from treadle.tasks.video.recipe import ON_A_BACKBONE, OWN_BACKBONES, VideoRecipe

USUAL_SPAN = 64
LARGEST_SIDE = {"cpu": 96, "mps": 160, "cuda": 224}
C3D_SIDE = 112
SEGMENTS = 8
# What moves is often a small part of the frame, and needs patches of its own.
LEAST_FOUNDATION_SIDE = 168
USUAL_STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 400, {"cpu": 3, "mps": 10, "cuda": 20}, 40
# Input pixels over a whole run: about six minutes of i3d on ResNet-18 on two cores.
CPU_PIXEL_BUDGET = 5e8
EVALUATIONS = 12
# With fewer, i3d's stem leaves a clip shorter than its blocks' kernels.
FEWEST_FRAMES_IN_CPU_BF16 = 9


def pooling(train: Samples[Footage], budget: Budget, frames: int = SEGMENTS) -> Pooling:
    return Pooling(train, budget, frames, LEAST_FOUNDATION_SIDE)


def resolve(recipe: VideoRecipe, train: Samples[Footage], device: torch.device) -> VideoRecipe:
    is_resnet = recipe.backbone.partition(".")[0] in timm.list_models(module="resnet")
    on_backbone = "motion" if is_foundation(recipe) else "i3d" if is_resnet and not recipe.segments else "tsn"
    recipe = recipe.resolve(network=recipe.backbone if recipe.backbone in OWN_BACKBONES else on_backbone)
    if recipe.network in ("motion", "tsn"):
        recipe = recipe.resolve(segments=SEGMENTS, frames=1, frame_stride=1)
    if is_foundation(recipe) and recipe.segments:
        recipe = pooling(train, Budget.usual(device), recipe.segments * recipe.frames).resolve(recipe)
    recipe = resolve_head_training(recipe)
    length = float(np.median([sample.target.length for sample in train]))
    long = recipe.network == "i3d" and device.type == "cuda" and length >= 32
    recipe = recipe.resolve(segments=1, frames=32 if long else 16)
    recipe = recipe.resolve(
        frame_stride=max(1, int(min(USUAL_SPAN, length / recipe.segments) // recipe.frames)),
        size=_size(recipe, train, device),
        batch_size=16 if device.type == "cuda" and len(train) >= 1000 else 8,
        flip="none",  # A mirror turns a movement around.
        fusion="mean" if recipe.second_stream else None,
        precision="fp32" if device.type == "cpu" and _shortens_clips_below_kernels(recipe) else None,
    )
    pixels = math.prod(recipe.size) * recipe.segments * recipe.frames * recipe.batch_size
    networks = 1 if recipe.fusion in (None, "joint") else 2
    steps = min(USUAL_STEPS, CPU_PIXEL_BUDGET / pixels / networks) if device.type == "cpu" else USUAL_STEPS
    epoch_steps = recipe.epoch_steps or math.ceil(len(train) / recipe.batch_size)
    epochs = min(MOST_EPOCHS, max(FEWEST_EPOCHS[device.type], round(steps / epoch_steps)))
    recipe = recipe.resolve(epochs=epochs, epoch_steps=epoch_steps)
    return recipe.resolve(eval_every=1 if recipe.patience else math.ceil(recipe.length / epoch_steps / EVALUATIONS))


def _shortens_clips_below_kernels(recipe: VideoRecipe) -> bool:
    """There oneDNN's bf16 convolution makes its weight gradient from uninitialised memory."""
    return (
        recipe.frames < FEWEST_FRAMES_IN_CPU_BF16
        if recipe.network == "i3d"
        else recipe.network not in ("motion", "tsn")
    )


def _size(recipe: VideoRecipe, train: Samples[Footage], device: torch.device) -> tuple[int, int]:
    if recipe.network in ON_A_BACKBONE:
        config = catalog.describe(recipe.backbone)
        usual, fixed = config.side, config.fixed_input_size
    else:
        usual = C3D_SIDE if recipe.network == "c3d" else encoders.kinetics_preprocessing(recipe.network).crop_size[0]
        fixed = recipe.network.startswith("mvit")
    side = max(STRIDE, min(usual, useful_side(recipe, train), LARGEST_SIDE[device.type]))
    return (usual, usual) if fixed else shaped(side, train, STRIDE, STRIDE)
