"""Cutting a group that is too large to hold out whole, such as one camera's frames, into stretches."""

import numpy as np

from treadle.data.arrays import Digests, Flags, Rows
from treadle.data.related.links import NO_LINKS, members_of

# A group with more of a class than this leaves too little of it for the other side.
DOMINANT_SHARE = 2 / 3
# Dominant groups of a few small classes just stay in training.
LEAST_SHARE_TO_CUT = 0.2
MOST_STRETCHES = 20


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
