"""What a run concludes about its best model: how far its score can be trusted, and whether it differs from another."""

import math
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from treadle import files
from treadle.errors import require_known_format
from treadle.run_folder import VERDICT, Record

TAIL = 0.025

FORMAT_VERSION = 2


class Estimate(BaseModel):
    """A metric's `value` on so many independent `units` of data, such as pictures.

    A proportion has `hits`, a 1 or a 0 for each unit. Any other metric has `replicates`, its values on seeded
    resamples of the units. Two models that were scored on the same units get the same resamples, and so can be
    compared one resample at a time. A metric that `is_share` lies between 0 and 1.
    """

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")

    metric: str
    value: float
    units: int
    is_share: bool
    hits: str = ""
    replicates: list[float] = []

    def interval(self) -> tuple[float, float]:
        """Compute the 95% interval. Exact for a proportion, and otherwise from the bootstrap's standard error."""
        from scipy.special import ndtri, stdtrit  # Slow to import, and most commands have no use for it.

        error = _standard_error(self.replicates, self.units)
        reach = float(stdtrit(self.units - 1, 1 - TAIL)) * error if error else 0
        if not self.is_share:
            return self.value - reach, self.value + reach
        # Korn and Graubard's way: as a proportion of so many trials that it would be as uncertain. The interval then
        # stays between 0 and 1, leans away from the nearer end, and has a width even if every unit is perfect.
        variance = self.value * (1 - self.value)
        trials = variance * (float(ndtri(1 - TAIL)) / reach) ** 2 if reach and variance > 0 else self.units
        return _clopper_pearson(self.value * trials, trials)

    def p_value(self, other: "Estimate") -> float:
        """Compute the chance of a difference this large if both models, scored on the same units, were equally good."""
        from scipy.special import bdtr, stdtr

        if self.hits:  # McNemar's exact test: only the units on which the two disagree say anything.
            outcomes = list(zip(self.hits, other.hits, strict=True))
            wins, losses = outcomes.count(("1", "0")), outcomes.count(("0", "1"))
            return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))
        error = _standard_error(np.subtract(self.replicates, other.replicates).tolist(), self.units)
        if not error:  # All units differ alike, so only the sign test is left.
            return 1.0 if self.value == other.value else 2.0 ** (1 - self.units)
        return 2 * float(stdtr(self.units - 1, -abs(self.value - other.value) / error))

    def pairs_with(self, other: "Estimate") -> bool:
        mine, theirs = ((estimate.metric, estimate.units, len(estimate.replicates)) for estimate in (self, other))
        return mine == theirs


def _standard_error(replicates: list[float], units: int) -> float:
    """Compute the standard error.

    0 where the resamples differ only by rounding. A resample on which the metric is undefined is left out.
    """
    finite = [value for value in replicates if math.isfinite(value)]
    if units < 2 or len(finite) < 2 or np.ptp(finite) <= 1e-9 * np.abs(finite).max():
        return 0
    return float(np.std(finite, ddof=1)) * math.sqrt(units / (units - 1))


def _clopper_pearson(hits: float, trials: float) -> tuple[float, float]:
    from scipy.special import betaincinv

    low = betaincinv(hits, trials - hits + 1, TAIL) if hits > 0 else 0
    high = betaincinv(hits + 1, trials - hits, 1 - TAIL) if hits < trials else 1
    return float(low), float(high)


class Verdict(BaseModel):
    """`metrics` are those of the model that it is about, and `warnings` say what those hide.

    `test` has its main metric on the dataset's test split, where the run scored that. `outlook` says whether more
    labels are likely to help.
    """

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")

    format_version: int = FORMAT_VERSION
    metrics: dict[str, int | float | None] = {}
    estimate: Estimate | None = None
    warnings: list[str] = []
    test: dict[str, int | float] = {}
    outlook: str = ""

    def write(self, run: Path) -> None:
        files.write(run / VERDICT, self.model_dump_json())

    @classmethod
    def read(cls, run: Path, metrics: Record) -> Self:
        """Read a run's verdict.

        Empty unless there is a readable one about the model with these `metrics`: the run may have gone on.
        """
        try:
            content = from_json((run / VERDICT).read_bytes())
            require_known_format(content["format_version"], FORMAT_VERSION, run / VERDICT)
            verdict = cls.model_validate(content)
        except (OSError, ValueError, KeyError, TypeError):
            return cls()
        return verdict if verdict.metrics == metrics else cls()
