"""Every sample of a dataset, whatever its split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treadle.config.recipe import BaseRecipe
from treadle.data.context import DataContext
from treadle.data.holding_out import HoldOut
from treadle.data.listing import Samples
from treadle.data.reading import unused
from treadle.data.samples import Sample, Skips
from treadle.data.splits import Splits
from treadle.jobkit import datasets, division
from treadle.jobkit.datasets import RunData
from treadle.jobkit.job import AnyJob
from treadle.messages import log, silenced

TRAIN, VAL, HELD_OUT = "train", "val", "held out"


@dataclass(frozen=True)
class Collection:
    """Each file once, with the name of its split. `run` is what training would use, and `recipe` its options."""

    samples: Samples[Any]
    splits: NDArray[np.object_]
    run: Splits[Any]
    recipe: BaseRecipe

    def within(self, kept: Samples[Any]) -> NDArray[np.bool_]:
        """Mark the samples that are in `kept`, which was selected from these."""
        return np.isin(self.samples.places, kept.places)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        return replace(self, samples=self.samples.where(keep), splits=self.splits[keep])


def collect(job: AnyJob, data: Path, recipe: BaseRecipe, context: DataContext) -> Collection:
    """Collect a run's two sides, and all else that the dataset lists: other splits, and the copies that a run drops."""
    read = RunData.read(job, data, recipe, context)
    unused.tell(context.skips)
    with silenced(log.name):  # What a run would leave out by itself, the audit does not.
        run, recipe = division.divide(replace(read, context=replace(context, skips=Skips())), HoldOut())
    listed = {name: datasets.inspect_samples(job, samples, context) for name, samples in read.dataset.splits.items()}
    excluded = read.exclusions.doubted

    roles = {recipe.train_split or "": TRAIN} | ({} if recipe.val_data else {recipe.val_split: VAL})
    sides = (HELD_OUT if run.held_out else VAL, run.val), (TRAIN, run.train)
    # The run's own come first, since a split such as trainval lists their files again.
    others = ((roles.get(name, name), listed[name]) for name in sorted(listed, key=lambda name: name not in roles))
    splits: dict[str, str] = {}

    def each_once() -> Iterator[Sample[Any]]:
        for name, samples in chain(sides, others):
            for row, location in enumerate(samples.locations()):
                if location not in splits and location not in excluded:
                    splits[location] = name
                    yield samples[row]

    return Collection(Samples.of(each_once()), np.array(list(splits.values()), object), run, recipe)
