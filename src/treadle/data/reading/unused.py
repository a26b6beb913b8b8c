"""What a run leaves unused beyond what its reader did, and telling the user of both."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from treadle.data.context import DataContext
from treadle.data.listing import OnDisk, Samples
from treadle.data.reading.account import CLASS_FOLDERS, PICTURE, VIDEO, FileAccount
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, Skips, Unused
from treadle.data.splits import OTHER_SPLIT_NAMES, SPLIT_NAMES
from treadle.errors import UserError
from treadle.messages import log, some

SAMPLE = "sample"
MOST_NAMED = 6


def account_for_run(dataset: Dataset[Any], used: Sequence[str], insists: bool, context: DataContext) -> None:
    """Count the samples of other splits. Leaving out most is refused unless the user `insists`."""
    left = dict(_in_other_splits(dataset, used))
    context.skips.unused += [unused for split in left.values() for unused in split]
    if not dataset.accounted:
        _account_for_outside_job(dataset, context)
        return
    odd = [split for split in left if split.casefold() not in {*SPLIT_NAMES, "query"} and not dataset.validation]
    taken = sum(len(dataset.splits[split]) for split in set(used))
    outside = sum(unused.number for split in odd for unused in left[split])
    # With as many in bus/ as in train/, that may be a class.
    is_a_peer = outside == taken and len(dataset.splits) == 2 and OTHER_SPLIT_NAMES.isdisjoint(map(str.casefold, odd))
    if (outside > taken or is_a_peer) and not insists:
        as_classes = " If those folders are the classes, pass --layout folders." * (dataset.layout == CLASS_FOLDERS)
        raise UserError(
            f"Half or more of the samples of {dataset.source} lie outside the split {used[0] or 'without a name'}, in "
            f"{some([split or 'no split' for split in odd])}. Move them, or choose with --train-split.{as_classes}"
        )
    tell(context.skips, is_odd=outside > 0)


def tell(skips: Skips, is_odd: bool = False) -> None:
    if unused := sorted(skips.unused, key=lambda entry: (entry.kind == SAMPLE, -entry.number)):
        is_expected = not is_odd and all(entry.kind not in (PICTURE, VIDEO) for entry in unused)
        (log.info if is_expected else log.warning)(f"Unused: {some(unused, MOST_NAMED)}.")


def _in_other_splits(dataset: Dataset[Any], used: Sequence[str]) -> Iterator[tuple[str, list[Unused]]]:
    """Count the samples of the splits that the run does not use.

    Each sample counts once, though `trainval` lists it again.
    """
    others = [split for split in dataset.splits if split not in used]
    taken = (Samples.of(dataset.splits[split]) for split in (used if others else ()))
    seen = {name for samples in taken if isinstance(samples.files, OnDisk) for name in samples.names()}
    root = dataset.source if dataset.source.is_dir() else dataset.source.parent
    for split in others:
        by_folder = defaultdict(list)
        for name in (name for name in Samples.of(dataset.splits[split]).names() if name not in seen):
            seen.add(name)
            folder, _, file = name.rpartition("/")
            by_folder[folder].append(file)
        yield split, [Unused(str(root / folder), SAMPLE, len(names), names[0]) for folder, names in by_folder.items()]


def _account_for_outside_job(dataset: Dataset[Any], context: DataContext) -> None:
    """Count the files that an outside job left unused.

    Its reader does not say which files it took besides the samples, so these are only counted.
    """
    with suppress(UserError):
        if dataset.source.is_dir():
            context.skips.unused += FileAccount(Tree(dataset.source, context), dataset).unused()
    if context.skips.unused:
        log.info(
            f"Not among the run's samples, though the job may read them: {some(context.skips.unused, MOST_NAMED)}."
        )
