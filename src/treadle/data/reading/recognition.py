"""Trying a job's layouts on DATA, choosing between them, and remembering the result."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Generic, NamedTuple

from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.memo import remembered
from treadle.data.reading import audit, split_lists, unoffered
from treadle.data.reading.agreement import Gist
from treadle.data.reading.disk import Footprint
from treadle.data.reading.ledger import Evidence, Ledger
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, Target, Unused
from treadle.errors import UserError, did_you_mean
from treadle.messages import some


class Layout(NamedTuple, Generic[Target]):
    """`name` is for --layout. `read` gives None where the tree has nothing in this layout."""

    name: str
    read: Callable[[Tree], Dataset[Target] | None]


class NoSuchLayoutError(UserError):
    """DATA has nothing in the layout that --layout names."""


@dataclass(frozen=True)
class _Reading:
    name: str
    result: Dataset[Any] | UserError
    ledger: Ledger
    evidence: Evidence

    def __str__(self) -> str:
        return f"{self.name} ({some([Path(path).name for path in self.ledger.read], 2) or 'by names'})"


@dataclass(frozen=True)
class _Listing:
    dataset: Dataset[Any]
    ledger: Ledger
    unused: list[Unused]
    footprint: Footprint


def read(
    source: Path,
    context: DataContext,
    split_names: Collection[str],
    layouts: Sequence[Layout[Target]],
    nothing_found: str,
    settings: Sequence[object],
) -> Dataset[Target]:
    """The dataset at `source`. Of layouts that say the same, the first is taken.

    `nothing_found` says what the job needs. `settings` are the job's name, and whatever else its readers depend on.
    """
    names = list(dict.fromkeys(layout.name for layout in layouts))
    if (asked := context.layout and context.layout.casefold().replace("_", "-")) and asked not in names:
        raise NoSuchLayoutError(
            f"--layout {context.layout} is not one of {', '.join(names)}.{did_you_mean(asked, names)}"
        )

    def listed() -> _Listing:
        tree = Tree(source, context, split_names)
        try:
            name, dataset = _chosen(tree, [layout for layout in layouts if asked in (None, layout.name)], nothing_found)
            unused = _audited(tree, dataset, name)
        except UserError:
            replace(tree.ledger, skipped={}).tell(context.skips)  # An encoding that was assumed may be the cause.
            raise
        return _Listing(dataset, replace(tree.ledger, read={}, aside=set()), unused, tree.disk.footprint)

    key = [*settings, source, source.resolve(), sorted(set(split_names)), asked, context.encoding, context.max_pixels]
    listing = remembered(context.cache, key, listed, lambda kept: kept.footprint.is_current())
    listing.ledger.tell(context.skips)
    context.skips.unused.extend(listing.unused)
    return listing.dataset


def beside(context: DataContext, reader: Callable[[DataContext], Dataset[Target]]) -> Dataset[Target]:
    """A second dataset, which --layout holds for only if it has that layout."""
    try:
        return reader(context)
    except NoSuchLayoutError:
        return reader(replace(context, layout=None))


def _attempt(tree: Tree, layout: Layout[Any]) -> _Reading | None:
    tree.evidence = Evidence.STRONG
    result: Dataset[Any] | UserError | None
    with tree.trial() as ledger:
        try:
            if result := layout.read(tree):
                splits = {split: Samples.of(samples) for split, samples in result.splits.items() if samples}
                if not splits:
                    raise _none_usable(tree)
                result = split_lists.settled(tree, replace(result, splits=splits))
        except UserError as error:
            result = error
    return _Reading(layout.name, result, ledger, tree.evidence) if result else None


def _none_usable(tree: Tree) -> UserError:
    example = "".join(f", such as {path}: {reason}" for path, reason in list(tree.ledger.skipped.items())[:1])
    return UserError(f"{tree.source} has no annotated sample that can be used{example}. Correct the annotations.")


def _chosen(tree: Tree, layouts: Sequence[Layout[Any]], nothing_found: str) -> tuple[str, Dataset[Any]]:
    """The layout's name and its dataset. Its ledger is left in the tree."""
    readings = [reading for layout in layouts if (reading := _attempt(tree, layout))]
    if not readings:
        raise _unrecognised(tree, nothing_found)
    whole = [reading for reading in readings if isinstance(reading.result, Dataset)]
    best = whole[0] if whole else None
    for rival in whole[1:]:
        best = _better(tree, best or rival, rival)
    for failed in sorted(readings, key=lambda reading: -reading.evidence):
        if isinstance(failed.result, UserError) and (best is None or _outweighs(failed, best, readings)):
            tree.ledger = failed.ledger
            if failed.evidence == Evidence.FAINT and tree.is_folder and not best:
                raise UserError(f"{_unrecognised(tree, nothing_found)} {failed.result}")
            if other := unoffered.named(tree, by_suffix=False):
                raise UserError(f"{failed.result} {other}")
            raise UserError(f"{failed.result} Or give --layout {best.name}.") if best else failed.result
    assert best
    assert isinstance(best.result, Dataset)
    tree.ledger = best.ledger
    for failed in readings:
        is_unread = not failed.ledger.read.keys() <= best.ledger.read.keys()
        if isinstance(failed.result, UserError) and failed.evidence > Evidence.FAINT and is_unread:
            tree.warn(f"Not reading the layout {failed.name} beside {best.name}: {failed.result}")
    return best.name, replace(best.result, accounted=True)


