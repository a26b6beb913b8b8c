"""What `auto` means for the jobs that find objects."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from treadle.config.recipe import JOINED, Draft
from treadle.data.arrays import Floats
from treadle.data.listing import Samples
from treadle.data.sources.images import Size
from treadle.data.structures.boxes import Objects, ObjectTable
from treadle.jobkit import foundation
from treadle.jobkit.defaults import DENSE_EVALUATIONS, USUAL, Pace, choose_dense_training, choose_optimiser_by_network
from treadle.jobkit.foundation import Budget, Suitability
from treadle.jobkit.objects.chips import Chips
from treadle.jobkit.objects.recipe import ONE_STAGE, ObjectRecipe
from treadle.messages import log
from treadle.nn import catalog
from treadle.nn.backbone import TOKEN_STRIDE

STRIDE = 32
USUAL_SIDE = {"cpu": 256, "mps": 448, "cuda": 640}
MOST_GROWTH_FOR_SMALL_OBJECTS = 1.5
# The side in input pixels that the smaller objects should reach, and that below which they get a finer map.
COMFORTABLE_OBJECT, SMALL_OBJECT = 24, 11
# The side from which a transformer's patches can describe them. Without CUDA, a branch on the pixels helps those.
LEAST_FOR_PATCHES = {"cpu": 20, "mps": 20, "cuda": 32}
# Tiles cost time at every prediction, so they must enlarge objects this many times. Most objects fit in half of one.
ZOOM_WORTH_TILING, LARGEST_OBJECT_IN_TILES = 1.5, 0.5
# For an estimate: a chip's side in tiles, and how often chips cover each pixel. Their features must fit in the cache.
CHIP_SIDE, CHIP_OVERLAP, TILED_FEATURE_SECONDS = 2, 1.8, 720
LEAST_TILED_SCALES, MOST_TILED_SCALE = (0.4, 0.75), 1.15
# A region head sees 64 pixels across. Where the smaller objects keep that many, a CPU may shrink pictures this much.
AMPLE_OBJECT, SHRINKING = 64, 0.75
AVERAGING = 0.99
USUAL_SCALE, USUAL_MOSAIC, HEAD_LR_FACTOR = (0.75, 1.33), 0.5, 3
FEW_PICTURES = 50
BOLDER, BOLDEST = 2, 6


@dataclass(frozen=True)
class Profile:
    """How jobs differ in their defaults: the fewest `detections` to allow, and the pixels of a whole run on a CPU.

    On a CPU, one that `shrinks` gives a convolutional backbone smaller pictures, where the objects are large.
    Pictures stay whole where their smaller objects then have `least_whole` pixels.
    """

    detections: int
    cpu_pixels: float
    shrinks: bool = False
    least_whole: float = math.inf


# The pixels of a whole run are about six minutes on two cores.
BOXES = Profile(300, 5e8)
DETAILS = Profile(30, 2.5e8)
# A step on cached features is far cheaper, so a run takes more of them.
CACHED_LENGTH = 1.6


def suitability(train: Samples[Objects], budget: Budget, profile: Profile) -> Suitability:
    """Judge by the input that a run would choose without options: whole pictures, or tiles."""
    if foundation.shorter_side(train) < foundation.TINY_SCENE:
        return foundation.TOO_SMALL
    whole, tiled = _whole_size(train, budget.device), (USUAL_SIDE[budget.device.type],) * 2
    side, work = _small_side(train, np.array(whole)), len(train) * _feature_work(*whole)
    least = LEAST_FOR_PATCHES[budget.device.type]
    if side < min(least, profile.least_whole) and (tile := _tile(train, whole, tiled)):
        table, zoom = ObjectTable.of(train), max(_tile_size(train, tile, tiled)) / tile
        chips = CHIP_OVERLAP * train.sizes.prod(axis=1).sum() / (CHIP_SIDE * tile) ** 2
        side, work = _smaller(table, _sides(table)) * zoom, chips * _feature_work(*[CHIP_SIDE * tile * zoom] * 2)
        if work > Budget.usual(budget.device).work(TILED_FEATURE_SECONDS, share=1):
            return Suitability("a transformer would take too long over so many tiles")
    if side < least:
        return Suitability("many objects are too small for a transformer's patches")
    if budget.seconds is not None and work > budget.work(foundation.FEATURE_SECONDS, share=0.5):
        return foundation.NO_TIME
    return Suitability()


def _feature_work(width: float, height: float) -> float:
    """Estimate the work on the features of an input and of its mirror image."""
    return 2 * foundation.cost(*(side * foundation.PATCH / TOKEN_STRIDE for side in (width, height)))


def network_for(recipe: ObjectRecipe) -> str:
    is_frozen_foundation = foundation.is_foundation(recipe) and recipe.tune_backbone == "none"
    return recipe.network or (JOINED if is_frozen_foundation else ONE_STAGE)


def decide(draft: Draft[Any], train: Samples[Objects], device: torch.device, profile: Profile) -> Pace:
    draft.choose("that suits the backbone, frozen or not", network=network_for(draft.recipe))
    is_joined = draft.recipe.network == JOINED
    choose_optimiser_by_network(draft)
    recipe = draft.recipe
    is_foundation = foundation.is_foundation(recipe)
    is_usual = recipe.fine_tunes and recipe.network == ONE_STAGE and not is_foundation
    is_usual &= foundation.shorter_side(train) >= foundation.TINY_SCENE
    is_short = is_usual and len(train) < FEW_PICTURES
    if is_short:
        draft.choose("with so few pictures, a run gains from more and bolder steps", batch_size=4, ema=0.98)
    if is_usual and _can_shrink(train, device, profile):
        size = None if recipe.tile else _in_strides(SHRINKING * np.array(_whole_size(train, device)))
        draft.choose("large objects need neither more pixels nor mosaics", size=size, mosaic=0)
    _choose_input(draft, train, device, profile)
    draft.choose(USUAL, scale=USUAL_SCALE, mosaic=USUAL_MOSAIC, ema=AVERAGING)
    _choose_length(draft, train, device, profile)
    is_bold = is_short or (is_foundation and recipe.tune_backbone == "none")
    if is_joined and recipe.tune_backbone == "none":
        return Pace(BOLDEST, HEAD_LR_FACTOR, DENSE_EVALUATIONS)
    return Pace(BOLDER if is_bold else 1, HEAD_LR_FACTOR, DENSE_EVALUATIONS)


def _choose_input(draft: Draft[Any], train: Samples[Objects], device: torch.device, profile: Profile) -> None:
    if side := catalog.fixed_map_side(draft.recipe.backbone):
        draft.choose("the backbone takes only one size", size=(side, side))
    whole = draft.recipe.size or _whole_size(train, device)
    tiled = draft.recipe.size or (USUAL_SIDE[device.type],) * 2
    if (small_side := _small_side(train, np.array(whole))) >= profile.least_whole:
        draft.choose("whole images show their smaller objects well enough", tile=0)
    if draft.recipe.tile is None and (tile := _tile(train, whole, tiled)):
        reason = f"in whole images the smaller objects would be only {small_side:.0f} pixels across"
        log.info(f"Chose tiles of {tile} pixels, because {reason}. --tile 0 keeps images whole.")
        draft.choose(reason, tile=tile)
    draft.choose("tiles would not make the objects much larger", tile=0)
    if draft.recipe.tile:
        draft.choose("that shows a tile's smaller objects well", size=_tile_size(train, draft.recipe.tile, tiled))
        draft.choose("objects vary more in size among tiles", scale=_tiled_scale(train, draft.recipe))
    draft.choose("most images fill that shape, and it shows their smaller objects well", size=whole)


def _choose_length(draft: Draft[Any], train: Samples[Objects], device: torch.device, profile: Profile) -> None:
    recipe, table = draft.recipe, ObjectTable.of(train)
    chips = Chips.cut(train.sizes, table, recipe) if recipe.tile else Chips.whole(train.sizes, recipe)
    owners, objects = chips.objects_in(table)
    most = int(np.bincount(owners[~table.crowd[objects]], minlength=1).max())
    draft.choose("that leaves room for the most crowded image", max_detections=max(profile.detections, 2 * most))
    affordable = math.inf
    if device.type == "cpu":
        draft.choose("a CPU gains from more and smaller steps", batch_size=4)
        pixels = profile.cpu_pixels * (CACHED_LENGTH if recipe.cache_features == "on" else 1)
        affordable = pixels / math.prod(recipe.size) / (2 if min(strides(train, recipe)) == 4 else 1)
    choose_dense_training(draft, len(chips), affordable, device)


def _can_shrink(train: Samples[Objects], device: torch.device, profile: Profile) -> bool:
    if not (profile.shrinks and device.type == "cpu"):
        return False
    return _small_side(train, SHRINKING * np.array(_whole_size(train, device))) >= AMPLE_OBJECT


def strides(train: Samples[Objects], recipe: ObjectRecipe) -> tuple[int, ...]:
    table = ObjectTable.of(train)
    zooms = max(recipe.size) / recipe.tile if recipe.tile else _zooms(train, np.array(recipe.size))[table.pictures]
    return (4, 8, 16, 32) if np.quantile(_sides(table) * zooms, 0.25) < SMALL_OBJECT else (8, 16, 32)


def _whole_size(train: Samples[Objects], device: torch.device) -> Size:
    """Choose a shape that most images fill, no larger than they are unless their objects are small."""
    sizes = train.sizes
    shape = np.quantile(sizes / sizes.max(axis=1, keepdims=True), 0.75, axis=0)
    usual = shape * min(USUAL_SIDE[device.type] / math.sqrt(shape.prod()), np.median(sizes.max(axis=1)))
    wanted = usual * np.clip(COMFORTABLE_OBJECT / _small_side(train, usual), 1, MOST_GROWTH_FOR_SMALL_OBJECTS)
    return _in_strides(wanted)


def _in_strides(size: Floats) -> Size:
    width, height = (max(2, round(side / STRIDE)) * STRIDE for side in size.tolist())
    return width, height


def _tile(train: Samples[Objects], whole: Size, tiled: Size) -> int:
    """Choose the tile at which small objects are comfortable, as far as large ones and the images' own pixels allow."""
    table = ObjectTable.of(train)
    longest = np.quantile((table.corners[:, 2:] - table.corners[:, :2]).max(axis=1), 0.95)
    zoom = min(1, COMFORTABLE_OBJECT / _smaller(table, _sides(table)), LARGEST_OBJECT_IN_TILES * min(tiled) / longest)
    is_worth_it = zoom >= ZOOM_WORTH_TILING * np.median(_zooms(train, np.array(whole)))
    return max(1, round(max(tiled) / zoom / STRIDE)) * STRIDE if is_worth_it else 0


