"""Every sample of a dataset, whatever its split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treadle.config.pages import UNLABELLED
from treadle.config.recipe import BaseRecipe
from treadle.data.context import DataContext
from treadle.data.formats.folders import images_under, name_within
from treadle.data.holding_out import HoldOut
from treadle.data.listing import Samples
from treadle.data.reading import unused
from treadle.data.reading.choice import NoLabelsError
from treadle.data.samples import Dataset, Sample, Skips
from treadle.data.scan import scan_samples
from treadle.data.splits import Splits
from treadle.errors import UserError
from treadle.jobkit import datasets, division
from treadle.jobkit.classification.layouts import labels_of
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
    is_labelled: bool = True

    def within(self, kept: Samples[Any]) -> NDArray[np.bool_]:
        """Mark the samples that are in `kept`, which was selected from these."""
        return np.isin(self.samples.places, kept.places)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        return replace(self, samples=self.samples.where(keep), splits=self.splits[keep])


def collect(job: AnyJob, data: Path, recipe: BaseRecipe, context: DataContext) -> Collection:
    """Collect a run's two sides, and all else that the dataset lists: other splits, and the copies that a run drops."""
    try:
        read = None if recipe.layout == UNLABELLED else RunData.read(job, data, recipe, context)
    except NoLabelsError:
        if job.takes_clips or not data.is_dir() or not any(images_under(data)):
            raise
        read = None
    if read is None or (data.is_dir() and not job.takes_clips and _has_one_class(read.dataset)):
        return _without_labels(data, recipe, context)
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


def _has_one_class(dataset: Dataset[Any]) -> bool:
    """Recognise pictures that lie in one folder within DATA, whose name was taken for their class."""
    listed = [Samples.of(samples) for samples in dataset.splits.values()]
    return isinstance(listed[0][0].target, str) and len({name for one in listed for name in labels_of(one)}) == 1


def _without_labels(data: Path, recipe: BaseRecipe, context: DataContext) -> Collection:
    samples = scan_samples([Sample(name_within(data, path), path, None) for path in images_under(data)], context)
    if not samples:
        raise UserError(f"There is no picture in {data} that can be read. Give a folder with some.")
    log.info(f"Found no labels in {data}, so this looks only for copies and odd pictures.")
    return Collection(samples, np.full(len(samples), TRAIN, object), Splits(samples, samples[:0]), recipe, False)
