"""Joining what the pixels show and what the data states into groups of samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Generic

import numpy as np

from treadle.data.arrays import Digests, Flags, Rows
from treadle.data.context import DataContext
from treadle.data.formats.folders import natural_key
from treadle.data.listing import Samples
from treadle.data.related import links
from treadle.data.related.comparison import ThumbnailComparison
from treadle.data.related.links import NO_LINKS, components, link_equal
from treadle.data.related.stated import Statement, Statements
from treadle.data.related.thumbnails import ThumbnailFile
from treadle.data.samples import Target
from treadle.data.sources.cache import fingerprint
from treadle.messages import count, log

# Smaller pictures have no fine detail that would tell a copy from a look-alike.
SMALLEST_SIDE = 16
MOST_COMPARED = 200_000
NO_KEY = np.iinfo(np.uint64).max


@dataclass(frozen=True)
class Grouping(Generic[Target]):
    """`samples` have their `groups`, which come from these `sources`. So many were cut into `stretches`."""

    samples: Samples[Target]
    sources: list[str]
    in_stretches: int

    def __str__(self) -> str:
        groups = count(len(np.unique(self.samples.groups)), "group")
        found = f"Found {groups} among {count(len(self.samples), 'sample')}"
        if not self.sources:
            return f"{found}: none is a near copy of another." if len(self.samples) <= MOST_COMPARED else f"{found}."
        found += f", from {' and '.join(self.sources)}."
        if self.in_stretches:
            found += (
                f" {self.in_stretches:,} are of one piece, as from one camera, so they are cut into whole stretches."
            )
        return found


class Relations:
    """Says which samples of the datasets at `sources` belong together. It needs no network, and no backbone."""

    def __init__(self, sources: Sequence[Path], clips: bool, group_by: str | None, context: DataContext) -> None:
        self.statements = Statements(sources, clips, group_by, context)
        self._thumbnails, self._clips, self._cache = ThumbnailFile(clips, context), clips, context.cache

    def group(self, samples: Samples[Target], to_divide: bool = True, holds_out: bool = True) -> Grouping[Target]:
        """Find the samples' groups. Those that are not `to_divide` only need several groups in all, for an interval.

        Comparing pixels decodes every picture. A huge dataset is spared that, unless the run `holds_out` by it.
        """
        strata = samples.coded_by("stratum")[1] if to_divide else np.zeros(len(samples), np.int32)
        names = list(samples.names())
        order = np.array(sorted(range(len(names)), key=lambda row: natural_key(names[row])), np.int64)
        statements = [statement for statement in self.statements.about(samples) if len(link_equal(statement.keys))]
        holding = [statement.keys for statement in statements if _holds(statement, strata)]
        firm = np.concatenate([link_equal(keys) for keys in (samples.digests, *holding)])
        rests_on_pixels = holds_out and not any(samples.coded_by("group")[0])
        is_spared = len(samples) > MOST_COMPARED and not rests_on_pixels
        if is_spared:
            log.info(f"Not looking for near copies among more than {MOST_COMPARED:,} samples, only for equal files.")
        alike = NO_LINKS if is_spared or not _are_comparable(samples) else self._link_by_pixels(samples, order)
        groups = components(len(samples), firm, alike, *(link_equal(statement.keys) for statement in statements))
        if (is_cut := links.too_large(groups, strata)).any():
            parts = links.parts_of(groups, strata)
            within = links.link_stretches(order[is_cut[order]], parts, samples.digests, alike)
            whole = link_equal(np.where(is_cut, 0, groups + 1))
            groups = components(len(samples), firm, whole, within)
            if links.too_large(groups, strata).any():  # Stated groups run through the stretches, and prevail.
                groups, is_cut = components(len(samples), firm, whole), np.zeros(len(samples), bool)
        are_alike = len(alike) or len(link_equal(samples.digests))
        sources = ["near copies or neighbouring frames"] * bool(are_alike) + [
            statement.source for statement in statements
        ]
        in_stretches = int(is_cut.sum())
        return Grouping(samples.with_facts(group=_keys(groups, samples.digests, holding)), sources, in_stretches)

    def related(self, samples: Samples[Any], others: Samples[Any]) -> Flags:
        """Mark the samples that have a near copy among the `others`, or that the data puts in a group with one."""
        marks = np.isin(samples.digests, others.digests)
        if not (samples and others):
            return marks
        strata = others.coded_by("stratum")[1]
        for ours, theirs in zip(self.statements.about(samples), self.statements.about(others), strict=True):
            if theirs.keys.any() and _holds(theirs, strata):
                marks |= np.isin(ours.keys, theirs.keys) & (ours.keys != 0)
        if _are_comparable(samples) and _are_comparable(others) and len(others) <= MOST_COMPARED:
            key = ["related", samples.digests.tobytes()]
            marks |= self._remembered(key, [others, samples], lambda found: found.copied_from_first(len(others)))
        return marks

    def comparison_of(self, samples: Samples[Any]) -> ThumbnailComparison:
        return ThumbnailComparison(self._thumbnails.of(samples), samples.digests, classes_of(samples))

    def _link_by_pixels(self, samples: Samples[Any], order: Rows) -> Rows:
        def link(comparison: ThumbnailComparison) -> Rows:
            neighbours = comparison.link_neighbours(order)
            copies = comparison.link_copies(link_equal(samples.digests), neighbours)
            return np.concatenate([neighbours, copies.pairs])

        return self._remembered(["links", order.tobytes()], [samples], link)

    def _remembered(
        self, key: list[Any], parts: list[Samples[Any]], find: Callable[[ThumbnailComparison], np.ndarray]
    ) -> np.ndarray:
        """Compare the thumbnails of the `parts` by the standard of the first, unless the cache has the result."""
        digests, classes = parts[0].digests, classes_of(parts[0])
        name = fingerprint(chain(key, [self._clips, digests.tobytes(), classes.tobytes()]))

        def compare() -> dict[str, np.ndarray]:
            return {"found": find(ThumbnailComparison(self._thumbnails.of(*parts), digests, classes))}

        return self._cache.remembered_arrays(name, compare)["found"]


def classes_of(samples: Samples[Any]) -> np.ndarray:
    """Number each sample's class or identity. In jobs that have neither, all get one number."""
    strata, groups = (samples.coded_by(name)[1].astype(np.int64) for name in ("stratum", "group"))
    return strata if strata.any() else groups


def _are_comparable(samples: Samples[Any]) -> bool:
    return bool((samples.sizes.min(axis=1) >= SMALLEST_SIDE).mean() > 0.5)


def _holds(statement: Statement, strata: np.ndarray) -> bool:
    """Return whether a statement's groups stay whole.

    One that leaves nothing to hold out, as one video does, gives way.
    """
    groups = components(len(strata), link_equal(statement.keys))
    return statement.firm or not links.too_large(groups, strata).any()


def _keys(groups: Rows, digests: Digests, stated: list[Digests]) -> Digests:
    """Name each group by its least stated key, or else its least digest. New members seldom change either."""
    by_statement, by_digest = np.full((2, groups.max() + 1), NO_KEY, np.uint64)
    for keys in stated:
        np.minimum.at(by_statement, groups[keys != 0], keys[keys != 0])
    np.minimum.at(by_digest, groups, digests)
    return np.where(by_statement == NO_KEY, by_digest, by_statement)[groups]
