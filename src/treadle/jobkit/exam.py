"""Scoring samples twice where need be: all of them, and those that are unrelated to the model's training data."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import nn

from treadle.data.arrays import Flags
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Skips
from treadle.engine.evaluation import Scores
from treadle.errors import UserError
from treadle.jobkit.job import AnyJob
from treadle.jobkit.scoring import Scoring, score_model
from treadle.jobkit.spec import Spec
from treadle.messages import log, silenced
from treadle.report.headline import SAMPLES, UNSEEN, headline
from treadle.run_folder import Record


@dataclass(frozen=True)
class Exam:
    """The `scoring` of some samples, of which all but so many `unseen_samples` have relatives in training.

    That number is None where none has. `unseen` scores the rest alone, if they are enough for the job's metric.
    `preferred` are the job's metrics.
    """

    scoring: Scoring[Any]
    preferred: tuple[str, ...]
    unseen_samples: int | None = None
    unseen: Scoring[Any] | None = None

    @classmethod
    def of(
        cls, job: AnyJob, spec: Spec, samples: Samples[Any], seen: Flags, options: Any, context: DataContext
    ) -> Self:
        exam = cls(job.evaluation(spec, samples, options, context), tuple(job.metrics(spec)))
        if not seen.any():
            return exam
        unseen = None
        with silenced(log.name), suppress(UserError):  # They may have no object, or no pair.
            if rest := samples[~seen]:
                unseen = job.evaluation(spec, rest, options, replace(context, skips=Skips()))
        return replace(exam, unseen_samples=int((~seen).sum()), unseen=unseen)

    def scores(self, model: nn.Module) -> Scores:
        scores = score_model(model, self.scoring, self.preferred)
        return replace(scores, metrics=scores.metrics | self.unseen_metrics(model))

    def unseen_metrics(self, model: nn.Module) -> Record:
        """Give the main metric of the unseen samples and their number, or nothing if no sample was seen."""
        if self.unseen_samples is None:
            return {}
        metrics = headline(score_model(model, self.unseen, self.preferred).metrics) if self.unseen else {}
        return {UNSEEN + name: value for name, value in (metrics | {SAMPLES: self.unseen_samples}).items()}
