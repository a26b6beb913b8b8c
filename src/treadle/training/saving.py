"""The extensions that write a run's models, figures and report."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from treadle import files
from treadle.engine import distributed
from treadle.engine.checkpoints import snapshot
from treadle.engine.frozen import Weights, frozen_state, trained_state, whole_state
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.errors import UserError
from treadle.extensions.validation import KeepBest, Validate, validation_metrics
from treadle.inference import model_file
from treadle.inference.model_file import ModelMetadata
from treadle.jobkit.scoring import Scoring
from treadle.messages import log, some
from treadle.report import figures, page
from treadle.run_folder import BEST, LAST, METRICS, REPORT, Record, read_metrics
from treadle.training.folder import exports_in

VALIDATION_FIGURES = "validation"
EARLIER_EXPORTS = "earlier-exports"

Publish = Callable[[Path], None]
"""Told of each model file, and of the metrics, as soon as it is written."""


class SaveModels(Extension):
    """Writes each new `best`, and `last.safetensors` with each checkpoint. Without evaluation, that is the best too."""

    state_key = "SaveModels"

    def __init__(
        self,
        run: Path,
        model: nn.Module,
        metadata: ModelMetadata,
        validate: Validate | None,
        best: KeepBest | None,
        publish: Publish | None,
    ) -> None:
        self._run, self._model, self._metadata, self._best = run, model, metadata, best
        self._publish = publish or (lambda path: None)
        self._validate = validate
        self._latest: Record = {}
        self._thresholds: dict[str, dict[str, float]] = {}
        self._trains = False

    @cached_property
    def _frozen(self) -> Weights:
        """The frozen weights on the host. On MPS, a copy from the device in the writer's thread can end the process."""
        return {name: tensor.cpu() for name, tensor in frozen_state(self._model).items()}

    def before_training(self, loop: Loop) -> None:
        self._trains = True
        distributed.run_on_main(self._set_exports_aside)
        # A killed run may have written a model from after its last checkpoint.
        if self._best and self._best.weights and distributed.is_main():
            self._write(BEST, whole_state(self._model, self._best.weights), self._described(BEST, self._best.metrics))

    def after_epoch(self, loop: Loop) -> None:
        if self._validate and (metrics := validation_metrics(loop)):
            self._latest, self._thresholds[LAST] = metrics, self._validate.thresholds
        if self._best and self._best.step == loop.step:
            self._thresholds[BEST] = self._thresholds[LAST]
            if distributed.is_main():
                self._write_later(loop, BEST, self._best.weights, self._best.metrics)

    def before_save(self, loop: Loop) -> None:
        if distributed.is_main():
            weights = snapshot(trained_state(self._model))
            self._write_later(loop, LAST, weights, self._latest)
            if not self._best:
                self._write_later(loop, BEST, weights, {})

    def after_training(self, loop: Loop) -> None:
        """Write the best model again, with its calibration and its interval."""
        if self._best and distributed.is_main():
            self._write_later(loop, BEST, self._best.weights, self._best.metrics)
        distributed.run_on_main(loop.writer.flush)  # Later extensions read the finished model and its metrics.

    def after_finish(self, loop: Loop) -> None:
        if not self._trains:  # Or it has only just written them.
            distributed.run_on_main(self._repair)

    def _set_exports_aside(self) -> None:
        """Move the run's exports aside.

        Further steps replace the models, and an export that stayed beside them would pass for theirs.
        """
        folder = self._run / EARLIER_EXPORTS
        for path in (exports := exports_in(self._run)):
            with files.writing(folder):
                folder.mkdir(exist_ok=True)
                path.replace(folder / path.name)
        if exports:
            log.info(f"Moved {some([path.name for path in exports])} to {folder}, since the model will change.")

    def _repair(self) -> None:
        last, best = trained_state(self._model), self._best
        expected = {LAST: (last, self._latest), BEST: (best.weights, best.metrics) if best else (last, {})}
        for name, (trained, metrics) in expected.items():
            whole = whole_state(self._model, trained)
            if trained and not _holds(self._run / name, whole):
                self._write(name, whole, self._described(name, metrics))
                log.warning(f"{self._run / name} was missing or damaged, and is rebuilt from the checkpoint.")
        if not _has_metrics(self._run):
            self._write_metrics(expected[BEST][1])
            log.warning(f"{self._run / METRICS} was missing or damaged, and is rebuilt from the checkpoint.")

    def _write_later(self, loop: Loop, name: str, trained: Weights, metrics: Record) -> None:
        weights, metadata = self._frozen | trained, self._described(name, metrics)
        loop.writer.submit(name, partial(self._write, name, weights, metadata))

    def _described(self, name: str, metrics: Record) -> ModelMetadata:
        chosen = {"thresholds": thresholds} if (thresholds := self._thresholds.get(name)) else {}
        measured = self._best.measured if self._best and name == BEST else {}
        return replace(self._metadata, spec=self._metadata.spec | chosen | measured, metrics=metrics)

    def _write(self, name: str, weights: Weights, metadata: ModelMetadata) -> None:
        model_file.save(self._run / name, weights, metadata)
        self._publish(self._run / name)
        if name == BEST:
            self._write_metrics(metadata.metrics)

    def _write_metrics(self, metrics: Record) -> None:
        files.write(self._run / METRICS, files.to_json(metrics, indent=2) + "\n")
        self._publish(self._run / METRICS)

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self._latest, "thresholds": dict(self._thresholds)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._latest, self._thresholds = state["latest"], state.get("thresholds", {})


