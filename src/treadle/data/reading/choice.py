"""Trying a job's layouts on a tree, and choosing between those that find something by whether they agree."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple

import numpy as np

from treadle.data.listing import Samples
from treadle.data.reading import account, split_lists
from treadle.data.reading.tree import Evidence, ReadingLog, Tree
from treadle.data.samples import UNSPLIT, Dataset, Target, fold_case
from treadle.data.splits import role
from treadle.data.structures.boxes import Objects
from treadle.errors import UserError
from treadle.messages import some

# Converters round, and some count pixels from 1.
SHARE_OF_THE_SIDE, PIXELS = 0.02, 2


class ReadingSummary:
    """A reading's targets and splits, by the place of each sample's file."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self.roles: dict[str, set[str]] = {}
        self.targets: dict[str, Any] = {}
        for split, listed in dataset.splits.items():
            samples = Samples.of(listed)
            for place, kind in zip(samples.locations(), samples.kinds.tolist(), strict=True):
                self.roles.setdefault(place, set()).add(role(split))
                self.targets[place] = samples.annotations[kind].target

    def covers(self, other: "ReadingSummary") -> bool:
        """Return whether `other` adds nothing: no sample, no split, and no label but under another name."""
        is_split = any(roles - {UNSPLIT, "train"} for roles in other.roles.values())
        for place, their_roles in other.roles.items():
            if place not in self.roles or (is_split and not their_roles - {UNSPLIT} <= self.roles[place]):
                return False
        renamings: set[tuple[str, str]] = set()
        for place, theirs in other.targets.items():
            ours = self.targets[place]
            if isinstance(ours, str):
                renamings.add((ours, theirs))
            elif isinstance(ours, Objects) and isinstance(theirs, Objects):
                if (pairs := _pair_boxes(ours, theirs)) is None:
                    return False
                if any(mine != their and not (mine.isdigit() or their.isdigit()) for mine, their in pairs):
                    return False
                renamings.update(pairs)
        ours, theirs = ({pair[side] for pair in renamings} for side in (0, 1))
        is_shuffled = any(mine != their and their in ours and not their.isdigit() for mine, their in renamings)
        return len(ours) == len(theirs) == len(renamings) and not is_shuffled

    def renames(self, other: "ReadingSummary") -> bool:
        """Return whether it has another word for one of the other's labels. A number says less than the word does."""
        pairs = {
            (label, other.targets[place])
            for place, label in self.targets.items()
            if isinstance(label, str) and place in other.targets
        }
        return any(fold_case(ours) != fold_case(theirs) and not ours.isdigit() for ours, theirs in pairs)

    def complements(self, other: "ReadingSummary") -> bool:
        """Return whether each has splits and files of its own, with targets of one kind."""
        ours, theirs = ({name or "train" for roles in gist.roles.values() for name in roles} for gist in (self, other))
        return self.is_like(other) and ours.isdisjoint(theirs) and self.roles.keys().isdisjoint(other.roles)

    def is_like(self, other: "ReadingSummary") -> bool:
        """Return whether their targets are of one kind, and so can be compared."""
        first, second = (next(iter(gist.targets.values())) for gist in (self, other))
        return type(first) is type(second) or (isinstance(first, Objects) and isinstance(second, Objects))


def _pair_boxes(ours: Objects, theirs: Objects) -> list[tuple[str, str]] | None:
    """Pair the two names of each box, if both have the same boxes. Layouts that have no crowds leave them out."""
    first, second = ([box for box in objects.boxes if not box.crowd] for objects in (ours, theirs))
    if len(first) != len(second):
        return None
    if not first:
        return []
    frames = [np.tile(objects.frame or other.frame or (1, 1), 2) for objects, other in ((ours, theirs), (theirs, ours))]
    mine, their = (
        np.array([box[1:5] for box in boxes]) / frame for boxes, frame in zip((first, second), frames, strict=True)
    )
    distances = np.abs(mine[:, None] - their).max(axis=2)
    longest = max(frame.max() for frame in frames)
    allowed = max(SHARE_OF_THE_SIDE, PIXELS / longest)
    if not (distances.min(axis=1) <= allowed).all():
        return None
    return [(box.label, second[nearest].label) for box, nearest in zip(first, distances.argmin(axis=1), strict=True)]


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
    """Choose among the layouts that fit.

    Of layouts that say the same, the first. Its ledger is left in the tree, as is that of one that fails.
    """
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
            raise _explain(tree, failure, best, nothing_found)
        if failure.evidence > Evidence.FAINT:
            message = f"Not reading the layout {failure.name} beside {best.name}: {failure.error}"
            best.ledger.messages[message] = logging.WARNING
    if best is None:
        raise _explain_unrecognised(tree, nothing_found)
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
    return split_lists.apply_split_lists(tree, replace(dataset, splits=splits))


def _better(tree: Tree, best: Reading, rival: Reading) -> Reading:
    """Choose the better of two readings. Or both together, where each has splits of its own."""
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
        return _prefer(best, rival, logging.INFO)
    if rival.evidence >= best.evidence and theirs.covers(ours):
        return _prefer(rival, best, logging.INFO)
    if best.evidence == rival.evidence:
        raise UserError(
            f"{tree.source} can be read as {best} or as {rival}, and they differ. "
            f"Choose with --layout {best.name} or --layout {rival.name}."
        )
    weaker, stronger = sorted((best, rival), key=lambda reading: reading.evidence)
    return _prefer(stronger, weaker, logging.WARNING)


def _prefer(kept: Reading, left: Reading, level: int) -> Reading:
    if left.ledger.read and kept.ledger.read.keys().isdisjoint(left.ledger.read):
        message = f"Reading the layout {kept.name}, and not {left}. For that, pass --layout {left.name}."
        kept.ledger.messages[message] = level
    return kept


def _explain(tree: Tree, failure: _Failure, best: Reading | None, nothing_found: str) -> UserError:
    if best:
        return UserError(f"{failure.error} Or give --layout {best.name}.")
    if failure.evidence == Evidence.FAINT and tree.is_folder:
        return UserError(f"{_explain_unrecognised(tree, nothing_found)} {failure.error}")
    return UserError(f"{failure.error} {account.name_unoffered(tree, by_suffix=False)}".strip())


def _explain_unrecognised(tree: Tree, nothing_found: str) -> UserError:
    if tree.context.layout:
        return NoSuchLayoutError(f"Found nothing in the layout {tree.context.layout} in {tree.source}. Check --layout.")
    if other := account.name_unoffered(tree):
        return UserError(f"{nothing_found.partition('. ')[0].format(tree.source)}. {other}")
    unread = [tree.name(path) for path in tree.candidates(".json", ".xml") if tree.is_folder]
    unknown = f" No layout that this job reads fits {some(unread, 3)}." if unread else ""
    return UserError(nothing_found.format(tree.source) + unknown)
