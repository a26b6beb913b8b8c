"""Writing files while training goes on."""

import copy
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from torch import Tensor

T = TypeVar("T")


class BackgroundWriter:
    """Runs writes one after another, in the background. After a failure the rest are dropped, as they may rely on it.

    Each has a thread that ends with it. A thread keeps the OpenMP workers that its tensor operations start, and while
    there are more workers than cores, those of the training step go to sleep between operations.
    """

    def __init__(self) -> None:
        self._latest: dict[str, Future[None]] = {}
        self._failure: Exception | None = None

    @property
    def failed(self) -> bool:
        return self._failure is not None

    def submit(self, name: str, write: Callable[[], object]) -> None:
        """Queue a write. It first waits for the previous one of that name, so that snapshots cannot pile up."""
        if name in self._latest:
            self._latest[name].result()
        thread = ThreadPoolExecutor(1, "treadle-writer")
        self._latest[name] = thread.submit(self._attempt, write, after=list(self._latest.values()))
        thread.shutdown(wait=False)

    def flush(self) -> None:
        """Wait until all is on disk, and raise what went wrong."""
        wait(self._latest.values())
        if self._failure:
            raise self._failure

    def close(self) -> None:
        wait(self._latest.values())
        self._latest, self._failure = {}, None

    def _attempt(self, write: Callable[[], object], after: list[Future[None]]) -> None:
        wait(after)
        try:
            if not self._failure:
                write()
        except Exception as error:
            self._failure = error


def snapshot(state: T) -> T:
    """A copy on the host, which later steps leave as it is."""
    return copy.deepcopy(state, {id(tensor): tensor.detach().to("cpu", copy=True) for tensor in _tensors(state)})


def _tensors(state: object) -> Iterator[Tensor]:
    if isinstance(state, Tensor):
        yield state
    elif isinstance(state, Mapping | list | tuple):
        for item in state.values() if isinstance(state, Mapping) else state:
            yield from _tensors(item)
