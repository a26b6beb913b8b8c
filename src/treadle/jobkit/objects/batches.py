"""A step's images and their augmentation. Boxes are moved on the host, and pixels on the device."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.augment import geometry
from treadle.data.augment.colour import GREY, as_floats, random_colours, recolour
from treadle.data.sources.images import Size
from treadle.data.sources.store import Store
from treadle.data.structures.boxes import ObjectTable
from treadle.engine.batch_loader import Batch, slice_batch
from treadle.engine.randomness import RandomSampler, generator
from treadle.jobkit import mirroring
from treadle.jobkit.objects.chips import Chips
from treadle.jobkit.objects.prediction import windows_around
from treadle.jobkit.objects.recipe import ObjectRecipe
from treadle.jobkit.pipeline import MIRRORED_AXES
from treadle.nn.backbone import TOKEN_STRIDE

FEWEST, MOST = 3, 16
# About the error of a detected box, in its own sides.
SHIFT, LOG_GROWTH = 0.05, 0.1
UNIT_BOX = np.array([0, 0, 1, 1])[:, None, None]

# An object that a crop leaves less of is not worth finding.
LEAST_VISIBLE_SHARE = 0.25
# A tile shows little of its picture, and would seldom meet a rare class. So this share are aimed at an object, which
# then lies within so much of the tile's half side from its middle. Classes with fewer objects are aimed at less often.
AIMED_SHARE, AIM_ERROR, FULL_CLASS = 0.5, 0.6, 20
MIRRORS_OF_TURNS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
QUARTER_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


class Placed(NamedTuple):
    """Each sample's objects in the output's pixels, padded with the label -1.

    `boxes` are cut to `limits`, the part of the output that shows their picture. `wholes` are not, and run backwards
    where the picture is mirrored. `objects` are their rows in the dataset's table. Coordinates run along
    the first axis, because NumPy is slow over a short last one. A `swapped` object's picture has its x and y exchanged.
    """

    boxes: Floats
    wholes: Floats
    limits: Floats
    labels: Rows
    objects: Rows
    swapped: Rows


class Details(Protocol):
    """What a job learns of each object beside its box."""

    def draw(self, rng: np.random.Generator, samples: int) -> Floats: ...

    def targets(self, drawn: Floats, placed: Placed) -> Batch: ...


@dataclass(frozen=True)
class Closeups:
    """`details` has a row for each object, which describes it across the window around its true box, from 0 to 1.
    Its type is one that every device has.

    Every sample has `count` windows, so that shapes are static. They go round its objects from a random one.
    """

    details: np.ndarray
    count: int

    @classmethod
    def of(cls, details: np.ndarray, objects_per_sample: float) -> Self:
        return cls(details, min(MOST, max(FEWEST, math.ceil(2 * objects_per_sample))))

    def draw(self, rng: np.random.Generator, samples: int) -> Floats:
        """Draw the randomness: for each window, two shifts and two growths, and where the round starts."""
        errors = rng.normal(0, (SHIFT, SHIFT, LOG_GROWTH, LOG_GROWTH), (samples, self.count, 4))
        return np.dstack([errors, rng.random((samples, 1)).repeat(self.count, axis=1)])

    def targets(self, drawn: Floats, placed: Placed) -> Batch:
        """Work out the windows' targets.

        `shares` are the `windows` in the coordinates of their `details`, and `limits` in the windows' own.
        """
        is_shown = placed.labels >= 0
        shown = is_shown.sum(axis=1, keepdims=True)
        turns = ((drawn[..., 4] * shown).astype(np.int64) + np.arange(self.count)) % shown.clip(min=1)
        firsts = np.arange(0, is_shown.size, is_shown.shape[1])[:, None]
        picks = np.argsort(~is_shown, kind="stable").take(firsts + turns) + firsts
        boxes, wholes, limits = (part.reshape(4, -1).take(picks, 1) for part in placed[:3])
        # A sample without objects has windows too, which count for nothing.
        boxes, wholes = (np.where(shown, corners, UNIT_BOX) for corners in (boxes, wholes))

        errors, sides = drawn.transpose(2, 0, 1).copy(), boxes[2:] - boxes[:2]
        centres, halves = boxes[:2] + (0.5 + errors[:2]) * sides, sides * np.exp(errors[2:4]) / 2
        windows = windows_around(in_rows(np.concatenate([centres - halves, centres + halves])))
        targets = {
            "windows": windows,
            "weights": (np.minimum(shown, self.count) / self.count).repeat(self.count, axis=1),
            "shares": shares_of(windows, windows_around(in_rows(wholes))),
            "limits": shares_of(in_rows(limits), windows),
        }
        # Packed masks stay bytes: as int64 they would be most of the batch.
        details = self.details.take(placed.objects.take(picks), 0)
        return slice_batch(targets, slice(None)) | {"details": torch.from_numpy(details)}


def in_rows(corners: Floats) -> Floats:
    """Return a view with the four coordinates last."""
    return corners.transpose(1, 2, 0)


def shares_of(corners: Floats, windows: Floats) -> Floats:
    """Return the corners in coordinates that run from 0 to 1 across their windows."""
    firsts = windows[..., [0, 1, 0, 1]]
    return (corners - firsts) / (windows[..., [2, 3, 2, 3]] - firsts)


class BoxTable:
    """Every chip's boxes, from -1 to 1 across it, in arrays that forked workers share."""

    def __init__(self, table: ObjectTable, chips: Chips, classes: Sequence[str], crowds: bool) -> None:
        owners, objects = chips.objects_in(table)
        owners, self._objects = (column[table.crowd[objects] == crowds] for column in (owners, objects))
        self._counts = np.bincount(owners, minlength=len(chips))
        self._starts = self._counts.cumsum() - self._counts
        self.most, self.mean = int(self._counts.max()), float(self._counts.mean())
        self._corners = (shares_of(table.corners[self._objects], chips.windows[owners]) * 2 - 1).T.copy()
        self._labels = table.numbered(classes)[self._objects]
        self._chips = owners
        self._chances_up_to = np.cumsum(1 / np.bincount(self._labels).clip(min=FULL_CLASS)[self._labels])

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[Rows, Floats]:
        """Draw boxes, of each class equally often. Return their chips and their centres."""
        boxes = np.searchsorted(self._chances_up_to, rng.uniform(0, self._chances_up_to[-1], shape))
        return self._chips[boxes], np.moveaxis(self._corners[:2, boxes] + self._corners[2:, boxes], 0, -1) / 2

    def examples(self, store: Store) -> Iterator[mirroring.Example]:
        """Give some objects of each class, from the `store` of the chips."""
        chosen = mirroring.some_of_each(self._labels)
        owners = self._chips[chosen]
        for chip in np.unique(owners).tolist():
            pixels = mirroring.pixels_of(store, chip)
            for box in chosen[owners == chip].tolist():
                yield mirroring.Example(pixels, self._corners[:, box], int(self._labels[box]), chip)

    def __getitem__(self, rows: Rows) -> tuple[Rows, Rows, Floats, Rows, Rows]:
        """Look up the boxes of some chips.

        For each box of these chips: which of `rows` has it, its place there, a column of corners, label, object.
        """
        owners, slots = np.nonzero(np.arange(self.most) < self._counts[rows][:, None])
        index = self._starts[rows][owners] + slots
        return owners, slots, self._corners.take(index, 1), self._labels[index], self._objects[index]


