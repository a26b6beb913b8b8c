"""Choosing the samples that `eval` scores, and finding those that the model's training has given away."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle.config.recipe import BaseRecipe
from treadle.data import splits
from treadle.data.arrays import Digests, Flags
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.reading import unused
from treadle.data.related.relations import Relations
from treadle.data.samples import UNSPLIT
from treadle.data.splits import TRAINING_NAMES, VALIDATION_NAMES
from treadle.jobkit import datasets
from treadle.jobkit.job import AnyJob
from treadle.messages import count, log, some


class ScoredSamples:
    """The split `asked` for, or else the validation data of the model that has this recipe and held-out set."""

    def __init__(
        self,
        job: AnyJob,
        sources: Sequence[Path],
        recipe: BaseRecipe,
        held_out: Sequence[int],
        asked: str | None,
        context: DataContext,
    ) -> None:
        self._job, self._recipe, self._asked, self._context = job, recipe, asked, context
        self._dataset = datasets.read_all(job, sources, recipe, context, asked)
        unused.tell(context.skips)
        self._relations = Relations(self._dataset.sources, job.takes_clips, recipe.group_by, context)
        self._training_split = splits.find(self._dataset, [recipe.train_split or UNSPLIT, *TRAINING_NAMES])
        self.samples = self._of_the_run(np.array(held_out, np.uint64)) or self._of_splits(self._split_names())

    def seen(self, trained_on: Digests) -> Flags:
        """Mark the samples that trained the model, or are related to a file of this dataset that did."""
        if self._asked and splits.is_for_training(self._asked):
            return np.zeros(len(self.samples), bool)
        marks = np.isin(self.samples.digests, trained_on)
        if names := list(self.samples[marks].names()):
            share = f"{len(names):,} of {count(len(self.samples), 'sample')}"
            log.warning(f"{share} are training files or copies of them: {some(names)}.")
        if self._training_split is not None:
            train = datasets.inspect_quietly(self._job, self._dataset.splits[self._training_split], self._context)
            is_known = len(trained_on) > 0  # A model of very many files does not list them.
            trained = np.isin(train.digests, trained_on) if is_known else ~np.isin(train.digests, self.samples.digests)
            marks |= self._relations.related(self.samples, train.where(trained))
        return marks

    def _of_the_run(self, held_out: Digests) -> Samples[Any] | None:
        """Find one side of the split that the run made, by content: the dataset may have moved, grown or shrunk."""
        asked = self._asked
        if not len(held_out) or self._training_split is None or asked not in (None, "train", "val"):
            return None
        if asked and splits.find(self._dataset, [asked]):
            return None
        # A run on several datasets may have held out beside the validation split that some of them brought.
        has_both = bool(self._dataset.parts) and "val" in self._dataset.splits
        names = [self._training_split, *["val"] * has_both]
        samples = datasets.usable(self._job, self._dataset, names, self._context)
        held = np.isin(samples.digests, held_out)
        if 2 * len(np.unique(samples.digests[held])) <= len(held_out):
            return None
        log.info(f"Scoring the samples that the run {'trained on' if asked == 'train' else 'held out'}.")
        return self._relations.group(samples).samples.where(~held if asked == "train" else held)

    def _split_names(self) -> list[str]:
        dataset, asked, data = self._dataset, self._asked, self._dataset.source
        if asked == "all" and not splits.find(dataset, [asked]):
            return list(dataset.splits)
        if asked:
            return [splits.require(dataset, asked, "--split")]
        name = splits.find(dataset, [self._recipe.val_split or VALIDATION_NAMES[0]]) or splits.for_scoring(dataset)
        log.info(f"Scoring the split {name}." if name else f"Scoring all of {data}, which has no validation split.")
        return [name] if name else list(dataset.splits)

    def _of_splits(self, names: list[str]) -> Samples[Any]:
        samples = datasets.usable(self._job, self._dataset, names, self._context)
        return self._relations.group(samples, to_divide=False).samples
