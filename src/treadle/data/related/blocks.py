"""Joining results that were computed block by block."""

from collections.abc import Iterable

from torch import Tensor


def joined(blocks: Iterable[tuple[Tensor, ...]], rows: int) -> list[Tensor]:
    """Like `torch.cat` of each part of the blocks, which have so many `rows` in all.

    Each block is dropped at once. Small results that are kept fragment the heap, and so hold on to gigabytes.
    """
    wholes, start = list[Tensor](), 0
    for parts in blocks:
        wholes = wholes or [part.new_empty(rows, *part.shape[1:]) for part in parts]
        for whole, piece in zip(wholes, parts, strict=True):
            whole[start : start + len(piece)] = piece
        start += len(parts[0])
    return wholes
