"""Proposing objects: by a given model at first, and by one that learns from the labels once that does better."""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import structs

from treadle.data.arrays import Floats, Rows
from treadle.data.structures import outlines, pairs
from treadle.inference.model import Model
from treadle.jobkit.objects.prediction import Detection
from treadle.labelling import choosing
from treadle.labelling.book import LabelBook
from treadle.labelling.folder import TRAIN, VAL, trace
from treadle.labelling.guide import Guide, Progress
from treadle.labelling.labels import Shape
from treadle.labelling.outlining import Outliner
from treadle.labelling.survey import Survey

# A proposal that overlaps an object by the first is about that object, and by the second needs no correction.
SAME_OBJECT, GOOD_ENOUGH = 0.5, 0.7
WEIGHED_PER_PICK, MOST_COMPARED = 2, 12
FEWEST_FOR_THRESHOLDS, LEAST_SCORE = 20, 0.05


class Proposer:
    """A model, and what it has found so far."""

    def __init__(self, model: Model[Any], book: LabelBook, survey: Survey, threshold: float | None = None) -> None:
        self._model, self._book, self._survey, self._lock = model, book, survey, threading.Lock()
        self._threshold = threshold
        self._found: dict[int, tuple[list[Shape], float]] = {}

    def doubt(self, row: int) -> float:
        return self._find(row)[1]

    def shapes(self, row: int) -> list[Shape]:
        """Give a picture's objects, each under the class that people have given this model's class before."""
        shapes, names = self._find(row)[0], self._translations()
        named = ((shape, names.get(shape.label, shape.label)) for shape in shapes)
        return [structs.replace(shape, label=name) for shape, name in named if name]

    def _find(self, row: int) -> tuple[list[Shape], float]:
        if row not in self._found:
            with self._lock:
                if row not in self._found:
                    picture = self._survey.decoder(self._book.folder.paths[row])
                    (found,) = self._model.predict(picture, threshold=self._threshold)
                    doubt = 1 - float(np.mean(found.scores)) if found.scores else 0.5
                    self._found[row] = _shapes_of(found), doubt
        return self._found[row]

    def _translations(self) -> dict[str, str]:
        """Find what each class that the labels lack has mostly become. It is empty for one that is mostly deleted."""
        votes = defaultdict[str, Counter[str]](Counter)
        for name, label in self._book.done()[TRAIN].items():
            if known := self._found.get(self._book.folder.rows[name]):
                matched = _match(known[0], label.shapes, SAME_OBJECT)
                for place, shape in enumerate(known[0]):
                    votes[shape.label][label.shapes[matched[place]].label if place in matched else ""] += 1
        return {name: counts.most_common(1)[0][0] for name, counts in votes.items() if name not in self._book.classes}


