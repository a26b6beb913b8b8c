"""Finding each vector's nearest others, in time that grows in proportion to their number."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from treadle.data.arrays import Rows
from treadle.engine.randomness import generator

# Up to this many vectors the search is exact. More are divided into cells, in several ways, and searched within those.
LARGEST_CELL, DIVISIONS, PIVOTS = 8192, 4, 12
QUERIES_AT_ONCE = 512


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
