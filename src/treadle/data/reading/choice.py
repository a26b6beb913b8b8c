"""Trying a job's layouts on a tree, and choosing between those that find something."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple

from treadle.data.listing import Samples
from treadle.data.reading import split_lists, unoffered
from treadle.data.reading.agreement import ReadingSummary
from treadle.data.reading.ledger import Evidence, ReadingLog
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, Target
from treadle.errors import UserError
from treadle.messages import some


class Layout(NamedTuple, Generic[Target]):
    """`name` is for --layout. `read` gives None where the tree has nothing in this layout."""

    name: str
    read: Callable[[Tree], Dataset[Target] | None]


class NoSuchLayoutError(UserError):
    """DATA has nothing in the layout that --layout names."""


@dataclass(frozen=True)
class Reading:
    name: str
    ledger: ReadingLog
    evidence: Evidence
    dataset: Dataset[Any]

    def __str__(self) -> str:
        return f"{self.name} ({some([Path(path).name for path in self.ledger.read], 2) or 'by names'})"


@dataclass(frozen=True)
class _Failure:
    """It `is_spare` where an earlier layout has sound files for the same."""

    name: str
    ledger: ReadingLog
    evidence: Evidence
    error: UserError
    is_spare: bool


def choose(tree: Tree, layouts: Sequence[Layout[Any]], nothing_found: str) -> Reading:
    """Of layouts that say the same, the first. Its ledger is left in the tree, as is that of one that fails."""
    readings, failures = _attempts(tree, layouts)
    best = readings[0] if readings else None
    for rival in readings[1:]:
        best = _better(tree, best or rival, rival)
    for failure in sorted(failures, key=lambda failure: -failure.evidence):
        # A list that is no table of labels may still have served as a list of a split.
        if best and failure.ledger.read and failure.ledger.read.keys() <= best.ledger.read.keys():
            continue
        if best is None or (failure.evidence >= best.evidence and not failure.is_spare):
            tree.ledger = failure.ledger
            raise _explained(tree, failure, best, nothing_found)
        if failure.evidence > Evidence.FAINT:
            message = f"Not reading the layout {failure.name} beside {best.name}: {failure.error}"
            best.ledger.messages[message] = logging.WARNING
    if best is None:
        raise _unrecognised(tree, nothing_found)
    tree.ledger = best.ledger
    return best


def _attempts(tree: Tree, layouts: Sequence[Layout[Any]]) -> tuple[list[Reading], list[_Failure]]:
    readings, failures = list[Reading](), list[_Failure]()
    for layout in layouts:
        tree.evidence = Evidence.STRONG
        with tree.trial() as ledger:
            try:
                if dataset := layout.read(tree):
                    readings.append(Reading(layout.name, ledger, tree.evidence, _with_splits(tree, dataset)))
            except UserError as error:
                is_spare = any(reading.evidence == Evidence.STRONG for reading in readings)
                failures.append(_Failure(layout.name, ledger, tree.evidence, error, is_spare))
    return readings, failures


def _with_splits(tree: Tree, dataset: Dataset[Any]) -> Dataset[Any]:
    if not (splits := {split: Samples.of(samples) for split, samples in dataset.splits.items() if samples}):
        example = "".join(f", such as {path}: {reason}" for path, reason in list(tree.ledger.skipped.items())[:1])
        raise UserError(f"{tree.source} has no annotated sample that can be used{example}. Correct the annotations.")
    return split_lists.settled(tree, replace(dataset, splits=splits))


def _better(tree: Tree, best: Reading, rival: Reading) -> Reading:
    """Or both together, where each has splits of its own."""
    if tree.context.layout:
        return best
    first, second = best.dataset, rival.dataset
    ours, theirs = ReadingSummary(first), ReadingSummary(second)
    if ours.complements(theirs) and min(best.evidence, rival.evidence) > Evidence.FAINT:
        best.ledger.absorb(rival.ledger)
        both = replace(first, splits={**first.splits, **second.splits}, layout=f"{first.layout} and {second.layout}")
        return replace(best, dataset=both)
    is_overruled = rival.evidence > best.evidence and (best.evidence <= Evidence.WEAK or theirs.renames(ours))
    if not ours.is_like(theirs) or (not is_overruled and ours.covers(theirs)):
        return _preferred(best, rival, logging.INFO)
    if rival.evidence >= best.evidence and theirs.covers(ours):
        return _preferred(rival, best, logging.INFO)
    if best.evidence == rival.evidence:
        raise UserError(
            f"{tree.source} can be read as {best} or as {rival}, and they differ. "
            f"Choose with --layout {best.name} or --layout {rival.name}."
        )
    weaker, stronger = sorted((best, rival), key=lambda reading: reading.evidence)
    return _preferred(stronger, weaker, logging.WARNING)


def _preferred(kept: Reading, left: Reading, level: int) -> Reading:
    if left.ledger.read and kept.ledger.read.keys().isdisjoint(left.ledger.read):
        message = f"Reading the layout {kept.name}, and not {left}. For that, pass --layout {left.name}."
        kept.ledger.messages[message] = level
    return kept


def _explained(tree: Tree, failure: _Failure, best: Reading | None, nothing_found: str) -> UserError:
    if best:
        return UserError(f"{failure.error} Or give --layout {best.name}.")
    if failure.evidence == Evidence.FAINT and tree.is_folder:
        return UserError(f"{_unrecognised(tree, nothing_found)} {failure.error}")
    return UserError(f"{failure.error} {unoffered.named(tree, by_suffix=False)}".strip())


def _unrecognised(tree: Tree, nothing_found: str) -> UserError:
    if tree.context.layout:
        return NoSuchLayoutError(f"Found nothing in the layout {tree.context.layout} in {tree.source}. Check --layout.")
    if other := unoffered.named(tree):
        return UserError(f"{nothing_found.partition('. ')[0].format(tree.source)}. {other}")
    unread = [tree.name(path) for path in tree.candidates(".json", ".xml") if tree.is_folder]
    unknown = f" No layout that this job reads fits {some(unread, 3)}." if unread else ""
    return UserError(nothing_found.format(tree.source) + unknown)
