"""What a run writes to its folder, beside checkpoints and history."""

import csv
import io
import json
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from treadle import files
from treadle.data.samples import Skips
from treadle.data.splits import Splits
from treadle.engine import team
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.errors import UserError
from treadle.extensions.validation import validation_metrics
from treadle.training import model_file
from treadle.training.model_file import BEST, LAST, Card

RECIPE = "recipe.yaml"
METRICS = "metrics.json"
SPLIT = "split.csv"
SKIPPED = "skipped.csv"
SECONDS_FOR_A_FILE_TO_APPEAR = 10


@contextmanager
def claimed(run: Path, shared: bool) -> Iterator[None]:
    """Hold the folder for this team.

    Only the first process uses it, but a scheduler may put that one on another machine next time, where an
    unshared folder would start the run again from nothing.
    """
    with ExitStack() as stack:
        team.first_decides(lambda: stack.enter_context(files.exclusive(run)))
        if shared and team.size() > 1:
            _require_shared(run)
        yield


def _require_shared(run: Path) -> None:
    name = team.first_decides(lambda: f".shared-{uuid.uuid4().hex}")
    team.first_decides(lambda: files.write(run / name, ""))
    deadline = time.monotonic() + SECONDS_FOR_A_FILE_TO_APPEAR  # Network file systems lag.
    while not (seen := (run / name).exists()) and time.monotonic() < deadline:
        time.sleep(0.1)
    blind = [rank for rank, sees in enumerate(team.gather(seen)) if not sees]
    team.first_decides((run / name).unlink)
    if blind:
        raise UserError(
            f"Process {blind[0]} does not see the first process's --out {run}. "
            "All machines must share the run folder: put it on a network file system."
        )


def write_lists(run: Path, splits: Splits[Any], skips: Skips) -> None:
    """List the held-out split and the skipped files, where there are any."""
    sides = (("train", splits.train), ("val", splits.val)) if splits.held_out else ()
    rows = [(s.name, side) for side, samples in sides for s in samples if s.path not in skips.reasons]
    _write_table(run / SPLIT, ("path", "split"), rows)
    _write_table(run / SKIPPED, ("path", "reason"), [(str(path), why) for path, why in skips.rows()])


def _write_table(path: Path, header: Sequence[str], rows: Sequence[Iterable[str]]) -> None:
    if not rows:
        with files.writing(path):
            path.unlink(missing_ok=True)
        return
    text = io.StringIO()
    # Spreadsheets run a cell that starts like a formula; ./ keeps it text, and the same path.
    safe = ((f"./{name}" if name[0] in "=+-@\t\r" else name, value) for name, value in rows)
    csv.writer(text).writerows([header, *safe])
    files.write(path, text.getvalue())


def read_metrics(run: Path) -> dict[str, float]:
    return json.loads((run / METRICS).read_bytes()) if (run / METRICS).exists() else {}


class SaveModels(Extension):
    """Writes `last.safetensors` with each checkpoint. Without evaluation, that is the best model too."""

    def __init__(self, run: Path, model: nn.Module, card: Card, evaluates: bool) -> None:
        self._run, self._model, self._card, self._evaluates = run, model, card, evaluates
        self._latest: dict[str, float] = {}

    def after_epoch(self, loop: Loop) -> None:
        self._latest = validation_metrics(loop) or self._latest

    def before_save(self, loop: Loop) -> None:
        if team.is_first():
            model_file.save(self._run / LAST, self._model.state_dict(), replace(self._card, metrics=self._latest))
            if not self._evaluates:
                self.save_best(self._model.state_dict(), {})

    def save_best(self, weights: Mapping[str, Tensor], metrics: dict[str, float]) -> None:
        if team.is_first():
            model_file.save(self._run / BEST, weights, replace(self._card, metrics=metrics))
            files.write(self._run / METRICS, files.to_json(metrics, indent=2) + "\n")

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self._latest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._latest = state["latest"]
