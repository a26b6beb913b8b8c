"""Deciding which samples train and which validate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from treadle.data.holding_out import HoldOut
from treadle.data.listing import Samples
from treadle.data.samples import UNSPLIT, Dataset, Sample, Target
from treadle.errors import UserError, did_you_mean
from treadle.messages import some

TRAINING_NAMES = ("train", "training", "trainval", UNSPLIT)
VALIDATION_NAMES = ("val", "valid", "validation", "validate")
TEST_NAMES = ("test", "testing")
SPLIT_NAMES = frozenset(TRAINING_NAMES + VALIDATION_NAMES + TEST_NAMES) - {UNSPLIT}
# They are taken for splits beside train, but never chosen unasked.
OTHER_SPLIT_NAMES = frozenset(["dev", "eval", "evaluation", "holdout", "extra", "query", "gallery", "unlabeled"])
ROLES = {"training": "train", "valid": "val", "validation": "val", "validate": "val", "testing": "test"}


@dataclass(frozen=True)
class Splits(Generic[Target]):
    """`held_out` says that `val` was drawn from the training split.

    `leaks` names the files that were left out of training because a split for scoring has them too. `test` names the
    dataset's test split, where it has one that is neither of these, and `tested` has its samples if the run scores
    them when it ends. `rule` is how this run holds samples out. `unlabelled` are more pictures to train on, for a job
    that has a teacher. `grouped` is the whole training split, as it was before anything was held out.
    """

    train: Samples[Target]
    val: Samples[Target]
    layout: str = ""
    held_out: bool = False
    leaks: tuple[str, ...] = ()
    test: str = ""
    rule: HoldOut = field(default_factory=HoldOut)
    unlabelled: Samples[None] = field(default_factory=lambda: Samples.of(()))
    grouped: Samples[Target] = field(default_factory=lambda: Samples.of(()))
    tested: Samples[Target] = field(default_factory=lambda: Samples.of(()))

    def all_training(self) -> Samples[Any]:
        """Return all that trains: `train`, and then `unlabelled`."""
        parts: list[Samples[Any]] = [self.train, self.unlabelled]
        return Samples.joined(parts) if self.unlabelled else self.train


def role(split: str) -> str:
    """Return one spelling for the names that mean the same split."""
    return ROLES.get(split.casefold(), split.casefold())


def is_for_training(split: str) -> bool:
    return split.casefold() in TRAINING_NAMES


def by_split(samples: Iterable[tuple[str, Sample[Target]]]) -> dict[str, list[Sample[Target]]]:
    """Sort samples into their splits.

    Samples in order of name, so that the order in which a layout lists them does not matter.
    """
    splits: dict[str, list[Sample[Target]]] = {}
    for split, sample in sorted(samples, key=lambda pair: pair[1].name):
        splits.setdefault(split, []).append(sample)
    return splits


def find(dataset: Dataset[Target], names: Sequence[str]) -> str | None:
    """Find the dataset's own spelling of the first of `names` that it has."""
    spellings = {name.casefold(): name for name in dataset.splits}
    return next((spellings[name.casefold()] for name in names if name.casefold() in spellings), None)


def for_training(dataset: Dataset[Target]) -> str | None:
    """Find the split called train, or else the only one that could be meant, whatever it is called."""
    if (name := find(dataset, TRAINING_NAMES)) is not None:
        return name
    names = [name for name in dataset.splits if name != dataset.validation]
    likely = [name for name in names if role(name) not in ("val", "test")] or names
    return likely[0] if len(likely) == 1 else None


def for_validation(dataset: Dataset[Target]) -> str | None:
    return find(dataset, [*VALIDATION_NAMES, *filter(None, [dataset.validation])])


def for_scoring(dataset: Dataset[Target]) -> str | None:
    """Find the split for validation, or else the test split."""
    return for_validation(dataset) or find(dataset, TEST_NAMES)


def is_for_scoring(split: str) -> bool:
    return role(split) in ("val", "test", "dev", "eval", "evaluation", "holdout")


def require(dataset: Dataset[Target], name: str, option: str) -> str:
    if (found := find(dataset, [name])) is None:
        raise UserError(
            f"{option} {name}: {dataset.source} has {describe(dataset)}.{did_you_mean(name, dataset.splits)}"
        )
    return found


def describe(dataset: Dataset[Target]) -> str:
    names = [name for name in dataset.splits if name != UNSPLIT]
    return f"only the splits {some(names, 10)}" if names else "no splits"
