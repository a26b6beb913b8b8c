"""Showing how training goes."""

import math
import sys
import time
from contextlib import suppress
from datetime import timedelta
from typing import TextIO, cast

import rich.progress
from rich.console import Console
from rich.table import Column

from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.files import GuardedStream
from treadle.messages import log, shows_bars

MOST_LINES, SECONDS_BETWEEN_LINES = 10, 5


class Progress(Extension):
    """A bar on a terminal, with a line for each evaluation. Elsewhere, about ten lines for the whole run."""

    state_key = "Progress"

    _bar: rich.progress.Progress | None = None

    def before_training(self, loop: Loop) -> None:
        self._began, self._first_step, self._metrics = time.monotonic(), loop.step, ""
        self._said, self._score = -math.inf, ""
        if shows_bars():
            terminal = GuardedStream(sys.stderr, lambda: suppress(OSError))  # It may close while the run goes on.
            self._bar = rich.progress.Progress(
                rich.progress.BarColumn(bar_width=16),
                rich.progress.TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
                console=Console(file=cast(TextIO, terminal), soft_wrap=True),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task("", total=loop.steps, completed=loop.step)
            self._bar.start()

    def after_step(self, loop: Loop) -> None:
        if loop.record:
            self._metrics = _training_metrics(loop.record)
        elif not self._bar:
            return
        pace = (time.monotonic() - self._began) / (loop.step - self._first_step)
        left = timedelta(seconds=0 if loop.finished else round(pace * (loop.steps - loop.step)))
        epoch = f"epoch {loop.epoch}/{-(-loop.steps // loop.epoch_steps)}"
        position = f"{epoch}  step {loop.step}/{loop.steps}"
        self._score = _main_score(loop.record) or self._score
        if self._bar:
            self._bar.update(self._task, completed=loop.step, description=f"{epoch}  {self._metrics}  {left} left")
        is_due = time.monotonic() - self._said > max(SECONDS_BETWEEN_LINES, pace * loop.steps / MOST_LINES)
        if bool(self._score) if self._bar else is_due or loop.finished:
            log.info("  ".join(filter(None, [position, self._metrics, self._score, f"{left} left"])))
            self._said, self._score = time.monotonic(), ""

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


def _training_metrics(record: dict[str, float]) -> str:
    speed = record["samples_per_second"]
    parts = [
        f"loss {record['train/loss']:.4f}" if "train/loss" in record else "",
        f"{speed:.{0 if speed >= 10 else 1}f} samples/s",
        f"skipped steps {record['skipped_steps']}" if "skipped_steps" in record else "",
    ]
    return "  ".join(filter(None, parts))


def _main_score(record: dict[str, float]) -> str:
    """Give the first of the validation metrics, which is the job's main one. The history has the others."""
    return next((f"{name} {value:.4f}" for name, value in record.items() if name.startswith("val/")), "")
