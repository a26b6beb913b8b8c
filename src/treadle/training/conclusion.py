"""Judging a run's best model, once, when the run ends."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from treadle import files
from treadle.engine import distributed
from treadle.engine.evaluation import unit_results
from treadle.engine.failures import INFERENCE_REMEDY, as_user_errors
from treadle.engine.frozen import trained_state
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.engine.writer import snapshot
from treadle.errors import first_line
from treadle.extensions.validation import KeepBest, Validate
from treadle.jobkit.exam import Exam
from treadle.jobkit.scoring import estimated, with_interval
from treadle.messages import log
from treadle.report import figures
from treadle.report.cautions import cautions
from treadle.report.figures import Figure
from treadle.report.headline import headline
from treadle.report.verdict import Verdict
from treadle.run_folder import Record
from treadle.training.saving import VALIDATION_FIGURES


class Conclude(Extension):
    """Adds the interval to the best model's metrics, and writes the verdict and the final figures.

    It also scores the `test` split, if there is one, which nothing else in a run has seen.
    """

    state_key = "Conclude"

    def __init__(
        self,
        run: Path,
        model: nn.Module,
        exam: Exam,
        validate: Validate,
        best: KeepBest,
        test: Exam | None,
    ) -> None:
        self._run, self._model, self._scoring = run, model, exam.scoring
        self._exam, self._test = exam, test
        self._validate, self._best = validate, best
        self._results: list[Any] = []

    def after_epoch(self, loop: Loop) -> None:
        if self._best.step == loop.step:
            self._results = self._validate.results

    def after_training(self, loop: Loop) -> None:
        with nullcontext() if self._results and self._best.step == loop.step else self._best_weights():
            # A best model from before a resume is scored again: results are too large to keep in every checkpoint.
            with as_user_errors(INFERENCE_REMEDY):
                results = self._results or unit_results(self._model, self._scoring)
                unseen = self._exam.unseen_metrics(self._model)
                test = headline(self._test.scores(self._model).metrics) if self._test else {}
            distributed.run_on_main(lambda: figures.save(self._run, VALIDATION_FIGURES, self._figures(results)))
        self._best.metrics = distributed.run_on_main(lambda: self._conclude(results, unseen, test))

    def _figures(self, results: list[Any]) -> list[Figure]:
        try:
            return self._scoring.final_figures(self._model, results)
        except RuntimeError as error:  # Such as a user's network that has no gradient for its input.
            log.warning(f"The report cannot show where the model looked ({first_line(error)}).")
            return self._scoring.figures(results)

    @contextmanager
    def _best_weights(self) -> Iterator[None]:
        last = snapshot(trained_state(self._model))
        self._model.load_state_dict(self._best.weights, strict=False)
        try:
            yield
        finally:
            self._model.load_state_dict(last, strict=False)

    def _conclude(self, results: list[Any], unseen: Record, test: Record) -> dict[str, float]:
        scores = self._scoring.merge(results)
        estimate = estimated(self._scoring, results, scores.metrics, self._exam.preferred)
        metrics = with_interval(scores.metrics, estimate) | unseen
        as_stored = json.loads(files.to_json(metrics))
        warnings = cautions(replace(scores, metrics=metrics))
        Verdict(metrics=as_stored, estimate=estimate, warnings=warnings, test=test).write(self._run)
        return metrics
