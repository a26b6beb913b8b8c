"""The parts of the training pictures that are stored: each picture whole or, when tiling, in overlapping chips."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from treadle.data.arrays import Flags, Floats, Pixels, Rows
from treadle.data.context import DataContext
from treadle.data.listing import Annotations, Samples
from treadle.data.samples import Sample
from treadle.data.sources.images import Decoder, Size
from treadle.data.sources.preprocessors import Stretched, forget_scenes, scene, size_for_most
from treadle.data.sources.store import Store, open_for_steps, open_store
from treadle.data.structures.boxes import Objects, ObjectTable
from treadle.jobkit.objects.predictor import fit_within, on_grey
from treadle.jobkit.objects.recipe import ObjectRecipe
from treadle.jobkit.objects.tiles import are_large, spans, tile_size

# A chip is larger than a tile, so that a random crop of it shows each object at many places.
CHIP_IN_TILES = 1.5
# Most of a large picture may be background, and a run would spend its steps there.
EMPTY_CHIPS_PER_OTHER = 0.25
# In the input's pixels. Smaller objects are left to the tiles.
LEAST_SIDE_IN_OVERVIEW = 8


@dataclass(frozen=True)
class Chips:
    """Chip i is the part `windows[i]` of picture `pictures[i]`. The network sees it `zooms[i]` times as large.

    That is one number for both sides, or else one for each. An overview is a whole picture among tiled ones.
    """

    pictures: Rows
    windows: Rows
    zooms: Floats
    is_overview: Flags

    @classmethod
    def whole(cls, sizes: Rows, recipe: ObjectRecipe, stretches: bool = False) -> Self:
        zooms = np.array(recipe.size) / sizes
        zooms = zooms if stretches else zooms.min(axis=1, keepdims=True)
        return cls(np.arange(len(sizes)), np.hstack([0 * sizes, sizes]), zooms, np.zeros(len(sizes), bool))

    @classmethod
    def cut(cls, sizes: Rows, table: ObjectTable, recipe: ObjectRecipe) -> Self:
        growth = max(CHIP_IN_TILES, 1 / min(recipe.scale))
        width, height = (round(side * growth) for side in tile_size(recipe.tile, recipe.size))
        rows = np.array(
            [
                (picture, left, top, right, bottom)
                for picture, size in enumerate(sizes.tolist())
                for (top, bottom), (left, right) in product(spans(size[1], height), spans(size[0], width))
            ]
        )
        zooms = np.full((len(rows), 1), max(recipe.size) / recipe.tile)
        chips = cls(rows[:, 0], rows[:, 1:], zooms, np.zeros(len(rows), bool))
        is_kept = np.bincount(chips.objects_in(table)[0], minlength=len(chips)) > 0
        empty = np.flatnonzero(~is_kept)
        wanted = min(len(empty), round(EMPTY_CHIPS_PER_OTHER * is_kept.sum()))
        is_kept[empty[np.linspace(0, len(empty), wanted, endpoint=False).astype(int)]] = True
        chips = chips[np.flatnonzero(is_kept)]
        return chips + cls._overviews(sizes, table, recipe, size_for_most(chips.sizes * chips.zooms))

    @classmethod
    def _overviews(cls, sizes: Rows, table: ObjectTable, recipe: ObjectRecipe, shown: Size) -> Self:
        """Take whole each picture of several tiles that has an object which is too large for them.

        Its window is padded until it is `shown` as large as the other chips, since all are stored at one size.
        """
        wholes = cls.whole(sizes, recipe)
        padded = np.maximum(sizes, np.divide(shown, wholes.zooms).round().astype(np.int64))
        wholes = replace(wholes, windows=np.hstack([0 * padded, padded]), is_overview=np.ones(len(sizes), bool))
        is_large = are_large(table.corners, recipe.tile, wholes.zooms[table.pictures, 0]) & ~table.crowd
        is_large &= (sizes[table.pictures] > tile_size(recipe.tile, recipe.size)).any(axis=1)
        return wholes[np.unique(table.pictures[is_large])]

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: Self) -> Self:
        return type(self)(*(np.concatenate([column, vars(other)[name]]) for name, column in vars(self).items()))

    @property
    def sizes(self) -> Rows:
        return self.windows[:, 2:] - self.windows[:, :2]

    def objects_in(self, table: ObjectTable) -> tuple[Rows, Rows]:
        """List each pair of a chip and a row of `table` that reaches into it, chip by chip."""
        counts = table.counts[self.pictures]
        chips = np.repeat(np.arange(len(self)), counts)
        rows = np.arange(len(chips)) + (table.edges[self.pictures] - counts.cumsum() + counts)[chips]
        corners, windows = table.corners[rows], self.windows[chips]
        meets = ((corners[:, 2:] > windows[:, :2]) & (corners[:, :2] < windows[:, 2:])).all(axis=1)
        sides = np.sqrt(((corners[:, 2:] - corners[:, :2]) * self.zooms[chips]).prod(axis=1))
        meets &= ~self.is_overview[chips] | (sides >= LEAST_SIDE_IN_OVERVIEW)
        return chips[meets], rows[meets]


def store_chips(
    train: Samples[Objects], recipe: ObjectRecipe, decoder: Decoder, context: DataContext, stretches: bool = False
) -> tuple[Store, Chips, ObjectTable]:
    """Return the pixels of the chips that decode, those chips, and the objects of the pictures that they index."""
    if not recipe.tile:
        sizes = list(map(tuple, train.sizes.tolist()))
        shown = {size: recipe.size if stretches else fit_within(size, recipe.size) for size in set(sizes)}
        needed = np.multiply([shown[size] for size in sizes], np.mean(recipe.scale))
        stretched = Stretched(decoder, size_for_most(np.minimum(train.sizes, needed)))
        store, train = open_for_steps(train, stretched, context)
        return store, Chips.whole(train.sizes, recipe, stretches), ObjectTable.of(train)
    table = ObjectTable.of(train)
    chips = Chips.cut(train.sizes, table, recipe)
    size = size_for_most(chips.sizes * np.minimum(1, chips.zooms * np.mean(recipe.scale)))
    windows = Annotations.of(chips.windows)
    samples = replace(train[chips.pictures], annotations=windows, kinds=np.arange(len(chips), dtype=np.int32))
    store, samples = open_store(samples, _Chipped(decoder, size), context)
    forget_scenes()
    return store, chips[samples.kinds.astype(np.int64)], table


@dataclass(frozen=True)
class _Chipped(Stretched):
    """The window that is a sample's target. One that reaches past its picture is grey there."""

    def identity(self, samples: Samples[Any]) -> Iterable[object]:
        return (sample.target.tolist() for sample in samples)

    def load(self, sample: Sample[Any]) -> Pixels:
        whole = scene(self._decode, sample.path, sample.facts.digest)
        if (sample.target[2:] > whole.size).any():
            width, height = np.ceil(np.multiply(whole.size, self.size) / sample.target[2:]).astype(int).tolist()
            return on_grey(whole, (width, height), self.size)
        return self.fit(whole.crop(sample.target.tolist()))

    def _decode(self, path: Path, digest: int) -> Image.Image:
        """Decode a whole picture. The digest tells a file from an earlier one of its name."""
        return self.decoder(path)