def _outweighs(failed: _Reading, best: _Reading, readings: list[_Reading]) -> bool:
    """A broken file stops the run unless sound ones say as much, in a layout that comes first."""
    earlier = takewhile(lambda reading: reading is not failed, readings)
    is_spare = any(own.evidence == Evidence.STRONG and isinstance(own.result, Dataset) for own in earlier)
    is_understood = failed.ledger.read and failed.ledger.read.keys() <= best.ledger.read.keys()
    return failed.evidence >= best.evidence and not is_spare and not is_understood


def _better(tree: Tree, best: _Reading, rival: _Reading) -> _Reading:
    first, second = best.result, rival.result
    assert isinstance(first, Dataset)
    assert isinstance(second, Dataset)
    if tree.context.layout:
        return best
    ours, theirs = Gist(first), Gist(second)
    if ours.complements(theirs) and min(best.evidence, rival.evidence) > Evidence.FAINT:
        best.ledger.absorb(rival.ledger)
        both = replace(first, splits={**first.splits, **second.splits}, layout=f"{first.layout} and {second.layout}")
        return replace(best, result=both)
    level = logging.INFO
    is_overruled = rival.evidence > best.evidence and (best.evidence <= Evidence.WEAK or theirs.renames(ours))
    if not ours.is_like(theirs) or (not is_overruled and ours.covers(theirs)):
        kept, left = best, rival
    elif rival.evidence >= best.evidence and theirs.covers(ours):
        kept, left = rival, best
    elif best.evidence != rival.evidence:
        level = logging.WARNING
        left, kept = sorted((best, rival), key=lambda reading: reading.evidence)
    else:
        raise UserError(
            f"{tree.source} can be read as {best} or as {rival}, and they differ. "
            f"Choose with --layout {best.name} or --layout {rival.name}."
        )
    if left.ledger.read and kept.ledger.read.keys().isdisjoint(left.ledger.read):
        message = f"Reading the layout {kept.name}, and not {left}. For that, pass --layout {left.name}."
        kept.ledger.messages[message] = level
    return kept


def _unrecognised(tree: Tree, nothing_found: str) -> UserError:
    if tree.context.layout:
        return NoSuchLayoutError(f"Found nothing in the layout {tree.context.layout} in {tree.source}. Check --layout.")
    if other := unoffered.named(tree):
        return UserError(f"{nothing_found.partition('. ')[0].format(tree.source)}. {other}")
    unread = [tree.name(path) for path in tree.candidates(".json", ".xml") if tree.is_folder]
    unknown = f" No layout that this job reads fits {some(unread, 3)}." if unread else ""
    return UserError(nothing_found.format(tree.source) + unknown)


def _audited(tree: Tree, dataset: Dataset[Any], layout: str) -> list[Unused]:
    if not tree.is_folder:
        return []
    account = audit.Audit(tree, dataset)
    for path in audit.odd_entries(tree):
        tree.skip(path, "it is not a regular file, nor a link to one")
    if not tree.context.layout and (objection := account.objection()):
        way_out = f"Give the folder or file that you mean as DATA, or go on as read with --layout {layout}."
        raise UserError(" ".join(filter(None, [objection, unoffered.named(tree, by_suffix=False), way_out])))
    return account.unused()