def _holds(path: Path, weights: Weights) -> bool:
    with suppress(UserError, AssertionError):
        expected = {name: tensor.cpu() for name, tensor in weights.items()}
        torch.testing.assert_close(model_file.read_weights(path), expected, rtol=0, atol=0, equal_nan=True)
        return ModelMetadata.read(path) is not None
    return False


def _has_metrics(run: Path) -> bool:
    with suppress(UserError):
        read_metrics(run)
        return (run / METRICS).exists()
    return False


class SaveFigures(Extension):
    """Writes the best model's figures with the next checkpoint, so that a quick run of new bests draws once.

    `Conclude` writes the final ones.
    """

    state_key = "SaveFigures"

    def __init__(self, run: Path, scoring: Scoring[Any], validate: Validate, best: KeepBest) -> None:
        self._run, self._scoring, self._validate, self._best = run, scoring, validate, best
        self._undrawn: list[Any] = []

    def after_epoch(self, loop: Loop) -> None:
        if self._best.step == loop.step:
            self._undrawn = self._validate.results

    def after_training(self, loop: Loop) -> None:
        self._undrawn = []

    def before_save(self, loop: Loop) -> None:
        results, self._undrawn = self._undrawn, []
        if results and distributed.is_main():
            loop.writer.submit(
                "figures", lambda: figures.save(self._run, VALIDATION_FIGURES, self._scoring.figures(results))
            )


class SaveReport(Extension):
    """Writes the report while the loop still holds off signals, so that a closing terminal does not cost it."""

    state_key = "SaveReport"

    def __init__(self, run: Path) -> None:
        self._run = run

    def after_finish(self, loop: Loop) -> None:
        distributed.run_on_main(lambda: page.write([self._run], self._run / REPORT))


class AwaitFiles(Extension):
    """Holds back the `following` extensions that act when models are written, and so may read them, until they are."""

    state_key = "AwaitFiles"

    def __init__(self, following: Sequence[Extension]) -> None:
        self._kinds = [type(extension) for extension in following]

    def after_epoch(self, loop: Loop) -> None:
        if any(kind.after_epoch is not Extension.after_epoch for kind in self._kinds):
            distributed.run_on_main(loop.writer.flush)

    def before_save(self, loop: Loop) -> None:
        if any(kind.before_save is not Extension.before_save for kind in self._kinds):
            distributed.run_on_main(loop.writer.flush)
