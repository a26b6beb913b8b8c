"""The processes that train together. With one process, every call is free.

Each function that communicates must be called by all processes, in the same order.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from treadle.errors import UserError

T = TypeVar("T")

_alone = False


def world_size() -> int:
    return dist.get_world_size() if not _alone and dist.is_available() and dist.is_initialized() else 1


@contextmanager
def alone() -> Iterator[None]:
    """Act as the only process, for work that may fail here and must not leave the others waiting."""
    global _alone
    before, _alone = _alone, True
    try:
        yield
    finally:
        _alone = before


def can_be_captured() -> bool:
    """Say whether the processes' collectives fit in a graph.

    A CUDA graph can hold NCCL's collectives, but not gloo's, which pass through the host.
    """
    return world_size() == 1 or "nccl" in dist.get_backend()


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def is_main() -> bool:
    """Return whether this is the one process that writes and prints."""
    return rank() == 0


def shard(items: int) -> slice:
    """Return this process's part of a row of `items`. Parts differ in length by one at most."""
    index, size = rank(), world_size()
    return slice(items * index // size, items * (index + 1) // size)


def all_reduce(values: dict[str, Tensor]) -> dict[str, Tensor]:
    """Sum scalars over the processes, on their device."""
    if world_size() == 1 or not values:
        return values
    totals = torch.stack(list(values.values()))
    dist.all_reduce(totals)
    return dict(zip(values, totals, strict=True))


def all_reduce_gradients(parameters: Iterable[Tensor]) -> None:
    """Sum the gradients that exist, which must be the same ones on every process."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if world_size() > 1 and gradients:
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(flat)
        totals = flat.split([gradient.numel() for gradient in gradients])
        torch._foreach_copy_(gradients, [total.view_as(g) for total, g in zip(totals, gradients, strict=True)])


def all_reduce_max(*values: int) -> list[int]:
    """Return the maximum of each value over the processes. It stays on the host, so no accelerator waits for it."""
    if world_size() == 1:
        return list(values)
    maxima = torch.tensor(values)
    dist.all_reduce(maxima, dist.ReduceOp.MAX)
    return maxima.tolist()


def all_gather(value: T) -> list[T]:
    """Gather every process's value, in order of rank."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def broadcast(tensors: Iterable[Tensor]) -> None:
    if world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, src=0)


def run_on_main(decide: Callable[[], T]) -> T:
    """Call `decide` on the main process and give all of them its result, or its `UserError`."""
    if world_size() == 1:
        return decide()
    outcome: list[Any] = [None]
    if is_main():
        try:
            outcome = [decide()]
        except UserError as error:
            outcome = [error]
    dist.broadcast_object_list(outcome, src=0)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]
