"""What `auto` means for video."""

import math

import numpy as np
import timm
import torch

from treadle.config.recipe import Draft
from treadle.data.listing import Samples
from treadle.jobkit.defaults import BATCH_FITS, LENGTH_FITS, SIZE_FITS, STRIDE, USUAL, Pace, epoch_steps, useful_side
from treadle.jobkit.foundation import ERROR_WORTH_SHRINKING, Budget, Pooling, Suitability, is_foundation, shape_input
from treadle.jobs.video import encoders
from treadle.jobs.video.layouts import Footage
from treadle.jobs.video.recipe import ON_A_BACKBONE, OWN_BACKBONES, VideoRecipe
from treadle.nn import catalog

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


def suitability(train: Samples[Footage], budget: Budget) -> Suitability:
    if train[0].target.streams != ("rgb",):
        return Suitability("a second stream or optical flow is unlike the pictures that a foundation model knows")
    pooled = Pooling(train, budget, SEGMENTS, LEAST_FOUNDATION_SIDE).suitability()
    if budget.device.type == "cuda" or pooled.obstacle:
        return Suitability(pooled.obstacle)
    # However few the clips: where only the direction of a movement tells, frozen features may say nothing.
    # The usual backbone sees smaller frames, so it has to have much to gain.
    return Suitability(replace_above=ERROR_WORTH_SHRINKING)


def decide(draft: Draft[VideoRecipe], train: Samples[Footage], budget: Budget) -> Pace:
    device = budget.device
    _choose_network(draft)
    _choose_frames(draft, train, device)
    recipe = draft.recipe
    if is_foundation(recipe):
        Pooling(train, budget, recipe.segments * recipe.frames, LEAST_FOUNDATION_SIDE).choose(draft)
    draft.choose(SIZE_FITS, size=_size(recipe, train, device))
    draft.choose(BATCH_FITS, batch_size=16 if device.type == "cuda" and len(train) >= 1000 else 8)
    draft.choose("a mirror turns a movement around", flip="none")
    if recipe.second_stream:
        draft.choose(USUAL, fusion="mean")
    if device.type == "cpu" and _shortens_clips_below_kernels(recipe):
        draft.choose("a CPU's bf16 goes wrong on such short clips", precision="fp32")
    draft.choose(LENGTH_FITS, epochs=_epochs(draft.recipe, len(train), device))
    return Pace(evaluations=EVALUATIONS)


def _choose_network(draft: Draft[VideoRecipe]) -> None:
    recipe = draft.recipe
    is_resnet = recipe.backbone.partition(".")[0] in timm.list_models(module="resnet")
    if recipe.backbone in OWN_BACKBONES:
        draft.choose("that backbone is a whole network", network=recipe.backbone)
    elif is_foundation(recipe):
        draft.choose("a foundation model's features need only be pooled over time", network="motion")
    elif is_resnet and recipe.segments in (None, 1):
        draft.choose("a ResNet's kernels can be stretched over time", network="i3d")
    else:
        draft.choose("that works on any backbone, and with several segments", network="tsn")


def _choose_frames(draft: Draft[VideoRecipe], train: Samples[Footage], device: torch.device) -> None:
    network = draft.recipe.network
    if network in ("motion", "tsn"):
        draft.choose(f"that is usual for {network}", segments=SEGMENTS, frames=1, frame_stride=1)
    length = float(np.median([sample.target.length for sample in train]))
    is_long = network == "i3d" and device.type == "cuda" and length >= 32
    draft.choose(f"that is usual for {network} on this device", segments=1, frames=32 if is_long else 16)
    span = min(USUAL_SPAN, length / draft.recipe.segments)
    draft.choose(f"the frames then span up to {USUAL_SPAN}", frame_stride=max(1, int(span // draft.recipe.frames)))


def _epochs(recipe: VideoRecipe, samples: int, device: torch.device) -> int:
    pixels = math.prod(recipe.size) * recipe.segments * recipe.frames * recipe.batch_size
    networks = 1 if recipe.fusion in (None, "joint") else 2
    steps = min(USUAL_STEPS, CPU_PIXEL_BUDGET / pixels / networks) if device.type == "cpu" else USUAL_STEPS
    return min(MOST_EPOCHS, max(FEWEST_EPOCHS[device.type], round(steps / epoch_steps(recipe, samples))))


def _shortens_clips_below_kernels(recipe: VideoRecipe) -> bool:
    """Say whether the network shortens a clip below its kernels.

    There oneDNN's bf16 convolution makes its weight gradient from uninitialised memory.
    """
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
    return (usual, usual) if fixed else shape_input(side, train, STRIDE, STRIDE)
