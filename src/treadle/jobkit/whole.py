"""Training on whole pictures, for jobs in which a crop could cut off what matters."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from treadle.config.inference import PredictOptions
from treadle.config.recipe import CroppingRecipe
from treadle.data.augment import geometry
from treadle.data.augment.colour import as_floats, random_colours, recolour
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Target
from treadle.data.sources.images import Size
from treadle.data.sources.preprocessors import Stretched, size_for_most
from treadle.data.sources.store import Store, open_for_steps, open_store
from treadle.engine.batch_loader import Batch, slice_batch
from treadle.engine.randomness import RandomSampler, generator
from treadle.jobkit.pipeline import Pipeline
from treadle.jobkit.prediction import Input, fitted_batches
from treadle.jobkit.spec import Spec


def scoring_store(
    spec: Spec, samples: Samples[Target], context: DataContext, *, drafts: bool = False
) -> tuple[Store, Samples[Target]]:
    """Store the pictures stretched to the input, and the samples that decode. Training can do with quicker `drafts`."""
    return open_store(samples, spec.preprocessing.stretching(context.max_pixels, drafts), context)


def input_batches(
    spec: Spec, inputs: Sequence[Input], options: PredictOptions, context: DataContext
) -> Iterator[tuple[Sequence[Path | None], Tensor]]:
    """Yield batches of the inputs' paths, and of their pixels as `scoring_store` has them."""
    stretched = spec.preprocessing.stretching(context.max_pixels)
    for paths, pixels, _ in fitted_batches(inputs, stretched, options.eval_batch_size, context):
        yield paths, torch.from_numpy(pixels).to(context.device)


def training_store(
    recipe: CroppingRecipe, spec: Spec, samples: Samples[Target], context: DataContext
) -> tuple[Store, Samples[Target]]:
    wanted = np.multiply(recipe.size, recipe.room)
    size = size_for_most(np.minimum(samples.sizes, wanted))
    return open_for_steps(samples, Stretched(spec.preprocessing.decoder(context.max_pixels), size), context)


class Crops:
    """Each step's rows among so many `samples`, with their augmentation and their rows of `targets`."""

    def __init__(self, recipe: CroppingRecipe, samples: int, **targets: np.ndarray) -> None:
        self.recipe, self.targets = recipe, targets
        self.order = RandomSampler(samples, recipe.batch_size, recipe.seed)

    def __call__(self, step: int, part: slice) -> Batch:
        recipe, rows = self.recipe, self.order(step)
        rng = generator(recipe.seed, "augmentation", step)
        maps = geometry.random_crops(rng, np.ones(len(rows)), (1, 1), recipe.crop, most_stretch=1.1)
        drawn = {
            "rows": rows,
            "maps": geometry.flip_randomly(rng, maps, recipe.flip),
            "colours": random_colours(rng, len(rows), recipe.color),
            **{name: values[rows] for name, values in self.targets.items()},
        }
        return slice_batch(drawn, part)


def augment(size: Size, batch: Batch) -> Batch:
    """Return the targets, and `images` of `size`."""
    warped = geometry.warp(as_floats(batch["pixels"]), geometry.sampling_grid(batch["maps"], size))
    targets = {name: tensor for name, tensor in batch.items() if name not in ("pixels", "maps", "colours")}
    return {"images": recolour(warped, batch["colours"]), **targets}


def pipeline(recipe: CroppingRecipe, store: Store, samples: int, **targets: np.ndarray) -> Pipeline:
    """Make batches of augmented `images` from a store of so many `samples`, with their rows of `targets`."""
    return Pipeline(store, Crops(recipe, samples, **targets), partial(augment, recipe.size))
