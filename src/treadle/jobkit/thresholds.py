"""The score from which a box or a tag is reported, and the precision and recall that result."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import ClassVar

import numpy as np

from treadle.data.arrays import Flags, Floats, Rows
from treadle.jobkit.spec import Spec
from treadle.report import figures
from treadle.report.figures import Chart

# With fewer true examples, the best threshold is mostly chance.
FEWEST_TO_CHOOSE_ON = 10
CHARTED = np.linspace(0.01, 0.99, 99)
MEANINGS = {
    "precision": "The share of what is reported at the model's thresholds that is right, as a mean over classes.",
    "recall": "The share of what is there that is reported at those thresholds, as a mean over classes.",
    "f1": "The harmonic mean of precision and recall, as a mean over classes. The thresholds were chosen for it.",
}


class ThresholdSpec(Spec):
    """`thresholds` has the one that validation chose for each class. A model without them uses `usual_threshold`."""

    usual_threshold: ClassVar[float]
    thresholds: dict[str, float] = {}  # noqa: RUF012 - pydantic copies it.

    def class_thresholds(self, asked: float | None) -> Floats:
        """Return a threshold for each class.

        One for each of `classes`: the one `asked` for, or else the model's own.
        """
        stored = [self.thresholds.get(name, self.usual_threshold) for name in self.classes]
        return np.array(stored if asked is None else [asked] * len(stored), np.float64)


@dataclass(frozen=True)
class Candidates:
    """All that a model could report, each with its class, its score and whether it is right.

    `wanted` has the number that there is to find of each class.
    """

    labels: Rows
    scores: Floats
    hits: Flags
    wanted: Rows

    def best_thresholds(self, usual: float) -> Floats:
        """Find each class's threshold of best F1. A rare class takes the one that is best for all classes together."""
        order = np.argsort(-self.scores, kind="stable")
        overall = _best_threshold(self.scores[order], self.hits[order], int(self.wanted.sum()), usual)
        order = order[np.argsort(self.labels[order], kind="stable")]
        by_class = np.split(order, np.searchsorted(self.labels[order], np.arange(1, len(self.wanted))))
        return np.array(
            [
                _best_threshold(self.scores[members], self.hits[members], wanted, overall)
                for members, wanted in zip(by_class, self.wanted.tolist(), strict=True)
            ]
        )

    def rates(self, thresholds: Floats) -> dict[str, Floats]:
        """Compute each class's precision, recall and F1. One that is never reported has a precision of 0."""
        passed = self.scores >= thresholds[self.labels]
        reported, right = (np.bincount(self.labels, flags, len(self.wanted)) for flags in (passed, passed & self.hits))
        totals = {"precision": reported, "recall": self.wanted, "f1": (reported + self.wanted) / 2}
        return {name: right / np.where(total, total, 1) for name, total in totals.items()}

    def mean_rates(self, thresholds: Floats) -> dict[str, float]:
        """Average the rates over the classes that there are to find.

        Precision is of those that are reported too, or it would fall as a higher threshold silences class after class.
        """
        rates, present, reported = self.rates(thresholds), self.wanted > 0, self._reported(thresholds)
        means = {name: float(rate[present].mean()) for name, rate in rates.items()}
        return means | {"precision": float(rates["precision"][reported].sum() / max(1, reported.sum()))}

    def per_class(self, thresholds: Floats, classes: Sequence[str]) -> dict[str, dict[str, float]]:
        """Return the rates and the threshold of each class that there is to find."""
        columns = self.rates(thresholds) | {"threshold": thresholds}
        present = np.flatnonzero(self.wanted).tolist()
        return {
            classes[number]: {name: float(column[number]) for name, column in columns.items()} for number in present
        }

    def never_reported(self, thresholds: Floats, classes: Sequence[str]) -> tuple[str, ...]:
        return tuple(compress(classes, (self.wanted > 0) & ~self._reported(thresholds)))

    def chart(self, title: str) -> Chart:
        """Chart the rates against the threshold. It ends at the highest score, beyond which there is no precision."""
        highest = self.scores[self.wanted[self.labels] > 0].max(initial=CHARTED[0])
        charted = CHARTED[highest >= CHARTED]
        means = [self.mean_rates(np.full(len(self.wanted), threshold)) for threshold in charted]
        series = {name: figures.points(charted, [rates[name] for rates in means]) for name in MEANINGS}
        return Chart(title=title, note="With one threshold for all classes.", x="threshold", series=series)

    def _reported(self, thresholds: Floats) -> Flags:
        """Mark the classes that there are to find, and of which something passes."""
        passed = self.labels[self.scores >= thresholds[self.labels]]
        return (self.wanted > 0) & (np.bincount(passed, minlength=len(self.wanted)) > 0)


def _best_threshold(scores: Floats, hits: Flags, wanted: int, fallback: float) -> float:
    """Find the threshold of best F1.

    Of scores in falling order. It lies halfway between two, so that another runtime's rounding changes nothing.
    """
    if wanted < FEWEST_TO_CHOOSE_ON or not hits.any():
        return fallback
    following = np.r_[scores[1:], 0]
    f1 = 2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + wanted)
    last = np.where(scores > following, f1, 0).argmax()  # No threshold parts equal scores.
    return float(scores[last] + following[last]) / 2
