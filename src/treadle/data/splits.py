"""Deciding which samples train and which validate."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Generic

from treadle.data.samples import UNSPLIT, Dataset, Sample, Target
from treadle.engine.randomness import generator
from treadle.errors import UserError, did_you_mean
from treadle.messages import count, log, some

TRAINING_NAMES = ("train", "training", "trainval", UNSPLIT)
VALIDATION_NAMES = ("val", "valid", "validation", "test", "testing")
SPLIT_NAMES = frozenset(TRAINING_NAMES + VALIDATION_NAMES) - {UNSPLIT}

USUAL_VAL_FRACTION = 0.2
MOST_HELD_OUT = 10_000


@dataclass(frozen=True)
class Splits(Generic[Target]):
    """`held_out` says that `val` was drawn from the training split. `classes` is the layout's list, if any."""

    train: list[Sample[Target]]
    val: list[Sample[Target]]
    classes: tuple[str, ...] = ()
    held_out: bool = False


def find(dataset: Dataset[Target], names: Sequence[str]) -> str | None:
    """The dataset's own spelling of the first of `names` that it has."""
    spellings = {name.casefold(): name for name in dataset.splits}
    return next((spellings[name.casefold()] for name in names if name.casefold() in spellings), None)


def require(dataset: Dataset[Target], name: str, option: str) -> str:
    if (found := find(dataset, [name])) is None:
        raise UserError(
            f"{option} {name}: {dataset.source} has {describe(dataset)}.{did_you_mean(name, dataset.splits)}"
        )
    return found


def describe(dataset: Dataset[Target]) -> str:
    names = [name for name in dataset.splits if name != UNSPLIT]
    return f"only the splits {some(names, 10)}" if names else "no splits"


def usual_fraction(samples: int) -> float:
    return round(min(USUAL_VAL_FRACTION, MOST_HELD_OUT / samples), 6)


def hold_out(
    samples: Sequence[Sample[Target]], fraction: float, seed: int, stream: str = "hold out"
) -> list[Sample[Target]]:
    """A seeded share of each stratum, which keeps at least one to train on.

    Copies of a file go together, and so do the samples of a group.
    """
    strata: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for sample in samples:
        strata[sample.stratum][sample.group or sample.facts.digest] = None
    # One group alone says little, and one identity makes no pair of two.
    fewest = 2 if fraction and any(sample.group for sample in samples) else 0
    chosen: set[str] = set()
    owed = 0.0  # Carried between strata, so that many small ones still yield the share asked for.
    for stratum, members in sorted(strata.items()):
        units = list(members)
        owed += fraction * len(units)
        taken = min(max(round(owed), fewest), len(units) - 1)
        owed -= taken
        chosen.update(units[i] for i in generator(seed, f"{stream}/{stratum}").permutation(len(units))[:taken])
    digests = {sample.facts.digest for sample in samples if (sample.group or sample.facts.digest) in chosen}
    return [sample for sample in samples if sample.facts.digest in digests]


def without(samples: Sequence[Sample[Target]], digests: Collection[str]) -> list[Sample[Target]]:
    return [sample for sample in samples if sample.facts.digest not in digests]


def without_leaks(train: Sequence[Sample[Target]], val: Sequence[Sample[Target]]) -> list[Sample[Target]]:
    """The training samples, less any file that is in validation too, under whatever name."""
    validating = {sample.facts.digest for sample in val}
    leaks = [sample.name for sample in train if sample.facts.digest in validating]
    if leaks and len(leaks) == len(train):
        raise UserError(
            "Every training file is in the validation data too. Give separate --val-data, or use --val-fraction."
        )
    if leaks:
        log.warning(f"Not training on {count(len(leaks), 'file')} that validation has too: {some(leaks)}.")
    if shared := sorted({sample.group for sample in train} & {sample.group for sample in val} - {""}):
        log.warning(f"Training and validation both have {some(shared)}, so the scores flatter the model.")
    return without(train, validating)
