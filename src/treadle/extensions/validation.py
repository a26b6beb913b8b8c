"""Evaluating during a run, remembering the best weights, and stopping when they stop improving."""

import math
from typing import Any

from torch import nn

from treadle.engine.checkpoints import snapshot
from treadle.engine.devices import INFERENCE_REMEDY, as_user_errors
from treadle.engine.evaluation import Evaluation, merge_results, unit_results
from treadle.engine.frozen import Weights, trained_state
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.messages import count, log

LATEST = "latest"
"""In place of a metric, for a run whose every evaluation supersedes those before."""


class Validate(Extension):
    """Adds the model's metrics to the step's record, as `val/...`.

    Of the latest evaluation, `results` has each unit's, and `thresholds` those that it chose.
    """

    state_key = "Validate"

    def __init__(self, model: nn.Module, evaluation: Evaluation[Any]) -> None:
        self._model, self._evaluation = model, evaluation
        self.results: list[Any] = []
        self.thresholds: dict[str, float] = {}

    def after_epoch(self, loop: Loop) -> None:
        for update in loop.updates:
            update.release_memory()
        with as_user_errors(INFERENCE_REMEDY):
            self.results = unit_results(self._model, self._evaluation)
        scores = merge_results(self._evaluation, self.results)
        loop.record.update({f"val/{name}": value for name, value in scores.metrics.items()})
        self.thresholds = scores.thresholds


def validation_metrics(loop: Loop) -> dict[str, float]:
    """Return what `Validate` added at this step, if it ran."""
    return {name.removeprefix("val/"): value for name, value in loop.record.items() if name.startswith("val/")}


class KeepBest(Extension):
    """Keeps the trained weights, the metrics and the step of the evaluation that is the best so far by `metric`.

    A tie goes to the lower loss, or else to the later step. `improved` says whether the latest one beat all before.
    When a run ends, `metrics` become the calibrated model's, and `measured` gets the fields of its spec.
    """

    state_key = "KeepBest"

    def __init__(self, model: nn.Module, metric: str, lower_is_better: bool) -> None:
        self._model, self._metric, self._sign = model, metric, -1 if lower_is_better else 1
        self.weights: Weights = {}
        self.metrics: dict[str, float] = {}
        self.measured: dict[str, Any] = {}
        self.step, self.improved = 0, False
        self._ranked = self.metrics

    def after_epoch(self, loop: Loop) -> None:
        if not (metrics := validation_metrics(loop)):
            return
        new, best = self._rank(metrics), self._rank(self._ranked)
        self.improved = not self.metrics or self._metric == LATEST or new[0] > best[0]
        if self.improved or new >= best:
            self.weights, self.metrics, self.step = snapshot(trained_state(self._model)), metrics, loop.step
            self._ranked, self.measured = metrics, {}

    def _rank(self, metrics: dict[str, float]) -> list[float]:
        keys = self._sign * metrics.get(self._metric, math.nan), -metrics.get("loss", math.nan)
        return [-math.inf if math.isnan(key) else key for key in keys]

    def state_dict(self) -> dict[str, Any]:
        kept = {"weights": self.weights, "metrics": self.metrics, "step": self.step}
        return kept | {"ranked": self._ranked, "measured": self.measured}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights, self.metrics, self.step = state["weights"], state["metrics"], state["step"]
        self._ranked, self.measured = state.get("ranked", self.metrics), state.get("measured", {})


class StopEarly(Extension):
    """Ends the run after `patience` evaluations that do not beat the best. Extending the run restores it."""

    state_key = "StopEarly"

    def __init__(self, best: KeepBest, patience: int) -> None:
        self._best, self._patience = best, patience
        self._waited = self._run_length = 0

    def before_training(self, loop: Loop) -> None:
        if loop.steps != self._run_length:
            self._waited, self._run_length = 0, loop.steps

    def after_epoch(self, loop: Loop) -> None:
        self._waited = 0 if self._best.improved else self._waited + 1
        if self._waited >= self._patience and not loop.finished:
            log.info(f"Stopping early: no improvement in {count(self._waited, 'evaluation')}.")
            loop.stop()

    def state_dict(self) -> dict[str, Any]:
        return {"waited": self._waited, "run_length": self._run_length}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._waited, self._run_length = state["waited"], state["run_length"]
