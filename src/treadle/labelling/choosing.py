"""Choosing the pictures that would teach a model most, from their features."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.cluster import hierarchy, vq

from treadle.data.arrays import Floats, Rows

MOST_CLUSTERED, MOST_ANCHORS, DIMENSIONS = 1500, 60, 48
DOUBTFUL_PER_PICK = 4


def varied(vectors: Floats, candidates: Rows, done: Rows, number: int, rng: np.random.Generator) -> Rows:
    """Choose a typical picture from each of the largest clusters that have no label yet."""
    if len(candidates) <= number:
        return candidates
    candidates, done = rng.permutation(candidates)[:MOST_CLUSTERED], rng.permutation(done)[:MOST_ANCHORS]
    rows = np.concatenate([candidates, done])
    points = _project(vectors[rows], rng)
    with warnings.catch_warnings(action="ignore"):  # Equal pictures leave clusters empty.
        centres, clusters = vq.kmeans2(points, number + len(done), minit="++", seed=rng)
    free, labelled = np.split(clusters, [len(candidates)])
    sizes, labels = (np.bincount(part, minlength=len(centres)) for part in (free, labelled))
    distances = np.linalg.norm(points[: len(free)] - centres[free], axis=1)
    wanted = [cluster for cluster in np.lexsort((-sizes, labels)) if sizes[cluster]][:number]
    return candidates[[np.where(free == cluster, distances, np.inf).argmin() for cluster in wanted]]


def doubtful(vectors: Floats, candidates: Rows, doubts: Floats, number: int, rng: np.random.Generator) -> Rows:
    """Choose varied pictures among those with the most doubt. The very top ones tend to be alike."""
    most = candidates[np.argsort(-doubts, kind="stable")[: DOUBTFUL_PER_PICK * number]]
    return varied(vectors, most, candidates[:0], number, rng)


def without_copies(
    choose: Callable[[Rows, int], Rows], candidates: Rows, number: int, copies_of: Callable[[int], Rows]
) -> Rows:
    """Choose until there are enough, of which none is a near copy of another."""
    chosen: list[int] = []
    while len(candidates) and len(chosen) < number:
        for row in choose(candidates, number - len(chosen)).tolist():
            if row in candidates:
                chosen.append(row)
                candidates = candidates[~np.isin(candidates, [row, *copies_of(row)])]
    return np.array(chosen, np.int64)


def by_likeness(vectors: Floats, rows: Rows) -> Rows:
    """Order pictures so that neighbours look alike."""
    if len(rows) < 3:
        return rows
    return rows[hierarchy.leaves_list(hierarchy.linkage(vectors[rows], "ward", optimal_ordering=True))]


def _project(points: Floats, rng: np.random.Generator) -> Floats:
    """Keep about the main directions, on which clustering is much faster."""
    sketch = points.T @ (points @ rng.standard_normal((points.shape[1], DIMENSIONS), np.float32))
    return points @ np.linalg.qr(sketch).Q
