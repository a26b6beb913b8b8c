"""What `auto` means for the jobs that find objects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from treadle.data.augment.geometry import Floats
from treadle.data.listing import Samples
from treadle.data.sources.images import Size
from treadle.data.structures.boxes import Objects, ObjectTable
from treadle.jobkit import foundation
from treadle.jobkit.foundation import Budget, Routes
from treadle.jobkit.objects.recipe import ObjectRecipe
from treadle.messages import log
from treadle.nn import catalog

R = TypeVar("R", bound=ObjectRecipe)

STRIDE = 32
USUAL_SIDE = {"cpu": 256, "mps": 448, "cuda": 640}
MOST_GROWTH_FOR_SMALL_OBJECTS = 1.5
# The side in input pixels that the smaller objects should reach, that below which they get a finer map, and that from
# which a transformer's patches can describe them.
COMFORTABLE_OBJECT, SMALL_OBJECT, LARGE_OBJECT = 24, 11, 32
# Tiles cost time at every prediction, so they must enlarge objects this many times. Most objects fit in half of one.
ZOOM_WORTH_TILING, LARGEST_OBJECT_IN_TILES = 1.5, 0.5
LEAST_TILED_SCALES, MOST_TILED_SCALE = (0.4, 0.75), 1.15
# A region head sees 64 pixels across. Where the smaller objects keep that many, a CPU may shrink pictures this much.
AMPLE_OBJECT, SHRINKING = 64, 0.75
AVERAGING = 0.99
# With so few, a run ends before the head has settled: it gains from more and bolder steps.
FEW_PICTURES = 50
SHORT_RUN = {"batch_size": 4, "lr": 1e-3, "ema": 0.98}
LENGTH_OPTIONS = ("batch_size", "epochs", "steps", "minutes", "patience")


@dataclass(frozen=True)
class Profile:
    """How jobs differ in their defaults: the fewest `detections` to allow, and what suits a CPU.

    `frozen` has the options for a frozen transformer, where that beats fine-tuning the usual backbone in the same time.
    `shrunk` has those for the usual backbone on smaller pictures, where large objects let that do better still.
    """

    detections: int
    cpu_pixels: float
    cpu_batch_size: int | None = None
    frozen: dict[str, Any] | None = None
    shrunk: dict[str, Any] | None = None


# The pixels of a whole run are about six minutes on two cores.
BOXES = Profile(300, 5e8, cpu_batch_size=4)
DETAILS = Profile(30, 2.5e8, cpu_batch_size=4, frozen={"lr": 1e-3})


def foundation_routes(recipe: ObjectRecipe, train: Samples[Objects], budget: Budget, profile: Profile) -> Routes:
    if foundation.shorter_side(train) < foundation.TINY_SCENE:
        return foundation.TOO_SMALL
    usual: dict[str, Any] = SHORT_RUN if len(train) < FEW_PICTURES and not recipe.names(*LENGTH_OPTIONS) else {}
    size = np.array(recipe.size or _whole_size(train, budget.device))
    if _small_side(train, size) < LARGE_OBJECT:
        return Routes(None, None, why_not="many objects are too small for a transformer's patches", usual=usual)
    may_shrink = budget.device.type == "cpu" and not (recipe.size or recipe.tile)
    if profile.shrunk and may_shrink and _small_side(train, SHRINKING * size) >= AMPLE_OBJECT:
        usual = usual | profile.shrunk | {"size": _in_strides(SHRINKING * size)}
        return Routes(None, why_not="on large objects it learns finer detail in the same time", usual=usual)
    why_not = "boxes take more steps than a transformer can take here"
    return Routes(profile.frozen, why_not=why_not, usual=usual)


def resolve_network(recipe: R, train: Samples[Objects], device: torch.device) -> R:
    side = catalog.fixed_map_side(recipe.backbone)
    recipe = recipe.resolve(size=(side, side) if side else None)
    whole, tiled = recipe.size or _whole_size(train, device), recipe.size or (USUAL_SIDE[device.type],) * 2
    if recipe.tile is None and (recipe := recipe.resolve(tile=_tile(train, whole, tiled))).tile:
        log.info(
            f"Chose tiles of {recipe.tile} pixels, because in whole images the smaller objects would be only "
            f"{_small_side(train, np.array(whole)):.0f} pixels across. --tile 0 keeps images whole."
        )
    size = _tile_size(train, recipe.tile, tiled) if recipe.tile else whole
    recipe = recipe.resolve(size=size).prefer(ema=AVERAGING)
    return recipe.prefer(scale=_tiled_scale(train, recipe)) if recipe.tile else recipe


def strides(train: Samples[Objects], recipe: ObjectRecipe) -> tuple[int, ...]:
    table = ObjectTable.of(train)
    zooms = max(recipe.size) / recipe.tile if recipe.tile else _zooms(train, np.array(recipe.size))[table.pictures]
    return (4, 8, 16, 32) if np.quantile(_sides(table) * zooms, 0.25) < SMALL_OBJECT else (8, 16, 32)


def resolve_batch(recipe: R, profile: Profile, device: torch.device) -> R:
    return recipe.resolve(batch_size=profile.cpu_batch_size if device.type == "cpu" else None)


def affordable_samples(size: Size, strides: Sequence[int], profile: Profile, device: torch.device) -> float:
    cost = math.prod(size) * (2 if min(strides) == 4 else 1)
    return profile.cpu_pixels / cost if device.type == "cpu" else math.inf


def _whole_size(train: Samples[Objects], device: torch.device) -> Size:
    """A shape that most images fill, no larger than they are unless their objects are small."""
    sizes = train.sizes
    shape = np.quantile(sizes / sizes.max(axis=1, keepdims=True), 0.75, axis=0)
    usual = shape * min(USUAL_SIDE[device.type] / math.sqrt(shape.prod()), np.median(sizes.max(axis=1)))
    wanted = usual * np.clip(COMFORTABLE_OBJECT / _small_side(train, usual), 1, MOST_GROWTH_FOR_SMALL_OBJECTS)
    return _in_strides(wanted)


def _in_strides(size: Floats) -> Size:
    width, height = (max(2, round(side / STRIDE)) * STRIDE for side in size.tolist())
    return width, height


def _tile(train: Samples[Objects], whole: Size, tiled: Size) -> int:
    """The tile at which small objects are comfortable, as far as large ones and the images' own pixels allow."""
    table = ObjectTable.of(train)
    longest = np.quantile((table.corners[:, 2:] - table.corners[:, :2]).max(axis=1), 0.95)
    zoom = min(1, COMFORTABLE_OBJECT / _smaller(table, _sides(table)), LARGEST_OBJECT_IN_TILES * min(tiled) / longest)
    is_worth_it = zoom >= ZOOM_WORTH_TILING * np.median(_zooms(train, np.array(whole)))
    return max(1, round(max(tiled) / zoom / STRIDE)) * STRIDE if is_worth_it else 0


