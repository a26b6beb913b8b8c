"""From the DATA that a user names to its splits, and to those of their samples that can be used."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from treadle.config.operation import DataSettings
from treadle.config.recipe import BaseRecipe, TaughtRecipe
from treadle.data import archives, exclusions, scan, splits
from treadle.data.context import DataContext
from treadle.data.exclusions import Exclusions
from treadle.data.formats.folders import images_under, name_within
from treadle.data.listing import Samples
from treadle.data.reading import recognition
from treadle.data.related.relations import Relations
from treadle.data.samples import UNSPLIT, Dataset, Sample, Skips
from treadle.data.sources.cache import Cache
from treadle.data.toy import digits
from treadle.errors import UserError
from treadle.jobkit.job import AnyJob
from treadle.messages import log, silenced


def context_for(options: DataSettings, device: torch.device) -> DataContext:
    cache = Cache(options.cache_dir, options.cache_limit)
    reading: dict[str, Any] = {name: getattr(options, name) for name in ("layout", "encoding", "unannotated")}
    return DataContext(cache, device, options.max_pixels, options.workers, **reading)


@dataclass(frozen=True)
class RunData:
    """All that a recipe names: the `dataset`, the `other` that validates, which is often the same, and `unlabelled`.

    They lack the files that the `exclusions` leave out everywhere. `whole` has the first two as they were read.
    """

    job: AnyJob
    recipe: BaseRecipe
    context: DataContext
    dataset: Dataset[Any]
    other: Dataset[Any]
    unlabelled: Dataset[None]
    exclusions: Exclusions
    whole: list[Dataset[Any]]

    @classmethod
    def read(cls, job: AnyJob, data: Path, recipe: BaseRecipe, context: DataContext) -> Self:
        whole = [read_all(job, [data, *recipe.more_data], recipe, context)]
        if elsewhere := recipe.val_data:
            whole.append(recognition.beside(context, lambda other_context: read(job, elsewhere, recipe, other_context)))
        unlabelled, left_out = _list_unlabelled(recipe), Exclusions()
        if recipe.exclude and context.continues_old_run:  # Doubts left every split, and nothing left the unlabelled.
            listed = exclusions.read(recipe.exclude, whole, context)
            left_out = Exclusions(listed.everywhere | listed.doubted)
        elif recipe.exclude:
            left_out = exclusions.read(recipe.exclude, whole, context, [unlabelled])
            unlabelled = left_out.applied(unlabelled)
        kept = list(map(left_out.applied, whole))
        if not all(dataset.splits for dataset in kept) or splits.for_training(whole[0]) not in (None, *kept[0].splits):
            raise nothing_left(recipe)
        return cls(job, recipe, context, kept[0], kept[-1], unlabelled, left_out, whole)

    @cached_property
    def relations(self) -> Relations:
        sources = [*self.dataset.sources, *self.other.sources]
        return Relations(sources, self.job.takes_clips, self.recipe.group_by, self.context)

    def training_split(self) -> str:
        if self.recipe.train_split:
            return splits.require(self.dataset, self.recipe.train_split, "--train-split")
        if (name := splits.for_training(self.dataset)) is None:
            described = splits.describe(self.dataset)
            raise UserError(f"{self.dataset.source} has {described}. Name one to train on with --train-split.")
        return name

    def validation_split(self) -> str | None:
        """Name a split of `other`. A test split validates only where the user names it or its dataset."""
        if self.recipe.val_split:
            return splits.require(self.other, self.recipe.val_split, "--val-split")
        if not self.recipe.val_data:
            return splits.for_validation(self.other)
        if (name := splits.for_scoring(self.other)) is None and len(self.other.splits) > 1:
            raise UserError(f"{self.other.source} has {splits.describe(self.other)}. Name one with --val-split.")
        return name or next(iter(self.other.splits))

    def every_split(self) -> dict[str, Samples[Any]]:
        """Inspect the samples of all the splits, whether or not a run uses them."""
        listed = dict(self.dataset.splits)
        if self.recipe.val_data and (name := self.validation_split()) is not None:
            listed["of --val-data"] = self.other.splits[name]
        return {name: inspect_samples(self.job, samples, self.context) for name, samples in listed.items()}


def nothing_left(recipe: BaseRecipe) -> UserError:
    return UserError(
        f"--exclude {recipe.exclude} leaves nothing to train or validate on. Keep only the rows to leave out."
    )


def read_all(
    job: AnyJob, sources: Sequence[Path], recipe: BaseRecipe, context: DataContext, asked: str | None = None
) -> Dataset[Any]:
    """Read one dataset, or join several. `--layout` then holds for those that have it."""
    distinct = list({os.path.realpath(source): source for source in sources}.values())
    if len(distinct) == 1:
        return read(job, distinct[0], recipe, context, asked)
    readers = (partial(read, job, source, recipe, asked=asked) for source in distinct)
    return job.join([recognition.beside(context, reader) for reader in readers], recipe, context)


def read(job: AnyJob, data: Path, recipe: BaseRecipe, context: DataContext, asked: str | None = None) -> Dataset[Any]:
    if str(data) == digits.NAME:
        data = digits.write_once(context.cache, job.name, job.write_digits)
    elif not data.exists():
        raise UserError(
            f"There is no dataset at {data}. Give a folder or a file, or {digits.NAME} for the built-in one."
        )
    names = [name for name in (recipe.train_split, recipe.val_split, asked) if name]
    dataset = job.read(archives.unpack_if_zipped(data, context), recipe, context, names)
    if not dataset.splits:
        raise UserError(f"{data} has no annotated samples. Add some.")
    return dataset


def for_calibration(
    job: AnyJob, data: Path, recipe: BaseRecipe, held_out: Sequence[int], context: DataContext
) -> Samples[Any]:
    """Read what the model with this recipe and held-out set would train on, or everything where no split is for
    training.
    """
    dataset = read(job, data, recipe, context)
    name = splits.find(dataset, [recipe.train_split or UNSPLIT]) or splits.for_training(dataset)
    samples = usable(job, dataset, list(dataset.splits) if name is None else [name], context)
    return samples.where(~np.isin(samples.digests, np.array(held_out, np.uint64))) or samples


def inspect_samples(job: AnyJob, listed: Sequence[Sample[Any]], context: DataContext) -> Samples[Any]:
    return Samples.of(job.inspect(Samples.of(listed), context))


def inspect_quietly(job: AnyJob, listed: Sequence[Sample[Any]], context: DataContext) -> Samples[Any]:
    """Inspect samples that are only to be compared with others, and whose faults are no matter here."""
    with silenced(log.name), suppress(UserError):
        return inspect_samples(job, listed, replace(context, skips=Skips()))
    return Samples.of(())


def usable(
    job: AnyJob, dataset: Dataset[Any], names: Sequence[str], context: DataContext, run: Path | None = None
) -> Samples[Any]:
    """Inspect the samples of some splits, and keep those that can be read and have one label."""
    samples = inspect_samples(job, Samples.joined([dataset.splits[name] for name in names]), context)
    if not samples:
        where = f"{dataset.source} ({', '.join(names)})" if any(names) else dataset.source
        raise UserError(f"None of the files in {where} can be read. Replace them.")
    if dataset.accounted and not (samples := scan.without_copies_in_other_classes(samples, context.skips, run)):
        raise UserError(f"Every picture in {dataset.source} has a copy with another label. Give each one label.")
    return samples


def _list_unlabelled(recipe: BaseRecipe) -> Dataset[None]:
    folder = recipe.unlabelled if isinstance(recipe, TaughtRecipe) else None
    paths = images_under(folder) if folder and folder.is_dir() else ()
    listed = [Sample(name_within(folder, path), path, None) for path in paths] if folder else []
    return Dataset(folder or Path(), {UNSPLIT: listed}, "pictures")
