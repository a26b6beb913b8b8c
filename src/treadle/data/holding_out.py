"""Choosing the samples that validate, where a dataset has no split for that."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from treadle.data.arrays import Digests, Flags, Rows
from treadle.data.listing import Samples
from treadle.data.samples import Target
from treadle.data.scan import name_digest

USUAL_VAL_FRACTION = 0.2
MOST_HELD_OUT = 10_000
# One identity makes no pair of two.
FEWEST_NAMED_GROUPS = 2

Shares = dict[int, int]
"""How many files a group has of each stratum."""


def usual_fraction(samples: int) -> float:
    return round(min(USUAL_VAL_FRACTION, MOST_HELD_OUT / samples), 6)


@dataclass(frozen=True, eq=False)
class HoldOut:
    """Takes the groups that hash lowest, so a file keeps its side when others come and go.

    `barred` files never validate. A resumed run has the `groups` that it began with, by digest.
    """

    ungrouped: ClassVar[bool] = False
    """Whether related samples are left as they fall, as in runs from before they were looked for."""

    barred: Digests = field(default_factory=lambda: np.empty(0, np.uint64))
    groups: dict[int, int] | None = None

    def marks(self, samples: Samples[Target], fraction: float, stream: str = "hold out") -> Flags:
        """Mark a share of each stratum, which keeps at least one sample to train on. Groups stay whole."""
        names, name_of = samples.coded_by("group")
        is_named = np.array([bool(name) for name in names])[name_of] & (samples.facts["group"] == 0)
        units = np.where(is_named, self._number(names)[name_of], samples.groups)
        fewest = FEWEST_NAMED_GROUPS if fraction and any(names) else 0
        chosen = self._choose(samples, units, fraction, fewest, stream)
        return np.isin(samples.digests, samples.digests[np.isin(units, chosen)])

    def _number(self, names: list[str]) -> Digests:
        return np.fromiter(map(name_digest, names), np.uint64)

    def _choose(self, samples: Samples[Target], units: Digests, fraction: float, fewest: int, stream: str) -> Digests:
        strata, stratum_of = samples.coded_by("stratum")
        files = np.unique(samples.digests, return_index=True)[1]
        sizes = np.bincount(stratum_of[files], minlength=len(strata))
        free = files[~np.isin(units[files], units[np.isin(samples.digests, self.barred)])]
        return _Choice(sizes, share_out(strata, sizes, fraction)).among(units[free], stratum_of[free], fewest, stream)


class _Choice:
    """Fills each stratum's quota of files with whole groups. Training keeps half of what the quota leaves, or more."""

    def __init__(self, sizes: Rows, quotas: Rows) -> None:
        self._quotas, self._limits = quotas.tolist(), ((sizes + quotas) // 2).tolist()
        self._taken = [0] * len(sizes)
        self._chosen: set[int] = set()

    def among(self, units: Digests, strata: np.ndarray, fewest: int, stream: str) -> Digests:
        """Take the groups that bring the quotas nearer, then one for each stratum that has none, then the `fewest`."""
        groups = _in_hash_order(units, strata, stream)
        for is_wanted in (self._is_nearer, self._is_first, lambda _: len(self._chosen) < fewest):
            for unit, shares in groups.items():
                if unit not in self._chosen and is_wanted(shares) and self._fits(shares):
                    self._chosen.add(unit)
                    for stratum, files in shares.items():
                        self._taken[stratum] += files
        return np.fromiter(self._chosen, np.uint64)

    def _is_nearer(self, shares: Shares) -> bool:
        lacking = ((self._quotas[stratum] - self._taken[stratum], files) for stratum, files in shares.items())
        return sum(abs(wanted - files) - abs(wanted) for wanted, files in lacking) < 0

    def _is_first(self, shares: Shares) -> bool:
        return any(self._quotas[stratum] and not self._taken[stratum] for stratum in shares)

    def _fits(self, shares: Shares) -> bool:
        return all(self._taken[stratum] + files <= self._limits[stratum] for stratum, files in shares.items())


def _in_hash_order(units: Digests, strata: np.ndarray, stream: str) -> dict[int, Shares]:
    groups: dict[int, Shares] = {}
    order = np.argsort(scramble(units, stream), kind="stable")
    for unit, stratum in zip(units[order].tolist(), strata[order].tolist(), strict=True):
        shares = groups.setdefault(unit, {})
        shares[stratum] = shares.get(stratum, 0) + 1
    return groups


def share_out(strata: list[str], sizes: Rows, fraction: float, fewest: int = 0) -> Rows:
    """Share a fraction out among the strata.

    By largest remainders, so that many small strata yield the share asked for, and one's growth moves few others.
    """
    quotas = np.minimum(np.maximum((fraction * sizes).astype(int), fewest), sizes - 1).clip(min=0)
    claims = np.lexsort((np.fromiter(map(name_digest, strata), np.uint64), (quotas - fraction * sizes).round(9)))
    left = max(0, round(fraction * sizes.sum()) - quotas.sum())
    quotas[claims[(quotas < sizes - 1)[claims]][:left]] += 1
    return quotas


def scramble(units: Digests, stream: str) -> Digests:
    """Hash the units into another order for each stream. The odd factor is 2^64 over the golden ratio."""
    return (units ^ np.uint64(name_digest(stream))) * np.uint64(0x9E3779B97F4A7C15)