def _tile_size(train: Samples[Objects], tile: int, usual: Size) -> Size:
    """The usual size, unless that would enlarge a tile further than its smaller objects need."""
    table = ObjectTable.of(train)
    growth = max(1, COMFORTABLE_OBJECT / _smaller(table, _sides(table)))
    return _in_strides(np.minimum(usual, tile * growth))


def _tiled_scale(train: Samples[Objects], recipe: ObjectRecipe) -> tuple[float, float]:
    """Tiles keep each picture's own scale, so objects vary more in size. A shrunken crop also shows more of them."""
    table = ObjectTable.of(train)
    smaller = _smaller(table, _sides(table)) * max(recipe.size) / recipe.tile
    return round(float(np.clip(SMALL_OBJECT / smaller, *LEAST_TILED_SCALES)), 2), MOST_TILED_SCALE


def _small_side(train: Samples[Objects], size: Floats) -> float:
    """The side of the smaller objects, in whole images at this input size."""
    table = ObjectTable.of(train)
    return _smaller(table, _sides(table) * _zooms(train, size)[table.pictures])


def _smaller(table: ObjectTable, sides: Floats) -> float:
    """What a quarter are below: of the objects or, if that is less, with each class counted once as mAP counts it."""
    if not len(sides):
        return math.inf
    labels = table.objects["label"]
    by_class = np.quantile(sides, 0.25, method="inverted_cdf", weights=1 / np.bincount(labels)[labels])
    return float(min(np.quantile(sides, 0.25), by_class))


def _sides(table: ObjectTable) -> Floats:
    return np.sqrt((table.corners[:, 2:] - table.corners[:, :2]).prod(axis=1))


def _zooms(train: Samples[Objects], size: Floats) -> Floats:
    return (size / train.sizes).min(axis=1)
