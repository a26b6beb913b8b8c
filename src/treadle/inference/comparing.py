"""Scoring several models on the same pictures, and testing whether they differ by more than noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from treadle.config.inference import EvalOptions
from treadle.engine.evaluation import Scores
from treadle.engine.launch import run_distributed
from treadle.errors import UserError
from treadle.inference.model_file import Stored
from treadle.inference.with_torch import WithTorch
from treadle.jobkit import datasets
from treadle.jobs import registry
from treadle.messages import count, log, once_each
from treadle.report.runs import describe_difference


@dataclass(frozen=True)
class Contest:
    """Each model's scores. Each after the first is set against the first."""

    models: list[str]
    scores: list[Scores]

    def findings(self) -> list[str]:
        untested = "its metric has no interval on this data, so there is no test for noise."
        return [
            f"{name} against {self.models[0]}: {describe_difference(*pair) if pair else untested}"
            for name, pair in zip(self.models[1:], self._pairs(), strict=True)
        ]

    def plain(self) -> dict[str, Any]:
        metric = next(iter(self.scores[0].metrics))
        tests = [
            {
                "model": name,
                "metric": metric,
                "difference": scores.metrics.get(metric, np.nan) - self.scores[0].metrics[metric],
                "p_value": pair[0].p_value(pair[1]) if pair else None,
            }
            for name, scores, pair in zip(self.models[1:], self.scores[1:], self._pairs(), strict=True)
        ]
        metrics = {name: scores.metrics for name, scores in zip(self.models, self.scores, strict=True)}
        return {"models": metrics, "against_the_first": tests}

    def _pairs(self) -> list[tuple[Any, Any] | None]:
        first, *others = (scores.estimate for scores in self.scores)
        return [(other, first) if first and other and other.pairs_with(first) else None for other in others]


def compare(paths: Sequence[str], data: Path, given: dict[str, Any]) -> Contest:
    stored = [Stored(Path(path).expanduser()) for path in paths]
    if len(jobs := dict.fromkeys(model.metadata.job for model in stored)) > 1:
        raise UserError(f"The models are of the jobs {' and '.join(jobs)}. Compare models of one job.")
    job = registry.job_named(stored[0].metadata.job)
    options = [model.parse(job.options.eval, given, job.predictor) for model in stored]
    device = "cpu" if any(model.session for model in stored) else options[0].device
    work = partial(_score_alike, [WithTorch(model, job) for model in stored], data, options[0])
    return Contest(list(paths), run_distributed(work, device, options[0].processes))


def _score_alike(models: list[WithTorch], data: Path, options: EvalOptions, device: torch.device) -> list[Scores]:
    """Score on what `eval` would take for the last model, less all that the training of any has given away."""
    context = datasets.context_for(options, device)
    with once_each(set()):
        chosen = models[-1].samples_to_score(data, options, context)
        seen = np.any([model.seen_among(chosen) for model in models], axis=0)
        if seen.all():
            raise UserError(f"Every sample to score in {data} trained one of the models, or is like one that did.")
        if seen.any():
            log.info(f"Leaving out {count(int(seen.sum()), 'sample')} that a model trained on, or on the like of.")
        samples = chosen.samples[~seen]
        return [model.score(samples, seen[~seen], options, context) for model in models]
