"""Training on whole pictures, for jobs in which a crop could cut off what matters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from treadle.data import geometry
from treadle.data.colour import as_floats, random_colours, recolour
from treadle.data.context import DataContext
from treadle.data.images import Size
from treadle.data.loaders import Stretched, size_for_most
from treadle.data.samples import Sample, Target
from treadle.data.store import Store, open_store
from treadle.engine.feed import Batch, sliced
from treadle.engine.randomness import Shuffled, generator
from treadle.tasks.recipe import CroppingRecipe
from treadle.tasks.spec import Spec


def loader(spec: Spec, context: DataContext) -> Stretched:
    """What evaluation and prediction see: the picture stretched to the input."""
    return Stretched(spec.preprocessing.decoder(context.max_pixels), spec.preprocessing.size)


def training_store(
    recipe: CroppingRecipe, spec: Spec, samples: Sequence[Sample[Target]], context: DataContext
) -> tuple[Store, list[Sample[Target]]]:
    wanted = np.multiply(recipe.size, math.sqrt(2 / (1 + recipe.crop)))
    size = size_for_most(np.minimum([(sample.facts.width, sample.facts.height) for sample in samples], wanted))
    return open_store(samples, Stretched(spec.preprocessing.decoder(context.max_pixels), size), context)


@dataclass(frozen=True)
class Batches:
    """Each step's pictures and augmentation, with their rows of `targets`."""

    recipe: CroppingRecipe
    store: Store
    order: Shuffled
    targets: Mapping[str, np.ndarray]

    def __call__(self, step: int, part: slice) -> Batch:
        recipe, rows = self.recipe, self.order(step)
        rng = generator(recipe.seed, "augmentation", step)
        maps = geometry.random_crops(rng, np.ones(len(rows)), (1, 1), recipe.crop, most_stretch=1.1)
        drawn = {
            "maps": geometry.randomly_flipped(rng, maps, recipe.flip),
            "colours": random_colours(rng, len(rows), recipe.color),
            **{name: values[rows] for name, values in self.targets.items()},
        }
        return {"pixels": self.store.fetch(rows[part]), **sliced(drawn, part)}


def augmented(store: Store, size: Size, batch: Batch) -> Batch:
    """The batch's targets, and its `images`."""
    warped = geometry.warp(as_floats(store.receive(batch["pixels"])), geometry.sampling_grid(batch["maps"], size))
    targets = {name: tensor for name, tensor in batch.items() if name not in ("pixels", "maps", "colours")}
    return {"images": recolour(warped, batch["colours"]), **targets}
