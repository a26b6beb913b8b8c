"""What helps a person label: a model that learns as they go, proposes, chooses and is scored."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from treadle.data.arrays import Rows
from treadle.engine.randomness import generator
from treadle.labelling.book import LabelBook
from treadle.labelling.survey import Survey

FEWEST_TO_JUDGE = 15
LEVEL_GAIN, WEAKER_BY = 0.015, 0.1


class Point(NamedTuple):
    """The score, with its 95% interval, of a model that learnt from so many `labels` and was `judged` on others."""

    labels: int
    score: float
    low: float
    high: float
    judged: int


@dataclass(frozen=True)
class Progress:
    metric: str
    curve: list[Point] = field(default_factory=list)
    per_class: dict[str, float] = field(default_factory=dict)

    def advice(self) -> str:
        """Say whether to go on, from what the latest doubling of the labels gained."""
        if not self.curve:
            return "A score appears once some validation pictures are labelled."
        last = self.curve[-1]
        earlier = [point for point in self.curve if point.labels <= 0.6 * last.labels]
        if not earlier or last.judged < FEWEST_TO_JUDGE:
            return "It is too early to tell. Go on."
        if last.score - earlier[-1].score > LEVEL_GAIN:
            return "The score is still rising. Go on."
        return f"The score has not risen since {earlier[-1].labels:,} labels. You can stop and train."

    def wanting(self, classes: Iterable[str], census: Counter[str], fewest: int) -> list[str]:
        """List the classes with few examples, or that score well below the others."""
        usual = self.curve[-1].score if self.curve else 0
        return [name for name in classes if census[name] < fewest or self.per_class.get(name, 1) < usual - WEAKER_BY]


class Guide(ABC):
    fewest_of_a_class: int
    most_validation: int

    def __init__(self, book: LabelBook, survey: Survey, seed: int) -> None:
        self.book, self.survey, self._seed = book, survey, seed

    @abstractmethod
    def at_once(self, done: int) -> int:
        """Say how many pictures to show, when so many are done."""

    @abstractmethod
    def choose(self, candidates: Rows, number: int) -> Rows:
        """Choose at least one and at most so many pictures, those that would teach most."""

    @abstractmethod
    def proposals(self, rows: Rows) -> list[Any]:
        """Give what the page shows as proposed for each picture, as far as that is ready."""

    @abstractmethod
    def progress(self) -> Progress: ...

    def rows_of(self, names: Iterable[str]) -> Rows:
        return np.array([self.book.folder.rows[name] for name in names], np.int64)

    def random(self, done: int) -> np.random.Generator:
        return generator(self._seed, "choosing", done)
