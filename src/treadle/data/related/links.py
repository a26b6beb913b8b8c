"""Links between samples, the groups that they make, and cutting one that is too large into stretches."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from treadle.data.arrays import Digests, Flags, Rows

NO_LINKS = np.empty((0, 2), np.int64)

# A group with more of a class than this leaves too little of it for the other side.
DOMINANT_SHARE = 2 / 3
# Dominant groups of a few small classes just stay in training.
LEAST_SHARE_TO_CUT = 0.2
MOST_STRETCHES = 20


def join_blocks(blocks: Iterable[tuple[Tensor, ...]], rows: int) -> list[Tensor]:
    """Join results that come in blocks. Like `torch.cat` of each part of the blocks, which have so many `rows` in all.

    Each block is dropped at once. Small results that are kept fragment the heap, and so hold on to gigabytes.
    """
    wholes, start = list[Tensor](), 0
    for parts in blocks:
        wholes = wholes or [part.new_empty(rows, *part.shape[1:]) for part in parts]
        for whole, piece in zip(wholes, parts, strict=True):
            whole[start : start + len(piece)] = piece
        start += len(parts[0])
    return wholes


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


def too_large(groups: np.ndarray, strata: np.ndarray) -> Flags:
    """Mark the members of groups that have most of a stratum, if those make up much of the data."""
    parts = parts_of(groups, strata)
    sizes = np.bincount(parts)[parts]
    dominant = (sizes > 1) & (sizes > DOMINANT_SHARE * np.bincount(strata)[strata])
    return np.isin(groups, groups[dominant]) if dominant.mean() > LEAST_SHARE_TO_CUT else np.zeros(len(groups), bool)


def parts_of(groups: np.ndarray, strata: np.ndarray) -> Rows:
    """Number the samples so that those of one group and stratum share a number."""
    return np.unique_inverse(groups * (int(strata.max()) + 1) + strata).inverse_indices


def link_stretches(rows: Rows, parts: Rows, digests: Digests, links: Rows) -> Rows:
    """Cut each of the `parts` of these rows, which are in order of name, and link the samples within each stretch."""
    found = [NO_LINKS]
    for members in members_of(parts[rows]):
        sequence = _in_time_order(rows[members], links, len(digests))
        goes_on = ~_starts(digests[sequence])[1:]
        found.append(np.stack([sequence[:-1], sequence[1:]], axis=1)[goes_on])
    return np.concatenate(found)


def _in_time_order(rows: Rows, links: Rows, samples: int) -> Rows:
    """Keep the order of names if linked samples are near in it. Otherwise follow the chain of links."""
    from scipy.sparse import coo_array  # Slow to import, and predicting has no use for it.
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    places = np.full(samples, -1)
    places[rows] = np.arange(len(rows))
    ends = places[links][(places[links] >= 0).all(axis=1)]
    if not len(ends) or np.median(np.abs(ends[:, 0] - ends[:, 1])) <= len(rows) / MOST_STRETCHES:
        return rows
    graph = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(rows), len(rows)))
    return rows[reverse_cuthill_mckee(graph.tocsr())]


def _starts(digests: Digests) -> Flags:
    """Mark the files whose digest is the least around them. So a new file moves only the cuts that are near it."""
    from scipy.ndimage import minimum_filter1d

    if len(digests) < MOST_STRETCHES:
        return np.ones(len(digests), bool)
    reach = 2 ** int(np.log2(len(digests) / MOST_STRETCHES))
    ranks = np.unique_inverse(digests).inverse_indices
    return ranks == minimum_filter1d(ranks, 2 * reach + 1, mode="nearest")
