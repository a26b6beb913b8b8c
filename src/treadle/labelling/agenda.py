"""What to show next: validation pictures in their share, and otherwise those that teach most."""

import math
from typing import Literal

import numpy as np

from treadle.data.arrays import Flags, Rows
from treadle.data.holding_out import USUAL_VAL_FRACTION, HoldOut
from treadle.engine.randomness import generator
from treadle.labelling import choosing
from treadle.labelling.folder import TEST, TRAIN, VAL
from treadle.labelling.guide import Guide

Stage = Literal["teach", "validate", "draft", "copies", "skipped", "review", "finding", "end"]

VALIDATION_PER_LABEL, FEWEST_BEFORE_VALIDATION, MOST_VALIDATED_AT_ONCE = 0.35, 5, 36


class Agenda:
    """`ahead` has the pictures that were chosen in the background, for a guide whose choice takes time."""

    def __init__(self, guide: Guide) -> None:
        self._guide, self._book, self._survey, self._folder = guide, guide.book, guide.survey, guide.book.folder
        self.ahead: list[int] = []

    def divide(self, seed: int) -> None:
        """Draw the validation pictures once, at random and by groups. New relatives of those join them."""
        groups, book, names = self._survey.groups or self._survey.find_groups(), self._book, self._folder.names
        with book.lock:
            if book.is_divided:
                relatives = groups.relatives_of(self._guide.rows_of(book.validation.keys() & self._folder.rows))
                rows = np.intersect1d(relatives, np.flatnonzero(self._are_open() & ~self._are_validation()))
            else:
                samples = groups.samples[np.array([book.side_of(name) == TRAIN for name in groups.samples.names()])]
                chosen = samples.digests[[book.was_asked_for(name) for name in samples.names()]]
                share = min(USUAL_VAL_FRACTION, self._guide.most_validation / max(1, len(samples)))
                held = samples[HoldOut(chosen).marks(samples, share, f"labelling {seed}")] if samples else samples
                rows = held.places.astype(np.int64)
            book.reserve([names[row] for row in generator(seed, "validation").permutation(rows).tolist()])

    def upcoming(self) -> tuple[Stage, Rows]:
        done = self._book.done()
        number = self._guide.at_once(len(done[TRAIN]))
        if len(drafts := self.in_state("draft")):
            return "draft", drafts[:1]
        candidates, waiting = self.candidates(), self._to_validate()
        owed = min(self._guide.most_validation, math.ceil(VALIDATION_PER_LABEL * len(done[TRAIN]))) - len(done[VAL])
        is_due = len(done[TRAIN]) >= FEWEST_BEFORE_VALIDATION and owed >= min(number, len(waiting), 12)
        if len(waiting) and (is_due or not len(candidates)):
            return "validate", waiting[: min(number, MOST_VALIDATED_AT_ONCE)]
        if not len(candidates):
            return "end", candidates
        if number > 1:
            # A person who outruns the survey gets short screens, and not long ones without proposals.
            described = max(int(self._survey.known[candidates].sum()), self._guide.at_once(0))
            return "teach", self.choose(candidates, min(number, described))
        if not (ready := [row for row in self.ahead if row in candidates]):
            ready = self.ahead = self._survey.earliest(candidates)[:1].tolist()
        return "teach", np.array(ready[:1])

    def next_objects(self, number: int) -> list[int]:
        """List the pictures that may well be shown soon, one at a time."""
        return list(
            dict.fromkeys([*self.upcoming()[1].tolist(), *self.ahead[:number], *self._to_validate()[:1].tolist()])
        )

    def choose(self, candidates: Rows, number: int) -> Rows:
        return choosing.without_copies(self._guide.choose, candidates, number, self._survey.copies_of)

    def candidates(self) -> Rows:
        """List the training pictures that have no label, and are no near copy of one that has."""
        return np.flatnonzero(self._are_open() & ~self._are_validation() & ~self._are_copies())

    def copies(self) -> Rows:
        return np.flatnonzero(self._are_open() & self._are_copies())

    def in_state(self, state: str) -> Rows:
        with self._book.lock:
            names = [name for name, label in self._book.labels.items() if label.state == state]
        return self._guide.rows_of(name for name in names if name in self._folder.rows)

    def _to_validate(self) -> Rows:
        rows = self._guide.rows_of(name for name in self._scoring_names() if name in self._folder.rows)
        return rows[(self._are_open() & ~self._are_copies())[rows]]

    def _marks(self, names: list[str]) -> Flags:
        marks = np.zeros(len(self._folder.names), bool)
        marks[self._guide.rows_of(name for name in names if name in self._folder.rows)] = True
        return marks

    def _are_open(self) -> Flags:
        return ~self._marks(list(self._book.labels)) & ~self._survey.broken

    def _are_validation(self) -> Flags:
        return self._marks(self._scoring_names())

    def _scoring_names(self) -> list[str]:
        """List the pictures that score a model: those for validation, and then a test split's."""
        return [*self._book.validation, *(name for name, side in self._folder.sides.items() if side == TEST)]

    def _are_copies(self) -> Flags:
        marks, done = np.zeros(len(self._folder.names), bool), self.in_state("done")
        if groups := self._survey.groups:
            near_open = np.intersect1d(done, groups.relatives_of(np.flatnonzero(self._are_open())))
            for row in near_open.tolist():
                marks[self._survey.copies_of(row)] = True
        return marks
