"""Samples that are too like another, or unlike all others, by their pixels and their features."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from treadle.data.arrays import Digests, Rows
from treadle.data.related.comparison import ThumbnailComparison
from treadle.data.related.links import components, join_blocks, link_equal, members_of
from treadle.data.related.thumbnails import Thumbnails
from treadle.jobkit.doubts import deviations
from treadle.waiting import with_progress

SIMILARITIES_AT_ONCE = 2**24
# Pairs times dimensions. Past this, vectors are cut down to their main directions: to 128 for 100,000 samples.
MOST_WORK, FEWEST_DIMENSIONS = 1.28e12, 64
RUN = 32

BLANK, FLAT, UNLIKE = "blank", "mostly one colour", "unlike the others"
FEWEST_SAMPLES = 20
DEVIATIONS_OF_AN_OUTLIER, LEAST_EXTRA_DISTANCE = 6.0, 1.5
BLANK_LEVELS = 4
# Screenshots and drawings among photos have this much more of one grey level than nearly all the others have.
NEARLY_ALL, EXTRA_FLAT_SHARE = 0.95, 0.25

CANDIDATES = 4


def nearest(vectors: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Find the cosine similarities and the rows of each row's `most` nearest, the nearest first."""
    samples, most = len(vectors), min(most, len(vectors) - 1)
    vectors = _shorten(F.normalize(vectors), max(FEWEST_DIMENSIONS, int(MOST_WORK / samples**2)))
    padded = F.pad(vectors, (0, 0, 0, -samples % RUN))
    blocks = torch.arange(samples, device=vectors.device).split(max(1, SIMILARITIES_AT_ONCE // samples))
    buffer = vectors.new_empty(len(blocks[0]), len(padded))

    def of_block(rows: Tensor) -> tuple[Tensor, Tensor]:
        similarities = torch.mm(vectors[rows], padded.T, out=buffer[: len(rows)])
        similarities[:, samples:] = -torch.inf
        similarities.scatter_(1, rows[:, None], -torch.inf)
        return _largest(similarities, most)

    values, places = join_blocks(map(of_block, with_progress(blocks, "Finding neighbours")), samples)
    return values, places


def _largest(values: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Compute `topk`, several times as fast: the largest values lie in the runs that have the largest maxima."""
    runs = values.unflatten(1, (RUN, -1))
    best = runs.amax(1).topk(min(most, runs.shape[2]), sorted=False).indices
    places = (torch.arange(RUN, device=values.device)[:, None] * runs.shape[2] + best[:, None]).flatten(1)
    largest, among = values.gather(1, places).topk(most)
    return largest, places.gather(1, among)


def _shorten(vectors: Tensor, dimensions: int) -> Tensor:
    if dimensions >= vectors.shape[1]:
        return vectors
    directions = torch.linalg.eigh((vectors.T @ vectors).cpu()).eigenvectors[:, -dimensions:]
    return F.normalize(vectors @ directions.to(vectors))


def find_outliers(thumbnails: Thumbnails, similarities: Tensor) -> Iterator[tuple[int, str, float]]:
    """Find the odd samples.

    The row, the problem and a score from 0 to 1 of each. `similarities` are those to each sample's neighbours.
    """
    levels = thumbnails[np.arange(len(thumbnails))].flatten(1).numpy()
    found = dict.fromkeys(np.flatnonzero(np.ptp(levels, axis=1) <= BLANK_LEVELS).tolist(), (BLANK, 1.0))
    if len(levels) >= FEWEST_SAMPLES:
        # The farthest neighbour, so that a few odd ones cannot vouch for each other.
        distances = 1 - similarities[:, -1].double().numpy()
        far = deviations(distances) / DEVIATIONS_OF_AN_OUTLIER
        for row in np.flatnonzero((far >= 1) & (distances >= LEAST_EXTRA_DISTANCE * np.median(distances))).tolist():
            found.setdefault(row, (UNLIKE, far[row] / (1 + far[row])))
        flat = np.array([np.bincount(picture_levels).max() for picture_levels in levels]) / levels.shape[1]
        for row in np.flatnonzero(flat >= np.quantile(flat, NEARLY_ALL) + EXTRA_FLAT_SHARE).tolist():
            found.setdefault(row, (FLAT, flat[row]))
    return ((row, problem, float(score)) for row, (problem, score) in found.items())


@dataclass(frozen=True)
class NearCopies:
    """`pairs` has a row of two samples for pairs of copies, enough to connect them all. `likeness` runs up to 1."""

    pairs: Rows
    likeness: NDArray[np.float32]
    comparison: ThumbnailComparison

    def groups(self) -> list[Rows]:
        """Group the samples that pairs connect. The frames of a video make a chain, whose ends may differ much."""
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


def find_copies(thumbnails: Thumbnails, neighbours: Tensor, digests: Digests, classes: Rows) -> NearCopies:
    """Find the near copies. `neighbours` are each sample's nearest by features."""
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