@dataclass(frozen=True)
class BoxBatches:
    """With mosaics on, a sample has four quarters, which meet at its `seam` and each show a chip. Else it has one.

    A sample that is no mosaic has its seam in the far corner, so that its first quarter fills it.
    """

    recipe: ObjectRecipe
    order: RandomSampler
    chips: Chips
    objects: BoxTable
    crowds: BoxTable
    details: Details | None = None
    turns: bool = False
    has_views: bool = False
    """Whether each quarter names the cached view of its chip that is mirrored as it is."""

    def __call__(self, step: int, part: slice) -> Batch:
        recipe, drawn_rows = self.recipe, self.order(step)
        rng, quarters = generator(recipe.seed, "augmentation", step), 4 if recipe.mosaic else 1
        is_mosaic = rng.random((len(drawn_rows), 1)) < recipe.mosaic
        partners = np.where(
            is_mosaic, rng.integers(len(self.chips), size=(len(drawn_rows), quarters - 1)), drawn_rows[:, None]
        )
        rows = np.concatenate([drawn_rows[:, None], partners], axis=1)
        rows, aims = self._aimed(generator(recipe.seed, "aims", step), rows, is_mosaic)
        seams = np.where(is_mosaic, rng.uniform(-0.5, 0.5, (len(drawn_rows), 2)), 1)
        corners = QUARTER_CORNERS[:quarters]
        regions = np.concatenate([np.where(corners, seams[:, None], -1), np.where(corners, 1, seams[:, None])], axis=2)
        turned = generator(recipe.seed, "turns", step).integers(4 if self.turns else 1, size=rows.shape)
        maps = self._maps(rng, rows.ravel(), regions.reshape(-1, 4), turned.ravel(), aims.reshape(-1, 2))
        maps = maps.reshape(*rows.shape, 2, 3)
        swapped = turned % 2 == 1

        drawn = {
            "rows": rows,
            "maps": np.where(swapped[..., None, None], maps[:, :, ::-1], maps),
            "seams": seams,
            "colours": random_colours(rng, len(drawn_rows), recipe.color),
        }
        if self.has_views:
            drawn["views"] = _views(rows, maps, recipe.flip)
        placed = self._follow(self.objects, rows[part], maps[part], regions[part], swapped[part], LEAST_VISIBLE_SHARE)
        batch = slice_batch(drawn, part) | slice_batch(
            {"boxes": in_rows(placed.boxes), "labels": placed.labels}, slice(None)
        )
        if self.details:
            batch |= self.details.targets(self.details.draw(rng, len(drawn_rows))[part], placed)
        if self.crowds.most:
            crowds = self._follow(self.crowds, rows[part], maps[part], regions[part], swapped[part], 0)
            batch |= slice_batch({"crowd_boxes": in_rows(crowds.boxes), "crowd_labels": crowds.labels}, slice(None))
        return batch

    def _aimed(self, rng: np.random.Generator, rows: Rows, is_mosaic: Flags) -> tuple[Rows, Floats]:
        """Swap some chips of tiles for those of drawn objects. Return also the objects' centres, or else NaN."""
        if not (self.recipe.tile and self.objects.most):
            return rows, np.full((*rows.shape, 2), np.nan)
        chips, centres = self.objects.draw(rng, rows.shape)
        is_aimed = rng.random(rows.shape) < AIMED_SHARE
        rows = np.where(is_aimed, chips, rows)
        return np.where(is_mosaic, rows, rows[:, :1]), np.where(is_aimed[..., None], centres, np.nan)

    def _maps(self, rng: np.random.Generator, rows: Rows, regions: Floats, turned: Rows, aims: Floats) -> Floats:
        """Make maps under which each region of the output shows a random window of its image, around its aim if any.

        An image that is turned by an odd number of right angles is taken with its x and y exchanged, and then mirrored.
        So every map is upright.
        """
        size, chips = np.array(self.recipe.size), self.chips[rows]
        scales = chips.zooms * geometry.random_scales(rng, len(rows), self.recipe.scale)
        middles, halves = (regions[:, :2] + regions[:, 2:]) / 2, (regions[:, 2:] - regions[:, :2]) / 2
        steps = size / (np.where(turned[:, None] % 2, chips.sizes[:, ::-1], chips.sizes) * scales)
        extents, errors = steps * halves, rng.uniform(-1, 1, steps.shape)
        aims, room = np.where(turned[:, None] % 2, aims[:, ::-1], aims), abs(1 - extents)
        shown = np.where(
            np.isnan(aims), errors * (1 - extents), (aims + AIM_ERROR * errors * extents).clip(-room, room)
        )
        centred = geometry.windows(np.zeros_like(steps), steps)
        linear = geometry.flip_randomly(rng, centred, self.recipe.flip)[:, :, :2] * MIRRORS_OF_TURNS[turned, None]
        return np.concatenate([linear, shown[:, :, None] - linear @ middles[:, :, None]], axis=2)

    def _follow(
        self, table: BoxTable, rows: Rows, maps: Floats, regions: Floats, swapped: Flags, least: float
    ) -> Placed:
        """Move the objects as their pictures move.

        The objects are padded to the most that any chip has, so that none is ever left out.
        """
        quarters, slots, corners, labels, objects = table[rows.ravel()]
        is_swapped = swapped.ravel()[quarters]
        corners = np.where(is_swapped, corners[[1, 0, 3, 2]], corners)
        # Boxes run along the last axis, because NumPy is slow over a short one.
        maps, regions = maps.reshape(-1, 6).T, regions.reshape(-1, 4).T
        edges = (np.array([-1, 1])[:, None, None] - maps[2::3]) / maps[::4]
        limits = np.stack([np.maximum(np.minimum(*edges), regions[:2]), np.minimum(np.maximum(*edges), regions[2:])])
        maps, limits = maps.take(quarters, -1), limits.take(quarters, -1)
        ends = (corners.reshape(2, 2, -1) - maps[2::3]) / maps[::4]
        whole = np.stack([np.minimum(*ends), np.maximum(*ends)])
        visible = np.minimum(np.maximum(whole, limits[0]), limits[1])
        visible_area, whole_area = (np.multiply(*(high - low)) for low, high in (visible, whole))
        sources = np.full((rows.size, table.most), len(labels))
        sources[quarters, slots] = np.arange(len(labels))

        def padded(values: np.ndarray, filler: int) -> np.ndarray:
            with_filler = np.concatenate([values, np.full((*values.shape[:-1], 1), filler)], axis=-1)
            return with_filler.take(sources.reshape(len(rows), -1), -1)

        in_pixels = (np.stack([visible, ends, limits]) + 1) / 2 * np.array(self.recipe.size)[:, None]
        boxes, wholes, limits = padded(in_pixels.reshape(3, 4, -1), 0)
        labels = np.where(visible_area > least * whole_area, labels, -1)
        return Placed(boxes, wholes, limits, padded(labels, -1), padded(objects, 0), padded(is_swapped, 0))


