"""How well a detector counts: the objects that it reports in each picture, against those that are labelled."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from treadle.data.arrays import Digests, Floats
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.resampling import Bootstrap, weighted_mean
from treadle.report import figures
from treadle.report.figures import Chart

METRIC = "count_mae"
MEANINGS = {METRIC: "By how many objects a picture's count is off on average, at the model's thresholds."}


@dataclass(frozen=True)
class Counts:
    """Each picture's number of objects. Those that need not be found count on neither side."""

    true: Floats
    counted: Floats

    @classmethod
    def of(cls, matching: Matching, thresholds: Floats) -> Self:
        true = [matches.wanted.sum() for matches in matching.matches]
        pictures = zip(matching.found, matching.matches, strict=True)
        counted = [(matches.counted & (found.scores >= thresholds[found.labels])).sum() for found, matches in pictures]
        return cls(np.array(true, np.float64), np.array(counted, np.float64))

    def metrics(self, groups: Digests) -> dict[str, float]:
        """Compute the mean error, with its interval."""
        errors = np.abs(self.counted - self.true)
        bootstrap, mean = Bootstrap(len(errors), partial(weighted_mean, errors), is_share=False), float(errors.mean())
        estimate = (bootstrap.in_groups(groups) if groups.any() else bootstrap).estimate(METRIC, mean)
        low, high = estimate.interval() if estimate else (mean, mean)
        return {METRIC: mean, f"{METRIC}_low": max(0.0, low), f"{METRIC}_high": high}

    def chart(self) -> Chart:
        return Chart(
            title="Counted against true",
            note="A point for each picture. Above the line, the model counts too many.",
            x="true",
            y="counted",
            series={"": figures.points(self.true, self.counted)},
            style="agreement",
        )
