"""Finding near copies and neighbouring frames: coarse pixels propose pairs, which are then laid over each other."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from treadle.data.arrays import Digests, Flags, Rows
from treadle.data.related import alignment
from treadle.data.related.alignment import Agreement, Overlays
from treadle.data.related.links import NO_LINKS, components, join_blocks, ranks_within
from treadle.data.related.thumbnails import Thumbnails
from treadle.engine.randomness import generator

# Up to this many vectors the search is exact. More are divided into cells, in several ways, and searched within those.
LARGEST_CELL, DIVISIONS, PIVOTS = 8192, 4, 12
QUERIES_AT_ONCE = 512

AT_ONCE = 64
# In each round a group sends this many members to look for copies, and has this many pairs compared in detail.
CANDIDATES, SCOUTS, TRIES, MOST_ROUNDS = 8, 4, 2, 16
LEAST_OUTLINE_CORRELATION = 0.75
PAIRS_BY_CHANCE = 128
# What all signatures share says little. Some of it stays, or the frames of one camera would be left with their noise.
SHARE_OF_THE_MEAN = 0.9
LIKENESS_OF_A_COPY = 0.78
# Pictures that are this alike by chance share a background or a shape. A copy must then be closer, and so everywhere.
CHANCE_AMONG_LOOK_ALIKES, LIKENESS_AMONG_LOOK_ALIKES, MOST_BLEMISH = 0.35, 0.9, 0.5
# A picture follows from the one before it if their likeness is this far along the way from chance to 1.
LIKENESS_OF_NEIGHBOURS = 0.45


def nearest_outside(vectors: Tensor, sets: Rows, queries: Rows, most: int) -> tuple[Tensor, Tensor]:
    """Find the nearest vectors to each of the `queries` among those of other `sets`.

    Returns their products with the query and their rows, the nearest first. A product of -inf marks a spare place.
    """
    places = np.full(len(vectors), -1)
    places[queries] = np.arange(len(queries))
    products = torch.full((len(queries), most), -torch.inf)
    rows = torch.zeros((len(queries), most), dtype=torch.int64)
    for division in range(DIVISIONS if len(vectors) > LARGEST_CELL else 1):
        for cell in _cells(vectors, np.arange(len(vectors)), generator(division, "cells")):
            members, members_sets = vectors[cell], torch.from_numpy(sets[cell])
            asking = torch.from_numpy(np.flatnonzero(places[cell] >= 0))
            for block in asking.split(QUERIES_AT_ONCE):
                found = members[block] @ members.T
                found.masked_fill_(members_sets[block, None] == members_sets, -torch.inf)
                best, where = found.topk(min(most, len(cell)))
                at = places[cell[block.numpy()]]
                products[at], rows[at] = _merge(products[at], rows[at], best, torch.from_numpy(cell)[where])
    return products, rows


def _cells(vectors: Tensor, rows: Rows, rng: np.random.Generator) -> Iterator[Rows]:
    """Divide rows by their nearest among a few of them, again and again, until each part is small."""
    if len(rows) <= LARGEST_CELL:
        yield rows
        return
    pivots = vectors[rng.choice(rows, PIVOTS, replace=False)]
    nearest = (vectors[rows] @ pivots.T).argmax(1).numpy()
    parts = [rows[nearest == pivot] for pivot in range(PIVOTS)]
    if max(map(len, parts)) > 0.9 * len(rows):  # Pivots cannot part equal vectors.
        parts = np.array_split(np.concatenate(parts), 2)
    for part in parts:
        yield from _cells(vectors, part, rng)


def _merge(products: Tensor, rows: Tensor, new_products: Tensor, new_rows: Tensor) -> tuple[Tensor, Tensor]:
    """Keep the best of two lists of neighbours, each neighbour once."""
    known = rows.where(products > -torch.inf, -1)
    repeated = (new_rows[:, :, None] == known[:, None]).any(2)
    both = torch.cat([products, new_products.masked_fill(repeated, -torch.inf)], 1)
    best, where = both.topk(products.shape[1])
    return best, torch.cat([rows, new_rows], 1).gather(1, where)


class Copies(NamedTuple):
    """`pairs` has a row of two samples for each pair of copies that was found, and `likeness` runs up to 1."""

    pairs: Rows
    likeness: NDArray[np.float32]


class ThumbnailComparison:
    """Compares the thumbnails of samples that have these `digests` and `classes`.

    What counts as a copy follows from how alike two pictures of a class are by chance. It may be judged on the first
    samples alone, by giving only their digests and classes.
    """

    def __init__(self, thumbnails: Thumbnails, digests: Digests, classes: np.ndarray) -> None:
        self._thumbnails = thumbnails
        by_chance = _random_pairs(digests, classes)
        self._chances = self._measure(by_chance).likeness.numpy() if len(by_chance) else np.zeros(1)
        # Not the median, since half of the pairs from two cameras are copies.
        self._chance = float(np.quantile(self._chances, 0.25))
        self._among_look_alikes = self._chance >= CHANCE_AMONG_LOOK_ALIKES

    def link_copies(self, *known: Rows) -> Copies:
        """Find enough pairs of copies to connect each set of them, beside the `known` links.

        Each group looks for a copy outside itself, and goes on for as long as it grows. So a burst of any length
        takes about one comparison for each of its pictures.
        """
        found = [Copies(NO_LINKS, np.empty(0, np.float32))]
        groups, growing = components(len(self._thumbnails), *known), np.arange(len(self._thumbnails))
        while len(growing) and len(found) <= MOST_ROUNDS:
            found.append(self._search(groups, growing, groups[growing]))
            groups = components(len(groups), *known, *(copies.pairs for copies in found))
            growing = np.flatnonzero(np.isin(groups, groups[found[-1].pairs[:, 0]]))
        return Copies(*map(np.concatenate, zip(*found, strict=True)))

    def copied_from_first(self, first: int) -> Flags:
        """Mark each sample after the `first` so many that has a copy among those."""
        later = np.arange(first, len(self._thumbnails))
        sides = (np.arange(len(self._thumbnails)) >= first).astype(np.int64)
        return np.isin(later, self._search(sides, later, later).pairs[:, 0])

    def link_neighbours(self, order: Rows) -> Rows:
        """Link the samples that follow from the one before them in this order, as the frames of a video do."""
        pairs = np.stack([order[:-1], order[1:]], axis=1)
        if not len(pairs) or (self._among_look_alikes and not self._order_tells(pairs)):
            return NO_LINKS
        pairs, overlays = self._promising(pairs)
        likeness = self._measure(pairs, overlays).likeness.numpy()
        least = self._chance + LIKENESS_OF_NEIGHBOURS * (1 - self._chance)
        return pairs[likeness >= least]

    def copies_among(self, pairs: Rows) -> Copies:
        """Keep those of the pairs that are copies."""
        return self._confirm(*self._promising(pairs))

    def _order_tells(self, neighbours: Rows) -> bool:
        """Return whether neighbours are more alike than chance, as frames are and distinct look-alikes are not."""
        some = neighbours[:: 1 + len(neighbours) // PAIRS_BY_CHANCE]
        return bool(np.median(self._measure(some).likeness) > np.quantile(self._chances, 0.75))

    def _search(self, sets: Rows, queries: Rows, teams: Rows) -> Copies:
        """Look for copies of the `queries` in other `sets`. Queries of one of the `teams` share their tries."""
        products, candidates = nearest_outside(self._signatures, sets, queries, CANDIDATES)
        nearest = products[:, 0].numpy()
        scouts = np.flatnonzero((ranks_within(teams, nearest) < SCOUTS) & (nearest > 0))
        overlays = self._overlay(queries[scouts], candidates[scouts].numpy())
        correlations = overlays.correlations.where(products[scouts].flatten() > -torch.inf, -1).numpy()
        pairs = np.stack([queries[scouts].repeat(CANDIDATES), candidates[scouts].flatten()], axis=1)
        teams = teams[scouts].repeat(CANDIDATES)
        ranks = ranks_within(teams, correlations)
        found = [Copies(NO_LINKS, np.empty(0, np.float32))]
        waiting = correlations >= LEAST_OUTLINE_CORRELATION
        for rank in range(TRIES):
            tried = np.flatnonzero(waiting & (ranks == rank))
            found.append(self._confirm(pairs[tried], Overlays(*(part[tried] for part in overlays))))
            waiting &= ~np.isin(teams, teams[np.isin(pairs[:, 0], found[-1].pairs[:, 0])])
        return Copies(*map(np.concatenate, zip(*found, strict=True)))

    def _confirm(self, pairs: Rows, overlays: Overlays) -> Copies:
        likeness, blemish = (part.numpy() for part in self._measure(pairs, overlays))
        if self._among_look_alikes:
            are_copies = (likeness >= LIKENESS_AMONG_LOOK_ALIKES) & (blemish <= MOST_BLEMISH)
        else:
            are_copies = likeness >= LIKENESS_OF_A_COPY
        return Copies(pairs[are_copies], likeness[are_copies])

    def _promising(self, pairs: Rows) -> tuple[Rows, Overlays]:
        """Keep the pairs whose outlines agree, with the way in which they do."""
        overlays = self._overlay(pairs[:, 0], pairs[:, 1:])
        kept = np.flatnonzero(overlays.correlations >= LEAST_OUTLINE_CORRELATION)
        return pairs[kept], Overlays(*(part[kept] for part in overlays))

    def _overlay(self, rows: Rows, others: Rows) -> Overlays:
        """Lay each row's `others` over it. The result has an entry for each of those."""

        def of_block(block: slice) -> Overlays:
            first = alignment.outlines(self._thumbnails.middles(rows[block]))
            second = alignment.outlines(self._thumbnails.middles(others[block]))
            return Overlays(*(part.flatten(0, 1) for part in alignment.best_overlays(first, second)))

        if not len(rows):
            return Overlays(torch.empty(0), torch.empty(0, dtype=torch.int64), torch.empty(0, 2, 3))
        return Overlays(*join_blocks(map(of_block, _blocks(len(rows))), others.size))

    def _measure(self, pairs: Rows, overlays: Overlays | None = None) -> Agreement:
        """Compare pairs in detail. Two clips are as alike as their least alike frames."""
        laid = overlays or self._overlay(pairs[:, 0], pairs[:, 1:])

        def of_block(block: slice) -> Agreement:
            first, second = (self._thumbnails[side].unbind(1) for side in pairs[block].T)
            maps = Overlays(*(part[block] for part in laid))
            frames = [alignment.agreement(*both, maps) for both in zip(first, second, strict=True)]
            likeness, blemish = map(torch.stack, zip(*frames, strict=True))
            return Agreement(likeness.amin(0), blemish.amax(0))

        if not len(pairs):
            return Agreement(torch.empty(0), torch.empty(0))
        return Agreement(*join_blocks(map(of_block, _blocks(len(pairs))), len(pairs)))

    @cached_property
    def _signatures(self) -> Tensor:
        """Those of blank pictures are zero, so they have no candidates."""
        rows = np.arange(len(self._thumbnails))
        blocks = ((alignment.signatures(self._thumbnails.middles(rows[block])),) for block in _blocks(len(rows)))
        (signatures,) = join_blocks(blocks, len(rows))
        is_blank = signatures.norm(dim=1, keepdim=True) < 0.5
        return F.normalize(signatures - SHARE_OF_THE_MEAN * signatures.mean(0)).masked_fill(is_blank, 0)


def _random_pairs(digests: Digests, classes: np.ndarray) -> Rows:
    """Pair distinct files within classes. Their digests choose, so more files leave most pairs as they are."""
    _, rows = np.unique(digests, return_index=True)
    rows = rows[np.argsort(classes[rows], kind="stable")]
    pairs = np.stack([rows[:-1], rows[1:]], axis=1)
    pairs = pairs[classes[pairs[:, 0]] == classes[pairs[:, 1]]]
    return pairs[np.argsort(digests[pairs[:, 0]])[:PAIRS_BY_CHANCE]]


def _blocks(rows: int) -> Iterator[slice]:
    return (slice(start, start + AT_ONCE) for start in range(0, rows, AT_ONCE))
