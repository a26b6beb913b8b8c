"""Training a detector on the labels so far, round after round, in a process that gives way to the page."""

import json
import logging
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from treadle import files
from treadle.engine.signals import exit_with
from treadle.errors import UserError
from treadle.jobs import registry
from treadle.labelling.guide import Point, Progress
from treadle.messages import log
from treadle.report import figures
from treadle.run_folder import BEST, read_metrics
from treadle.training.train import train

FOLDER = ".treadle-learning"
FEWEST_PICTURES, GROWTH = 5, 1.4
STEPS_PER_PICTURE, FEWEST_STEPS, MOST_STEPS = 8, 100, 400
NO_VALIDATION = {"val_fraction": 0}


class Rounds:
    """Each round goes on from the model before. Nothing here is the user's work: it can all be made again."""

    def __init__(self, task: str, out: Path, options: dict[str, Any]) -> None:
        self._task, self._out, self._folder, self._options = task, out, out / FOLDER, options
        self._process: subprocess.Popen[str] | None = None
        self.model = self._folder / BEST
        self._learnt_from, self.progress = 0, Progress("mAP")
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads((self._folder / "progress.json").read_bytes())
            curve = [Point(*point) for point in stored["curve"]]
            self._learnt_from, self.progress = stored["learnt_from"], Progress("mAP", curve, stored["per_class"])

    def is_due(self, pictures: int) -> bool:
        return pictures >= max(FEWEST_PICTURES, GROWTH * self._learnt_from)

    def take_snapshot(self) -> None:
        """Copy the dataset as it is now. Its files are only ever replaced, so links to them do."""
        with files.writing(self._folder):
            shutil.rmtree(self._folder / "data", ignore_errors=True)
            for name in ("annotations", "images"):
                shutil.copytree(self._out / name, self._folder / "data" / name, copy_function=_link)

    def learn(self, pictures: int, has_validation: bool) -> None:
        self._learnt_from, run = pictures, self._folder / "run"
        steps = min(MOST_STEPS, max(FEWEST_STEPS, STEPS_PER_PICTURE * pictures))
        options = self._options | {"steps": steps, "eval_every": steps, "out": run, "overwrite": True}
        options |= ({"weights": self.model} if self.model.exists() else {}) | ({} if has_validation else NO_VALIDATION)
        order = json.dumps([self._task, self._folder / "data", options, os.getpid()], default=str)
        command = [sys.executable, "-m", __name__, order]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as self._process:
            complaint = self._process.communicate()[1].strip().rpartition("\n")[2]
        if self._process.returncode:
            raise UserError(f"Learning failed: {complaint or 'it was stopped'}")
        with files.writing(self._folder):
            self._note_score(pictures, run)
            (run / BEST).replace(self.model)
            shutil.rmtree(run)

    def stop(self) -> None:
        if self._process:
            self._process.kill()

    def _note_score(self, pictures: int, run: Path) -> None:
        if metrics := read_metrics(run):
            name = next(iter(metrics))
            low, high = metrics.get(f"{name}_low", 0), metrics.get(f"{name}_high", 1)
            point = Point(pictures, metrics[name], low, high, int(metrics["samples"]))
            table = next(figure for figure in figures.load(run) if isinstance(figure, figures.Table))
            per_class = {label: next(iter(row.values())) for label, row in table.rows.items()}
            self.progress = Progress("mAP", [*self.progress.curve, point], per_class)
        stored = {"learnt_from": pictures, "curve": self.progress.curve, "per_class": self.progress.per_class}
        files.write(self._folder / "progress.json", json.dumps(stored))


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no links.
        shutil.copy(source, target)


def _train(task: str, data: str, options: dict[str, Any], parent: int) -> None:
    exit_with(parent)
    if hasattr(os, "nice"):
        os.nice(10)
    log.setLevel(logging.ERROR)
    job = registry.job_named(task)
    try:
        train(job, Path(data), job.options.train.parse(options))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _train(*json.loads(sys.argv[1]))
