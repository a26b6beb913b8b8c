"""Going on with the runs of earlier releases: their run.json in today's terms, and their ways to read and split."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from treadle.data.arrays import Digests
from treadle.data.context import DataContext
from treadle.data.holding_out import HoldOut, scramble, share_out
from treadle.data.listing import Samples
from treadle.data.related.links import members_of
from treadle.engine.randomness import generator

# How runs of version 1 trained, in the options that they lack.
VERSION_1_OPTIONS = {"tune_backbone": "all", "cache_features": "off", "layer_decay": 1.0}
VERSION_1_JOB_OPTIONS = {"detect": {"tile": 0}}
# Its defaults, in any job, for the options that are `auto` today. It did not list them as automatic.
VERSION_1_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "accumulate": (1,),
    "aux_weight": (0.4,),
    "clip": (0,),
    "color": (0.2, 0.3),
    "crop": (0.6, 0.7),
    "ema": (0,),
    "head_lr_factor": (1, 3),
    "ignore": (255,),
    "mosaic": (0.5,),
    "network": ("unet", "onestage"),
    "optimizer": ("adamw",),
    "scale": ([0.75, 1.33], [0.75, 1.5]),
}


def migrate_run(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Give the fields of an `Identity` from those that were stored in this format version."""
    if version == 1:
        stored = _from_version_1(stored)
    if version <= 2:
        stored = {"seeded_split": True, "ungrouped": True} | stored
    return stored


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    recipe = stored["recipe"]
    lacking = VERSION_1_OPTIONS | VERSION_1_JOB_OPTIONS.get(stored["job"], {})
    added = {name: value for name, value in lacking.items() if name not in recipe}
    defaulted = [name for name, values in VERSION_1_DEFAULTS.items() if recipe.get(name) in values]
    automatic = list(dict.fromkeys([*stored["automatic"], *added, *defaulted]))
    return stored | {"recipe": recipe | added, "automatic": automatic, "decays_tokens": True}


def read_as_before(context: DataContext) -> DataContext:
    """Assume what releases up to 0.2.0 did, where today's would ask."""
    assumed: dict[str, Any] = {
        "encoding": context.encoding or "cp1252",
        "unannotated": context.unannotated or "background",
    }
    return replace(context, **assumed, continues_old_run=True)


@dataclass(frozen=True, eq=False)
class UngroupedHoldOut(HoldOut):
    """Draws the split of release 0.2.0 again: a share of each stratum's units, whatever their sizes."""

    ungrouped = True

    def _choose(self, samples: Samples[Any], units: Digests, fraction: float, fewest: int, stream: str) -> Digests:
        members, barred = _by_stratum(samples, units), units[np.isin(samples.digests, self.barred)]
        quotas = share_out(list(members), np.array(list(map(len, members.values()))), fraction, fewest)
        free = (stratum[~np.isin(stratum, barred)] for stratum in members.values())
        ordered = (stratum[np.argsort(scramble(stratum, stream))] for stratum in free)
        return np.concatenate([stratum[:quota] for stratum, quota in zip(ordered, quotas, strict=True)])


@dataclass(frozen=True, eq=False)
class SeededHoldOut(HoldOut):
    """Draws the split of release 0.1.0 again, which the seed decided."""

    ungrouped = True
    seed: int = 0

    def _number(self, names: list[str]) -> Digests:
        return np.arange(len(names), dtype=np.uint64)

    def _choose(self, samples: Samples[Any], units: Digests, fraction: float, fewest: int, stream: str) -> Digests:
        chosen, owed = [], 0.0
        for stratum, members in _by_stratum(samples, units).items():
            owed += fraction * len(members)
            taken = min(max(round(owed), fewest), len(members) - 1)
            owed -= taken
            chosen.append(generator(self.seed, f"{stream}/{stratum}").permutation(members)[:taken])
        return np.concatenate(chosen)


def _by_stratum(samples: Samples[Any], units: Digests) -> dict[str, Digests]:
    strata, stratum_of = samples.coded_by("stratum")
    return dict(zip(strata, (np.unique(units[rows]) for rows in members_of(stratum_of)), strict=True))
