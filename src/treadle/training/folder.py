"""What a run writes to its folder, beside checkpoints and history."""

import codecs
import csv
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
from treadle.engine import distributed
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.errors import UserError
from treadle.extensions.validation import KeepBest, Validate, validation_metrics
from treadle.inference import model_file
from treadle.inference.model_file import ModelMetadata
from treadle.jobkit.scoring import Scoring
from treadle.report import figures
from treadle.run_folder import BEST, LAST, METRICS, SKIPPED, SPLIT

SECONDS_FOR_A_FILE_TO_APPEAR = 10


@contextmanager
def claimed(run: Path, shared: bool) -> Iterator[None]:
    """Hold the folder for this run.

    Only the first process uses it, but a scheduler may put that one on another machine next time, where an
    unshared folder would start the run again from nothing.
    """
    with ExitStack() as stack:
        distributed.run_on_main(lambda: stack.enter_context(files.exclusive(run)))
        if shared and distributed.world_size() > 1:
            _require_shared(run)
        yield


def _require_shared(run: Path) -> None:
    name = distributed.run_on_main(lambda: f".shared-{uuid.uuid4().hex}")
    distributed.run_on_main(lambda: files.write(run / name, ""))
    deadline = time.monotonic() + SECONDS_FOR_A_FILE_TO_APPEAR  # Network file systems lag.
    while not (seen := (run / name).exists()) and time.monotonic() < deadline:
        time.sleep(0.1)
    blind = [rank for rank, sees in enumerate(distributed.all_gather(seen)) if not sees]
    distributed.run_on_main((run / name).unlink)
    if blind:
        raise UserError(
            f"Process {blind[0]} does not see the first process's --out {run}. "
            "All machines must share the run folder: put it on a network file system."
        )


def write_lists(run: Path, splits: Splits[Any], skips: Skips) -> None:
    """List the held-out split and the skipped files, where there are any."""
    sides = (("train", splits.train), ("val", splits.val))
    rows = ((name, side) for side, samples in sides for name in samples.without_skipped(skips).names())
    _write_table(run / SPLIT, ("path", "split"), rows if splits.held_out else None)
    _write_table(run / SKIPPED, ("path", "reason"), [(str(path), why) for path, why in skips.rows()] or None)


def _write_table(path: Path, header: Sequence[str], rows: Iterable[tuple[str, str]] | None) -> None:
    if rows is None:
        with files.writing(path):
            path.unlink(missing_ok=True)
        return
    with files.replacing(path) as file:
        table = csv.writer(codecs.getwriter("utf-8")(file, "surrogateescape"))
        table.writerow(header)
        # Spreadsheets run a cell that starts like a formula; ./ keeps it text, and the same path.
        table.writerows((f"./{name}" if name[0] in "=+-@\t\r" else name, value) for name, value in rows)


class SaveModels(Extension):
    """Writes `last.safetensors` with each checkpoint. Without evaluation, that is the best model too."""

    state_key = "SaveModels"

    def __init__(self, run: Path, model: nn.Module, metadata: ModelMetadata, evaluates: bool) -> None:
        self._run, self._model, self._metadata, self._evaluates = run, model, metadata, evaluates
        self._latest: dict[str, float] = {}

    def after_epoch(self, loop: Loop) -> None:
        self._latest = validation_metrics(loop) or self._latest

    def before_save(self, loop: Loop) -> None:
        if distributed.is_main():
            model_file.save(self._run / LAST, self._model.state_dict(), replace(self._metadata, metrics=self._latest))
            if not self._evaluates:
                self.save_best(self._model.state_dict(), {})

    def save_best(self, weights: Mapping[str, Tensor], metrics: dict[str, float]) -> None:
        if distributed.is_main():
            model_file.save(self._run / BEST, weights, replace(self._metadata, metrics=metrics))
            files.write(self._run / METRICS, files.to_json(metrics, indent=2) + "\n")

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self._latest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._latest = state["latest"]


class SaveFigures(Extension):
    """Writes the best model's figures with the next checkpoint, so that a quick run of new bests draws once."""

    state_key = "SaveFigures"

    def __init__(self, run: Path, scoring: Scoring[Any], validate: Validate, best: KeepBest) -> None:
        self._run, self._scoring, self._validate, self._best = run, scoring, validate, best
        self._undrawn: list[Any] = []

    def after_epoch(self, loop: Loop) -> None:
        if self._best.step == loop.step:
            self._undrawn = self._validate.results

    def before_save(self, loop: Loop) -> None:
        if self._undrawn and distributed.is_main():
            figures.save(self._run, "validation", self._scoring.figures(self._undrawn))
        self._undrawn = []