def _tile_size(train: Samples[Objects], tile: int, usual: Size) -> Size:
    """Choose the usual size, unless that would enlarge a tile further than its smaller objects need."""
    table = ObjectTable.of(train)
    growth = max(1, COMFORTABLE_OBJECT / _smaller(table, _sides(table)))
    return _in_strides(np.minimum(usual, tile * growth))


def _tiled_scale(train: Samples[Objects], recipe: ObjectRecipe) -> tuple[float, float]:
    """Choose the range of random scales for tiles.

    Tiles keep each picture's own scale, so objects vary more in size. A shrunken crop also shows more of them.
    """
    table = ObjectTable.of(train)
    smaller = _smaller(table, _sides(table)) * max(recipe.size) / recipe.tile
    return round(float(np.clip(SMALL_OBJECT / smaller, *LEAST_TILED_SCALES)), 2), MOST_TILED_SCALE


def _small_side(train: Samples[Objects], size: Floats) -> float:
    """Return the side of the smaller objects, in whole images at this input size."""
    table = ObjectTable.of(train)
    return _smaller(table, _sides(table) * _zooms(train, size)[table.pictures])


def _smaller(table: ObjectTable, sides: Floats) -> float:
    """Find what a quarter are below: of the objects or, if that is less, with each class counted once as mAP
    counts it.
    """
    if not len(sides):
        return math.inf
    labels = table.objects["label"]
    by_class = np.quantile(sides, 0.25, method="inverted_cdf", weights=1 / np.bincount(labels)[labels])
    return float(min(np.quantile(sides, 0.25), by_class))


def _sides(table: ObjectTable) -> Floats:
    return np.sqrt((table.corners[:, 2:] - table.corners[:, :2]).prod(axis=1))


def _zooms(train: Samples[Objects], size: Floats) -> Floats:
    return (size / train.sizes).min(axis=1)