class ObjectGuide(Guide):
    fewest_of_a_class, most_validation = 20, 40

    def __init__(
        self, book: LabelBook, survey: Survey, seed: int, model: Model[Any] | None, outliner: Outliner | None
    ) -> None:
        super().__init__(book, survey, seed)
        self.outliner, self.learnt = outliner, Progress("mAP")
        self._given = self._proposer = Proposer(model, book, survey) if model else None
        self._latest: Proposer | None = None
        self._outlined: dict[tuple[int, Shape], Shape] = {}

    def at_once(self, done: int) -> int:
        return 1

    def adopt(self, model: Model[Any]) -> None:
        """Propose with a newly trained model, unless the given one needs fewer corrections on validation."""
        self._latest = learnt = Proposer(model, self.book, self.survey, self._early_threshold(model))
        labels = list(self.book.done()[VAL].items())[:MOST_COMPARED]

        def corrections(proposer: Proposer) -> int:
            proposed = (self._propose(proposer, self.book.folder.rows[name]) for name, _ in labels)
            return sum(map(count_corrections, proposed, (label.shapes for _, label in labels)))

        self._proposer = self._given if self._given and corrections(self._given) <= corrections(learnt) else learnt

    def _early_threshold(self, model: Model[Any]) -> float | None:
        """Find the score at which a model proposes as many objects as are labelled, until validation can choose one.

        A briefly trained model is unsure of everything, and would propose nothing at the usual threshold.
        """
        done = self.book.done()
        if sum(len(label.shapes) for label in done[VAL].values()) >= FEWEST_FOR_THRESHOLDS:
            return None
        labels = list((done[TRAIN] | done[VAL]).items())[-MOST_COMPARED:]
        pictures = (self.survey.decoder(self.book.folder.paths[self.book.folder.rows[name]]) for name, _ in labels)
        scores = [score for found in model.iter_predict(pictures, threshold=LEAST_SCORE) for score in found.scores]
        objects = sum(len(label.shapes) for _, label in labels)
        return min(sorted(scores, reverse=True)[:objects], default=None)

    def choose(self, candidates: Rows, number: int) -> Rows:
        (vectors, known), done = self.survey.vectors(), self.rows_of(self.book.done()[TRAIN])
        rng, described = self.random(len(done)), candidates[known[candidates]]
        if len(described) < min(number, len(candidates)):
            return self.survey.earliest(candidates)[:number]
        if (proposer := self._proposer) is None or proposer is self._given:
            return choosing.varied(vectors, described, done[known[done]], number, rng)
        varied = choosing.varied(vectors, described, done[known[done]], WEIGHED_PER_PICK * number, rng)
        return np.array(sorted(varied.tolist(), key=proposer.doubt, reverse=True)[:number], np.int64)

    def proposals(self, rows: Rows) -> list[None]:
        """Give nothing, so that a picture never waits for them. The page asks for its `shapes` next."""
        return [None] * len(rows)

    def shapes(self, row: int) -> list[Shape]:
        shapes = self._propose(self._proposer, row) if self._proposer else []
        return [self._with_outline(row, shape) for shape in shapes]

    def progress(self) -> Progress:
        return self.learnt

    def _propose(self, proposer: Proposer, row: int) -> list[Shape]:
        """Give a model's objects. A given model may place them better, but the learnt one knows these classes."""
        shapes = _distinct(proposer.shapes(row))
        if proposer is self._given and self._latest:
            named = _distinct(self._latest.shapes(row))
            for ours, theirs in _match(shapes, named, SAME_OBJECT).items():
                shapes[ours] = structs.replace(shapes[ours], label=named[theirs].label)
        return shapes

    def _with_outline(self, row: int, shape: Shape) -> Shape:
        """Outline a proposal's box, since SAM follows edges better than a model that has seen few pictures."""
        if self.outliner is None:
            return shape
        if (key := (row, structs.replace(shape, label=""))) not in self._outlined:
            self._outlined[key] = self.outliner.outline(row, (), shape.box) or shape
        return structs.replace(self._outlined[key], label=shape.label, proposed=True)


def count_corrections(proposed: Sequence[Shape], true: Sequence[Shape]) -> int:
    """Count the objects to draw, move or rename, and the proposals to delete."""
    good = _match(proposed, true, GOOD_ENOUGH)
    right = sum(proposed[ours].label == true[theirs].label for ours, theirs in good.items())
    return len(true) - right + len(proposed) - len(_match(proposed, true, SAME_OBJECT))


def _distinct(shapes: Sequence[Shape]) -> list[Shape]:
    """Keep the first and likeliest, where a model that doubts the class gives one object twice."""
    near = pairs.of_boxes(_boxes_of(shapes), _boxes_of(shapes))
    repeats = {
        int(later) for first, later, overlap in zip(*near, strict=True) if first < later and overlap >= GOOD_ENOUGH
    }
    return [shape for place, shape in enumerate(shapes) if place not in repeats]


def _boxes_of(shapes: Sequence[Shape]) -> Floats:
    return np.reshape([shape.box for shape in shapes], (-1, 4))


def _match(first: Sequence[Shape], second: Sequence[Shape], least: float) -> dict[int, int]:
    """Pair shapes one to one by their places, those that overlap most first."""
    near = pairs.of_boxes(_boxes_of(first), _boxes_of(second))
    matched: dict[int, int] = {}
    for ours, theirs, overlap in zip(*near.where(np.argsort(-near.overlap, kind="stable")), strict=True):
        if overlap >= least and ours not in matched and theirs not in matched.values():
            matched[int(ours)] = int(theirs)
    return matched


def _shapes_of(found: Detection) -> list[Shape]:
    masks = getattr(found, "runs", None) or [None] * len(found.boxes)
    return [
        Shape(label, (x1, y1, x2, y2), trace(*outlines.cropped(mask)) if mask else (), proposed=True)
        for label, (x1, y1, x2, y2), mask in zip(found.labels, np.round(found.boxes, 1).tolist(), masks, strict=True)
    ]
