"""Training state on disk."""

import io
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from treadle import files
from treadle.errors import UserError, require_known_format
from treadle.messages import log

# Version 1 repeats frozen weights, and is read as it is.
FORMAT_VERSION = 2
KEPT = 2
NONE_YET = "none-yet"

State = dict[str, Any]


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
        """The newest state that is whole, or None for a new run."""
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
