"""Trying a job's layouts on a tree. Each fits or does not, and those that fit must agree."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple

import numpy as np

from treadle.data import spelling
from treadle.data.listing import Annotation, Samples
from treadle.data.reading import account, split_lists
from treadle.data.reading.tree import ReadingLog, Tree
from treadle.data.samples import UNSPLIT, Dataset, Target, require_few_odd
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

    def complements(self, other: "ReadingSummary") -> bool:
        """Return whether each has splits and files of its own, with targets of one kind."""
        ours, theirs = (
            {name or "train" for roles in summary.roles.values() for name in roles} for summary in (self, other)
        )
        return self.is_like(other) and ours.isdisjoint(theirs) and self.roles.keys().isdisjoint(other.roles)

    def is_like(self, other: "ReadingSummary") -> bool:
        """Return whether their targets are of one kind, and so can be compared."""
        first, second = (next(iter(summary.targets.values())) for summary in (self, other))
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
    """`name` is for --layout. `read` gives None or raises `MisfitError` where the layout does not fit the tree.

    Where a layout that `overrides` fits, later ones can only add the splits that it lacks. A `last_resort` is tried
    only if no earlier one fits.
    """

    name: str
    read: Callable[[Tree], Dataset[Target] | None]
    overrides: bool = False
    last_resort: bool = False


class MisfitError(UserError):
    """A layout does not fit, for a reason that is worth telling if no other does."""


class NoPicturesError(MisfitError):
    """A file names no pictures, so it may be about something else."""


class NoLabelsError(UserError):
    """Nothing in DATA looks like labels for this job."""


class NoSuchLayoutError(UserError):
    """DATA has nothing in the layout that --layout names."""


@dataclass(frozen=True)
class Reading:
    layout: Layout[Any]
    ledger: ReadingLog
    dataset: Dataset[Any]

    @property
    def name(self) -> str:
        return self.layout.name

    def __str__(self) -> str:
        return f"{self.name} ({some([Path(path).name for path in self.ledger.read], 2) or 'by names'})"


class _Failure(NamedTuple):
    error: UserError
    ledger: ReadingLog


def choose(tree: Tree, layouts: Sequence[Layout[Any]], nothing_found: str) -> Reading:
    """Read the tree in the layouts that fit, or refuse. The ledger of the outcome is left in the tree."""
    chosen: Reading | None = None
    misfits, broken = list[_Failure](), list[_Failure]()
    for layout in layouts:
        if layout.last_resort and (chosen or broken):
            continue
        outcome = _attempt(tree, layout)
        if isinstance(outcome, Reading):
            chosen = _reconcile(tree, chosen, outcome) if chosen else outcome
        elif outcome and isinstance(outcome.error, MisfitError):
            misfits.append(outcome)
        elif outcome and not (chosen and _goes_on_beside(chosen, layout, outcome)):
            broken.append(outcome)
    if broken:
        error, tree.ledger = broken[0]
        remedy = f"Or give --layout {chosen.name}." if chosen else account.name_unoffered(tree, by_suffix=False)
        raise UserError(f"{error} {remedy}".strip())
    if chosen is None:
        raise _explain_misfit(tree, nothing_found, misfits)
    tree.ledger = chosen.ledger
    return chosen


def _attempt(tree: Tree, layout: Layout[Any]) -> Reading | _Failure | None:
    with tree.trial() as ledger:
        try:
            dataset = layout.read(tree)
            return Reading(layout, ledger, _with_splits(tree, dataset)) if dataset else None
        except UserError as error:
            return _Failure(error, ledger)


def _with_splits(tree: Tree, dataset: Dataset[Any]) -> Dataset[Any]:
    splits = {split: Samples.of(samples) for split, samples in dataset.splits.items() if samples}
    odd = tree.ledger.oddities
    require_few_odd([*odd.values()], sum(map(len, splits.values())) + len(odd.keys() & tree.ledger.skipped))
    if not splits:
        example = "".join(f", such as {path}: {reason}" for path, reason in list(tree.ledger.skipped.items())[:1])
        raise UserError(f"{tree.source} has no annotated sample that can be used{example}. Correct the annotations.")
    splits = splits if tree.context.continues_old_run else with_usual_spellings(splits)
    return split_lists.apply_split_lists(tree, replace(dataset, splits=splits))


def with_usual_spellings(splits: dict[str, Samples[Any]]) -> dict[str, Samples[Any]]:
    """Give each class of whole samples one name, however its samples spell it."""
    if not isinstance(next(iter(splits.values()))[0].target, str):
        return splits
    uses = Counter[str]()
    for samples in splits.values():
        labels, codes = samples.coded(lambda annotation: annotation.label)
        uses.update(dict(zip(labels, np.bincount(codes).tolist(), strict=True)))
    usual = spelling.usual(uses)

    def respell(annotation: Annotation) -> Annotation:
        name = usual.get(annotation.label) or annotation.label
        return Annotation(name, name, annotation.stratum and name, annotation.group)

    is_uniform = all(name == spelt for name, spelt in usual.items())
    return splits if is_uniform else {split: samples.annotated(respell) for split, samples in splits.items()}


def _goes_on_beside(chosen: Reading, layout: Layout[Any], failure: _Failure) -> bool:
    """Say whether a broken layout can be passed over, because an earlier one has sound annotations."""
    if failure.ledger.read and failure.ledger.read.keys() <= chosen.ledger.read.keys():
        return True  # What is no table of labels has served as the list of a split.
    if chosen.dataset.layout == account.CLASS_FOLDERS:
        return False
    message = f"Not reading the layout {layout.name} beside {chosen.name}: {failure.error}"
    chosen.ledger.messages[message] = logging.WARNING
    return True


def _reconcile(tree: Tree, earlier: Reading, later: Reading) -> Reading:
    """Join two readings that each have splits of their own, or take the one that has all that the other says."""
    if tree.context.layout:
        return earlier
    first, second = earlier.dataset, later.dataset
    ours, theirs = ReadingSummary(first), ReadingSummary(second)
    if ours.complements(theirs):
        earlier.ledger.absorb(later.ledger)
        both = replace(first, splits={**first.splits, **second.splits}, layout=f"{first.layout} and {second.layout}")
        return replace(earlier, dataset=both)
    if not ours.is_like(theirs) or ours.covers(theirs):
        return _prefer(earlier, later, logging.INFO)
    if earlier.layout.overrides:
        return _prefer(earlier, later, logging.WARNING)
    if theirs.covers(ours):
        return _prefer(later, earlier, logging.INFO)
    raise UserError(
        f"{tree.source} can be read as {earlier} or as {later}, and they differ. "
        f"Choose with --layout {earlier.name} or --layout {later.name}."
    )


def _prefer(kept: Reading, left: Reading, level: int) -> Reading:
    if left.ledger.read and kept.ledger.read.keys().isdisjoint(left.ledger.read):
        message = f"Reading the layout {kept.name}, and not {left}. For that, pass --layout {left.name}."
        kept.ledger.messages[message] = level
    return kept


def _explain_misfit(tree: Tree, nothing_found: str, misfits: list[_Failure]) -> UserError:
    if not misfits:
        return _explain_unrecognised(tree, nothing_found)
    error, tree.ledger = misfits[0]
    if tree.is_folder and isinstance(error, NoPicturesError):
        return NoLabelsError(f"{_explain_unrecognised(tree, nothing_found)} {error}")
    return UserError(*error.args)


def _explain_unrecognised(tree: Tree, nothing_found: str) -> UserError:
    if tree.context.layout:
        return NoSuchLayoutError(f"Found nothing in the layout {tree.context.layout} in {tree.source}. Check --layout.")
    if other := account.name_unoffered(tree):
        return UserError(f"{nothing_found.partition('. ')[0].format(tree.source)}. {other}")
    unread = [tree.name(path) for path in tree.candidates(".json", ".xml") if str(path) not in tree.ledger.read]
    unknown = f" No layout that this job reads fits {some(unread, 3)}." if unread and tree.is_folder else ""
    return NoLabelsError(nothing_found.format(tree.source) + unknown)
