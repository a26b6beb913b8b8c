"""Scoring samples twice where need be: all of them, and those that are unrelated to the model's training data."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from treadle.data.arrays import Flags
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Skips
from treadle.engine.evaluation import Scores, unit_results
from treadle.errors import UserError
from treadle.jobkit.job import AnyJob
from treadle.jobkit.scoring import Scoring, scores_of
from treadle.jobkit.spec import Spec
from treadle.messages import log, silenced
from treadle.report.headline import SAMPLES, UNSEEN, headline
from treadle.run_folder import Record


class Exam:
    """The `scoring` of some samples. Those that are `seen` have relatives in training.

    If any has, `unseen` scores the rest alone, where they are enough for the job's metric.
    """

    def __init__(
        self, job: AnyJob, spec: Spec, samples: Samples[Any], seen: Flags, options: Any, context: DataContext
    ) -> None:
        self.job, self.spec, self.samples, self.options, self.context = job, spec, samples, options, context
        self.preferred, self._seen = tuple(job.metrics(spec)), seen
        self.scoring = job.evaluation(spec, samples, options, context)
        self.unseen: Scoring[Any] | None = None
        if seen.any() and not seen.all():
            with suppress(UserError):  # They may have no object, or no pair.
                self.unseen = self.on(samples[~seen]).scoring

    def on(self, samples: Samples[Any]) -> "Exam":
        """Set the same model an exam on other samples, which the run has looked at before."""
        return self._again(self.spec, samples, np.zeros(len(samples), bool))

    def of(self, spec: Spec) -> "Exam":
        """Set the same exam to a model with another spec."""
        exam = self._again(spec, self.samples, self._seen)
        exam.scoring.chooses_thresholds = self.scoring.chooses_thresholds
        return exam

    def _again(self, spec: Spec, samples: Samples[Any], seen: Flags) -> "Exam":
        with silenced(log.name):
            return Exam(self.job, spec, samples, seen, self.options, replace(self.context, skips=Skips()))

    def scores(self, model: nn.Module) -> Scores:
        results = unit_results(model, self.scoring)
        scores = scores_of(self.scoring, results, self.preferred)
        return replace(scores, metrics=scores.metrics | self.unseen_metrics(model, results))

    def unseen_metrics(self, model: nn.Module, results: list[Any]) -> Record:
        """Give the main metric of the unseen samples and their number, or nothing if no sample was seen."""
        if not self._seen.any():
            return {}
        metrics: Record = {}
        if self.unseen:
            own = self.unseen.taken_from(self.scoring, results) or unit_results(model, self.unseen)
            metrics = headline(scores_of(self.unseen, own, self.preferred).metrics)
        return {UNSEEN + name: value for name, value in (metrics | {SAMPLES: int((~self._seen).sum())}).items()}
