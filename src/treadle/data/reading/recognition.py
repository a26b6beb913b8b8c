"""From DATA to a dataset whose files are all accounted for, which is remembered until one of them changes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from treadle.data.context import DataContext
from treadle.data.memo import remember
from treadle.data.reading.account import FileAccount, name_unoffered, odd_entries
from treadle.data.reading.choice import Layout, NoSuchLayoutError, Reading, choose
from treadle.data.reading.disk import Footprint
from treadle.data.reading.tree import ReadingLog, Tree
from treadle.data.samples import Dataset, Target, Unused
from treadle.data.splits import SPLIT_NAMES
from treadle.errors import UserError, did_you_mean


@dataclass(frozen=True)
class _Listing:
    dataset: Dataset[Any]
    ledger: ReadingLog
    unused: list[Unused]
    footprint: Footprint
    asked_splits: set[str]

    def serves(self, asked_splits: set[str]) -> bool:
        """Say whether the listing still holds.

        A run that resumes asks by name for the splits that its first start found unasked.
        """
        found = {split.casefold() for split in self.dataset.splits}
        return self.asked_splits ^ asked_splits <= asked_splits & found and self.footprint.is_current()


def read(
    source: Path,
    context: DataContext,
    split_names: Collection[str],
    layouts: Sequence[Layout[Target]],
    nothing_found: str,
    settings: Sequence[object],
) -> Dataset[Target]:
    """Read the dataset at `source`, in one of `layouts`.

    `nothing_found` says what the job needs. `settings` are the job's name, and whatever else its readers depend on.
    """
    names = list(dict.fromkeys(layout.name for layout in layouts))
    if (asked := context.layout and context.layout.casefold().replace("_", "-")) and asked not in names:
        raise NoSuchLayoutError(f"--layout {asked} is not one of {', '.join(names)}.{did_you_mean(asked, names)}")
    asked_splits = {name.casefold() for name in split_names}

    def listed() -> _Listing:
        tree = Tree(source, context, split_names)
        try:
            reading = choose(tree, [layout for layout in layouts if not asked or layout.name == asked], nothing_found)
            unused = _account_for(tree, reading)
        except UserError:
            replace(tree.ledger, skipped={}).tell(context.skips)  # What was worked around may be the cause.
            raise
        dataset, told = replace(reading.dataset, accounted=True), replace(tree.ledger, read={}, aside=set())
        return _Listing(dataset, told, unused, tree.disk.footprint, asked_splits)

    options = [sorted(asked_splits - SPLIT_NAMES), asked, context.encoding, context.unannotated, context.max_pixels]
    key = [*settings, source, source.resolve(), *options, context.partly_labelled, context.continues_old_run]
    listing = remember(context.cache, key, listed, lambda kept: kept.serves(asked_splits))
    listing.ledger.tell(context.skips)
    context.skips.unused.extend(listing.unused)
    return listing.dataset


def beside(context: DataContext, reader: Callable[[DataContext], Dataset[Target]]) -> Dataset[Target]:
    """Read a second dataset, which --layout holds for only if it has that layout."""
    try:
        return reader(context)
    except NoSuchLayoutError:
        return reader(replace(context, layout=None))


def _account_for(tree: Tree, reading: Reading) -> list[Unused]:
    if not tree.is_folder:
        return []
    account = FileAccount(tree, reading.dataset)
    for path in odd_entries(tree):
        tree.skip(path, "it is not a regular file, nor a link to one")
    if not (tree.context.layout or tree.context.partly_labelled) and (objection := account.objection()):
        way_out = f"Give the folder or file that you mean as DATA, or go on as read with --layout {reading.name}."
        raise UserError(" ".join(filter(None, [objection, name_unoffered(tree, by_suffix=False), way_out])))
    return account.unused()
