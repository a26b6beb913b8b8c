"""An audit's near copies: those that the pixels propose, and those that a backbone's features do."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from treadle.data.arrays import Digests, Rows
from treadle.data.related.comparison import ThumbnailComparison
from treadle.data.related.links import components, link_equal, members_of
from treadle.data.related.thumbnails import Thumbnails

CANDIDATES = 4


@dataclass(frozen=True)
class NearCopies:
    """`pairs` has a row of two samples for pairs of copies, enough to connect them all. `likeness` runs up to 1."""

    pairs: Rows
    likeness: NDArray[np.float32]
    comparison: ThumbnailComparison

    def groups(self) -> list[Rows]:
        """The samples that pairs connect. The frames of a video make a chain, whose ends may differ much."""
        numbers = components(self.pairs.max(initial=0) + 1, self.pairs)
        return [rows for rows in members_of(numbers) if len(rows) > 1]

    def spares(self, rows: Rows) -> Iterator[tuple[int, int, float]]:
        """Give each sample of a group that copies one which stays, that one, and their likeness. Earlier rows stay."""
        undecided = set(rows.tolist())
        for original in rows.tolist():
            if original in undecided:
                undecided.remove(original)
                for spare, likeness in self._copies_of(original, undecided):
                    yield spare, original, likeness

    def _copies_of(self, original: int, undecided: set[int]) -> Iterator[tuple[int, float]]:
        """Follow the links for as long as they lead to copies of the original, and take those from `undecided`."""
        found = {row: likeness for row, likeness in self._links[original].items() if row in undecided}
        while found:
            undecided -= found.keys()
            yield from found.items()
            further = sorted({row for near in found for row in self._links[near]} & undecided)
            pairs = np.array([(original, row) for row in further], np.int64).reshape(-1, 2)
            copies = self.comparison.copies_among(pairs)
            found = dict(zip(copies.pairs[:, 1].tolist(), copies.likeness.tolist(), strict=True))

    @cached_property
    def _links(self) -> dict[int, dict[int, float]]:
        links = defaultdict[int, dict[int, float]](dict)
        for (first, second), likeness in zip(self.pairs.tolist(), self.likeness.tolist(), strict=True):
            links[first][second] = links[second][first] = likeness
        return links


def find(thumbnails: Thumbnails, neighbours: Tensor, digests: Digests, classes: Rows) -> NearCopies:
    """`neighbours` are each sample's nearest by features."""
    comparison, identical = ThumbnailComparison(thumbnails, digests, classes), link_equal(digests)
    by_pixels = comparison.link_copies(identical)
    nearest = neighbours[:, :CANDIDATES].cpu().numpy()
    proposed = np.stack([np.arange(len(nearest)).repeat(nearest.shape[1]), nearest.ravel()], axis=1)
    groups = components(len(digests), identical, by_pixels.pairs)
    proposed = np.unique(np.sort(proposed[groups[proposed[:, 0]] != groups[proposed[:, 1]]]), axis=0)
    by_features = comparison.copies_among(proposed)
    pairs = np.concatenate([identical, by_pixels.pairs, by_features.pairs])
    likeness = np.concatenate([np.ones(len(identical), np.float32), by_pixels.likeness, by_features.likeness])
    return NearCopies(pairs, likeness, comparison)