def _views(rows: Rows, maps: Floats, flip: str) -> Rows:
    across, down = np.moveaxis(maps.diagonal(axis1=-2, axis2=-1) < 0, -1, 0)
    return rows * len(MIRRORED_AXES[flip]) + (across + 2 * down if flip == "both" else across | down)


def augment(size: Size, batch: Batch) -> Batch:
    """Join each sample's quarters as one of the `images`, with the targets. Cached features are joined alike."""
    pixels, maps, seams = batch["pixels"], batch["maps"], batch["seams"]
    grid, stacked = _mosaic_grids(maps, seams, size, pixels.shape[2])
    images = recolour(geometry.warp(as_floats(pixels.flatten(1, 2)), stacked), batch["colours"])
    targets = {name: tensor for name, tensor in batch.items() if name not in ("pixels", "maps", "seams", "colours")}
    if "features" in batch:
        features = batch["features"].transpose(1, 2)
        unmirrored = maps * maps.diagonal(dim1=2, dim2=3).sign()[..., None]  # Its view is mirrored already.
        columns, rows = (math.ceil(side / TOKEN_STRIDE) for side in size)
        _, cells = _mosaic_grids(unmirrored, seams, (columns, rows), features.shape[3])
        targets["features"] = geometry.warp(features.flatten(2, 3), cells)
    return {"images": images.masked_fill(geometry.outside(grid), GREY), **targets}


def _mosaic_grids(maps: Tensor, seams: Tensor, size: Size, height: int) -> tuple[Tensor, Tensor]:
    """Find each output pixel's source: within its own quarter, and within the stack of quarters of this `height`.

    So one warp makes a whole mosaic.
    """
    samples, quarters = maps.shape[:2]
    x, y = geometry.pixel_centres(size, maps.device)
    right, below = x > seams[:, :1], y > seams[:, 1:]
    quarter = (right[:, None, :] + 2 * below[:, :, None])[..., None]
    grids = geometry.sampling_grid(maps.flatten(0, 1), size).unflatten(0, (samples, quarters))
    grid = grids.gather(1, quarter[:, None].expand(-1, -1, -1, -1, 2))[:, 0]
    within_quarter = grid[..., 1:].clamp(1 / height - 1, 1 - 1 / height)
    return grid, torch.cat([grid[..., :1], (within_quarter + 1 + 2 * quarter) / quarters - 1], -1)
