"""Each sample's nearest others, found block by block so that memory grows only with their number."""

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.data.related.blocks import joined
from treadle.waiting import with_progress

SIMILARITIES_AT_ONCE = 2**24
# Pairs times dimensions. Past this, vectors are cut down to their main directions: to 128 for 100,000 samples.
MOST_WORK, FEWEST_DIMENSIONS = 1.28e12, 64
RUN = 32


def nearest(vectors: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The cosine similarities and the rows of each row's `most` nearest, the nearest first."""
    samples, most = len(vectors), min(most, len(vectors) - 1)
    vectors = _shortened(F.normalize(vectors), max(FEWEST_DIMENSIONS, int(MOST_WORK / samples**2)))
    padded = F.pad(vectors, (0, 0, 0, -samples % RUN))
    blocks = torch.arange(samples, device=vectors.device).split(max(1, SIMILARITIES_AT_ONCE // samples))
    buffer = vectors.new_empty(len(blocks[0]), len(padded))

    def of_block(rows: Tensor) -> tuple[Tensor, Tensor]:
        similarities = torch.mm(vectors[rows], padded.T, out=buffer[: len(rows)])
        similarities[:, samples:] = -torch.inf
        similarities.scatter_(1, rows[:, None], -torch.inf)
        return _largest(similarities, most)

    values, places = joined(map(of_block, with_progress(blocks, "Finding neighbours")), samples)
    return values, places


def _largest(values: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """`topk`, several times as fast: the largest values lie in the runs that have the largest maxima."""
    runs = values.unflatten(1, (RUN, -1))
    best = runs.amax(1).topk(min(most, runs.shape[2]), sorted=False).indices
    places = (torch.arange(RUN, device=values.device)[:, None] * runs.shape[2] + best[:, None]).flatten(1)
    largest, among = values.gather(1, places).topk(most)
    return largest, places.gather(1, among)


def _shortened(vectors: Tensor, dimensions: int) -> Tensor:
    if dimensions >= vectors.shape[1]:
        return vectors
    directions = torch.linalg.eigh((vectors.T @ vectors).cpu()).eigenvectors[:, -dimensions:]
    return F.normalize(vectors @ directions.to(vectors))
