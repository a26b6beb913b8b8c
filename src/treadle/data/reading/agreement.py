"""Whether two readings of one folder say the same."""

from typing import Any

import numpy as np

from treadle.data.listing import Samples
from treadle.data.samples import UNSPLIT, Dataset, folded
from treadle.data.splits import role
from treadle.data.structures.boxes import Objects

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
        """Whether `other` adds nothing: no sample, no split, and no label but under another name."""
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
                if (pairs := _paired(ours, theirs)) is None:
                    return False
                if any(mine != their and not (mine.isdigit() or their.isdigit()) for mine, their in pairs):
                    return False
                renamings.update(pairs)
        ours, theirs = ({pair[side] for pair in renamings} for side in (0, 1))
        is_shuffled = any(mine != their and their in ours and not their.isdigit() for mine, their in renamings)
        return len(ours) == len(theirs) == len(renamings) and not is_shuffled

    def renames(self, other: "ReadingSummary") -> bool:
        """Whether it has another word for one of the other's labels. A number says less than the word does."""
        pairs = {
            (label, other.targets[place])
            for place, label in self.targets.items()
            if isinstance(label, str) and place in other.targets
        }
        return any(folded(ours) != folded(theirs) and not ours.isdigit() for ours, theirs in pairs)

    def complements(self, other: "ReadingSummary") -> bool:
        """Whether each has splits and files of its own, with targets of one kind."""
        ours, theirs = ({name or "train" for roles in gist.roles.values() for name in roles} for gist in (self, other))
        return self.is_like(other) and ours.isdisjoint(theirs) and self.roles.keys().isdisjoint(other.roles)

    def is_like(self, other: "ReadingSummary") -> bool:
        """Whether their targets are of one kind, and so can be compared."""
        first, second = (next(iter(gist.targets.values())) for gist in (self, other))
        return type(first) is type(second) or (isinstance(first, Objects) and isinstance(second, Objects))


def _paired(ours: Objects, theirs: Objects) -> list[tuple[str, str]] | None:
    """The two names of each box, if both have the same boxes. Layouts that have no crowds leave them out."""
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
