"""Drawing a step's pieces and their augmentation, on the host."""

from dataclasses import dataclass

import numpy as np

from treadle.data.augment import geometry
from treadle.data.augment.colour import random_colours
from treadle.data.augment.geometry import Floats
from treadle.data.sources.store import Store
from treadle.engine.batch_loader import Batch, sliced
from treadle.engine.randomness import generator
from treadle.engine.samplers import RandomSampler
from treadle.tasks.segment.recipe import SegmentRecipe


@dataclass(frozen=True)
class Batches:
    """`sizes` has each piece's width and height at the working scale."""

    recipe: SegmentRecipe
    store: Store
    order: RandomSampler
    sizes: Floats

    def __call__(self, step: int, part: slice) -> Batch:
        recipe, rows = self.recipe, self.order(step)
        rng = generator(recipe.seed, "augmentation", step)
        turned = (rng.random(len(rows)) < 0.5) & recipe.turns
        crop = np.where(turned[:, None], recipe.size[::-1], recipe.size)
        maps = geometry.random_windows(
            rng, crop / (self.sizes[rows] * geometry.random_scales(rng, len(rows), recipe.scale))
        )
        if recipe.turns:
            maps = geometry.turned(maps, turned + 2 * rng.integers(2, size=len(rows)))
        drawn = {
            "maps": geometry.randomly_flipped(rng, maps, recipe.flip),
            "colours": random_colours(rng, len(rows), recipe.color),
        }
        return {"pixels": self.store.fetch(rows[part]), **sliced(drawn, part)}
