"""Training state on disk, and writing files while training goes on."""

import copy
import io
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from treadle import files
from treadle.errors import UserError, require_known_format
from treadle.messages import log

T = TypeVar("T")

# Version 1 repeats frozen weights, and is read as it is.
FORMAT_VERSION = 2
KEPT = 2
NONE_YET = "none-yet"

State = dict[str, Any]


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
    """Make a copy on the host, which later steps leave as it is."""
    return copy.deepcopy(state, {id(tensor): tensor.detach().to("cpu", copy=True) for tensor in _tensors(state)})


def _tensors(state: object) -> Iterator[Tensor]:
    if isinstance(state, Tensor):
        yield state
    elif isinstance(state, Mapping | list | tuple):
        for item in state.values() if isinstance(state, Mapping) else state:
            yield from _tensors(item)


class Checkpoints:
    """The `checkpoints/step-N.pt` files of one run folder."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def newest_first(self) -> list[Path]:
        matches = (re.fullmatch(r"step-(\d+)\.pt", path.name) for path in self.folder.glob("step-*.pt"))
        return [self.folder / m[0] for m in sorted(filter(None, matches), key=lambda m: -int(m[1]))]

    def expect_none(self) -> None:
        """Note that a run has begun, so that a lack of checkpoints is not taken for their loss."""
        files.write(self.folder / NONE_YET, "")

    def none_expected(self) -> bool:
        return (self.folder / NONE_YET).exists()

    def save(self, step: int, state: State) -> None:
        # In memory first: torch hides a full disk behind an error about its archive.
        archive = io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, **state}, archive)
        archive.seek(0)
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(archive):
            raise UserError(
                f"A state_dict holds {', '.join(unsafe)}, which could not be loaded safely. "
                "Return only tensors, numbers, strings, and lists and dicts of them."
            )
        files.write(self.folder / f"step-{step}.pt", archive.getbuffer())
        with files.writing(self.folder):
            for stale in [*self.newest_first()[KEPT:], *self.folder.glob(".*.partial"), self.folder / NONE_YET]:
                stale.unlink(missing_ok=True)

    def load(self) -> State | None:
        """Load the newest state that is whole, or None for a new run."""
        damaged: list[Path] = []
        for path in self.newest_first():
            try:
                state = _read(path)
            except (zipfile.BadZipFile, pickle.UnpicklingError, OSError, RuntimeError, ValueError, KeyError):
                damaged.append(path)
                continue
            for bad in damaged:
                log.warning(f"{bad} is damaged; using the checkpoint before it, {path.name}.")
                with files.writing(bad):  # Set aside, or it would count as one of the newest.
                    bad.replace(bad.with_suffix(".damaged"))
            return state
        if damaged:
            raise UserError(
                f"Every checkpoint in {self.folder} is damaged. Restore one, or choose another --out to start again."
            )
        return None


def _read(path: Path) -> State:
    with zipfile.ZipFile(path) as archive:
        if archive.testzip():  # torch does not verify the checksums that it writes.
            raise zipfile.BadZipFile(path)
    state = torch.load(path, map_location="cpu", weights_only=True)
    require_known_format(state["format_version"], FORMAT_VERSION, path)
    return state
