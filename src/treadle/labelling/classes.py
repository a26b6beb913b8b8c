"""Proposing classes: ridge regression on frozen features, fitted again whenever a label changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg

from treadle.data.arrays import Floats, Rows
from treadle.inference.model import Model
from treadle.jobkit.resampling import Proportion
from treadle.labelling import choosing
from treadle.labelling.book import LabelBook
from treadle.labelling.folder import TRAIN, VAL
from treadle.labelling.guide import Guide, Point, Progress
from treadle.labelling.survey import Survey

PENALTY = 0.3
FEWEST_AT_ONCE, MOST_AT_ONCE = 12, 60
# Until there are so many labels a class, doubts say little, and a given model's proposals are the better ones.
VARIED_PER_CLASS, OWN_PROPOSALS_PER_CLASS = 2, 5
SHARE_VARIED = 0.25
POINTS, FEWEST_JUDGED, CHOICES = 6, 5, 9


@dataclass(frozen=True)
class Head:
    classes: list[str]
    weight: Floats
    bias: Floats

    @classmethod
    def fit(cls, vectors: Floats, labels: Sequence[str]) -> Self:
        """Fit a head. Rare classes weigh more, or they would never be proposed."""
        classes, numbers, counts = np.unique(np.array(labels, object), return_inverse=True, return_counts=True)
        weights = (counts[numbers] ** -0.5).astype(np.float32)[:, None]
        weights /= weights.mean()
        targets = np.eye(len(classes), dtype=np.float32)[numbers]
        centre, mean = (weights * vectors).mean(axis=0), (weights * targets).mean(axis=0)
        inputs, outputs = (vectors - centre) * weights**0.5, (targets - mean) * weights**0.5
        if len(inputs) < inputs.shape[1]:
            weight = inputs.T @ _solve(inputs @ inputs.T, outputs)
        else:
            weight = _solve(inputs.T @ inputs, inputs.T @ outputs)
        return cls(classes.tolist(), weight, mean - centre @ weight)

    def scores(self, vectors: Floats) -> Floats:
        return vectors @ self.weight + self.bias

    def answers(self, vectors: Floats) -> np.ndarray:
        return np.array(self.classes, object)[self.scores(vectors).argmax(axis=1)]


def _solve(gram: Floats, right: Floats) -> Floats:
    return linalg.cho_solve(linalg.cho_factor(gram + PENALTY * np.eye(len(gram), dtype=gram.dtype)), right)


class ClassGuide(Guide):
    fewest_of_a_class, most_validation = 10, 100

    def __init__(self, book: LabelBook, survey: Survey, seed: int, model: Model[Any] | None) -> None:
        super().__init__(book, survey, seed)
        self._model = model
        self._fitted: tuple[object, Head | None] = None, None

    def at_once(self, done: int) -> int:
        return int(np.clip(done // 2, FEWEST_AT_ONCE, MOST_AT_ONCE)) // 6 * 6

    def choose(self, candidates: Rows, number: int) -> Rows:
        (vectors, known), (done, _), head = self.survey.vectors(), self._examples(TRAIN), self._head()
        rng, described = self.random(len(done)), candidates[known[candidates]]
        if len(described) < min(number, len(candidates)):
            return self.survey.earliest(candidates)[:number]
        if head is None or len(head.classes) < 2 or len(done) < VARIED_PER_CLASS * len(head.classes):
            return choosing.varied(vectors, described, done, number, rng)
        # Some stay varied, since no doubt points to a class that has no label yet.
        new = choosing.varied(vectors, described, done, int(SHARE_VARIED * number), rng) if number > 3 else done[:0]
        rest = np.setdiff1d(described, new)
        second, first = np.sort(head.scores(vectors)[rest], axis=1)[:, -2:].T
        return np.concatenate([new, choosing.doubtful(vectors, rest, second - first, number - len(new), rng)])

    def proposals(self, rows: Rows) -> list[list[str]]:
        """Give each picture's likeliest classes, in order."""
        (vectors, known), head = self.survey.vectors(), self._head()
        if self._model and len(self._examples(TRAIN)[0]) < OWN_PROPOSALS_PER_CLASS * len(self._model.classes):
            paths = [self.book.folder.paths[row] for row in rows.tolist()]
            chances = (prediction.probabilities for prediction in self._model.predict(paths))
            return [sorted(each, key=each.__getitem__, reverse=True)[:CHOICES] for each in chances]
        if head is None:
            return [[] for _ in rows]
        ranks = np.argsort(-head.scores(vectors[rows]), axis=1)[:, :CHOICES].tolist()
        return [[head.classes[n] for n in ranked] * bool(known[row]) for row, ranked in zip(rows, ranks, strict=True)]

    def progress(self) -> Progress:
        """Score heads that learn from the first labels alone, so that every point has the same validation pictures."""
        (vectors, _), (rows, labels), (judged, truth) = (
            self.survey.vectors(),
            self._examples(TRAIN),
            self._examples(VAL),
        )
        if len(set(labels)) < 2 or len(judged) < FEWEST_JUDGED:
            return Progress("accuracy")
        curve = []
        for size in sorted({max(2, round(len(rows) / 2**halvings)) for halvings in range(POINTS)}):
            hits = Head.fit(vectors[rows[:size]], labels[:size]).answers(vectors[judged]) == np.array(truth, object)
            curve.append(Point(size, float(hits.mean()), *self._interval(hits, judged), len(hits)))
        per_class = {name: float(hits[np.array(truth, object) == name].mean()) for name in set(truth)}
        return Progress("accuracy", [point for point in curve if point.labels >= min(len(rows), 6)], per_class)

    def _interval(self, hits: np.ndarray, rows: Rows) -> tuple[float, float]:
        groups = self.survey.groups.keys_of(rows) if self.survey.groups else rows.astype(np.uint64)
        estimate = Proportion(hits).in_groups(groups).estimate("accuracy", float(hits.mean()))
        return estimate.interval() if estimate else (0, 1)

    def _examples(self, side: str) -> tuple[Rows, list[str]]:
        """Give a side's labelled pictures that have features: the folder's own shuffled, then the page's."""
        labels = self.book.done()[side]
        rows = self.rows_of(labels)
        is_asked = np.array([self.book.was_asked_for(name) for name in labels], bool)
        rows = np.concatenate([self.random(0).permutation(rows[~is_asked]), rows[is_asked]])
        rows = rows[self.survey.known[rows]]
        return rows, [labels[self.book.folder.names[row]].label for row in rows.tolist()]

    def _head(self) -> Head | None:
        state = self.book.revision, int(self.survey.known.sum())
        if self._fitted[0] != state:
            rows, labels = self._examples(TRAIN)
            self._fitted = state, Head.fit(self.survey.vectors()[0][rows], labels) if labels else None
        return self._fitted[1]
