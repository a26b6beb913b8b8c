"""Links between samples, and the groups that they make."""

import numpy as np

from treadle.data.arrays import Rows

NO_LINKS = np.empty((0, 2), np.int64)


def components(samples: int, *links: Rows) -> Rows:
    """Number the samples so that those which links connect share a number. A link is a row of two samples."""
    from scipy.sparse import coo_array  # Slow to import, and predicting has no use for it.
    from scipy.sparse.csgraph import connected_components

    ends = np.concatenate([NO_LINKS, *links]).T
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(samples, samples))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def link_equal(keys: np.ndarray) -> Rows:
    """Link each sample to the first that has its key. A key of 0 links nothing."""
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    links = np.stack([firsts[kinds], np.arange(len(keys))], axis=1)
    return links[(links[:, 0] != links[:, 1]) & (keys != 0)]


def members_of(numbers: np.ndarray) -> list[Rows]:
    """List the rows that have each distinct number."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else []


def ranks_within(groups: np.ndarray, scores: np.ndarray) -> Rows:
    """Rank each entry among those of its group, from 0 for the highest score."""
    order = np.lexsort((-scores, groups))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
