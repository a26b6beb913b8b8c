"""Judging a run's best model when the run ends, and saying what came of it."""

import copy
import json
import math
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from treadle import files
from treadle.config.recipe import Recipe
from treadle.engine import distributed
from treadle.engine.checkpoints import snapshot
from treadle.engine.devices import INFERENCE_REMEDY, as_user_errors
from treadle.engine.evaluation import Scores, unit_results
from treadle.engine.frozen import trained_state
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.errors import UserError, first_line
from treadle.extensions.validation import KeepBest, Validate
from treadle.jobkit.exam import Exam
from treadle.jobkit.job import AnyJob
from treadle.jobkit.scoring import estimate_interval, with_interval
from treadle.jobkit.spec import Spec
from treadle.messages import log
from treadle.nn.network import Network, count_weights
from treadle.report import figures
from treadle.report.advice import next_step
from treadle.report.cautions import cautions
from treadle.report.figures import Figure
from treadle.report.headline import headline, score_lines
from treadle.report.runs import Summary, chose_epoch, shown_metrics
from treadle.report.verdict import Verdict
from treadle.run_folder import BEST, REPORT, SKIPPED, Record
from treadle.training.calibrating import calibrated
from treadle.training.outlook import describe_outlook
from treadle.training.saving import VALIDATION_FIGURES
from treadle.training.setup import Setup


def describe_cost(job: AnyJob, spec: Spec, network: Network) -> str:
    """Describe the weights, their size in the model file, and the arithmetic for one input of the size that it trained
    at.
    """
    weights, size = (
        count_weights(network),
        sum(tensor.nbytes for tensor in network.state_dict().values()),
    )
    parts = [f"{_spell_count(weights)} weights", f"{size / 1e6:,.1f} MB"]
    with suppress(Exception):  # A job from outside need not be exportable, and its run is over and saved.
        size_shown = "{}x{}".format(*spec.preprocessing.size)
        parts.append(f"{_spell_count(multiply_adds(job, spec, network))} multiply-adds for one input at {size_shown}")
    return ", ".join(parts)


def multiply_adds(job: AnyJob, spec: Spec, network: Network) -> int:
    """Count the multiply-adds. Those of the job's last graph, which is the one that runs for every input."""
    network = copy.deepcopy(network).cpu().eval().requires_grad_(False)
    for backbone in network.backbones():
        backbone.memo = None
    graph = job.graphs(network, spec)[-1]
    # Torch counts attention only in its GPU forms.
    attention = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention}
    with FlopCounterMode(display=False, custom_mapping=attention) as counter:
        graph.compute(*(torch.full((1, *shape), 0.5) for shape in graph.inputs.values()))
    return counter.get_total_flops() // 2


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return sdpa_flop_count(query, key, value)


def _spell_count(number: int) -> str:
    thousands = min(3, int(math.log10(max(1, number))) // 3)
    return f"{number / 1000**thousands:.3g}{('', ' thousand', ' million', ' billion')[thousands]}"


def summarise(
    setup: Setup, data: Path, metrics: Record, verdict: Verdict, steps: int, best_epoch: int, skipped_steps: int
) -> str:
    run, sizes = setup.recipe.out, setup.identity.sizes
    lines = [("Data", f"{sizes['train']:,} train and {sizes['val']:,} validation samples")]
    if "unlabelled" in sizes:
        lines.append(("", f"{sizes['unlabelled']:,} more to train on, labelled by the teacher"))
    if setup.skips:
        lines.append(("", f"{setup.skips}, listed in {run / SKIPPED}"))
    if skipped_steps:
        lines.append(("Steps", f"{skipped_steps:,} of {steps:,} skipped as non-finite"))
    if best_epoch:
        first, *others = _scores(metrics, setup.identity.meanings)
        lines.append(("Best", f"epoch {best_epoch}: {first}" if isinstance(setup.recipe, Recipe) else first))
        lines += [("", line) for line in (*others, *verdict.warnings)]
        if chose_epoch(setup.recipe.plain()):
            lines.append(("", "Validation also chose the epoch, so new data may score a little lower."))
    if answers := _answers(metrics, "clips" if setup.job.takes_clips else "pictures"):
        lines.append(("Sure", answers))
    if verdict.outlook:
        lines.append(("Labels", verdict.outlook))
    lines += setup.job.promises(setup.recipe, setup.plan.spec)
    if verdict.test:
        first, *others = _scores(verdict.test, {})
        lines += [("Test", first), *(("", line) for line in others)]
    elif setup.test_split:
        sources = map(str, [data, *setup.recipe.more_data])
        scoring = ["eval", str(run), *sources, "--split", setup.test_split, *setup.recipe.reading_flags()]
        lines.append(("Test", _command(scoring)))
    lines += [
        ("Model", str(run / BEST)),
        ("Cost", describe_cost(setup.job, setup.plan.spec, setup.network)),
        ("Report", str(run / REPORT)),
    ]
    with suppress(UserError):  # A user's extension may have moved the run's files.
        lines.append(("Advice", next_step(Summary.read(run))))
    lines.append(("Next", _command(setup.job.next_command(setup.recipe, data))))
    return "".join(f"\n{name:7}{text}" for name, text in lines)


def _answers(metrics: Record, inputs: str) -> str:
    if (answered := metrics.get("answered")) is None:
        return ""
    if not answered:
        return f"answers no {inputs}: it is unsure of all"
    return f"answers {_percent(answered)} of {inputs}, and is right on {_percent(metrics['answered_right'])} of those"


def _percent(share: float) -> str:
    return f"{min(share, 0.999):.1%}" if 0.99 < share < 1 else f"{share:.0%}"


def _scores(metrics: Record, meanings: Mapping[str, str | None]) -> list[str]:
    """Put the main metric into words, and any other that has an interval. The report has the rest."""
    shown, main = shown_metrics(metrics, meanings), headline(metrics)
    leading = {name: text for name, text in shown.items() if name in main or f"{name}_low" in metrics}
    return score_lines(metrics, {name: text for name, text in leading.items() if isinstance(metrics[name], float)})


def _command(arguments: list[str]) -> str:
    return shlex.join(["treadle", *arguments])


class Conclude(Extension):
    """Calibrates the best model, adds the interval to its metrics, and writes the verdict and the final figures.

    It also scores the test split, if there is one, which nothing else in a run has seen.
    """

    state_key = "Conclude"

    def __init__(self, setup: Setup, model: Any, exam: Exam, validate: Validate, best: KeepBest) -> None:
        self._setup, self._run, self._model, self._exam = setup, setup.recipe.out, model, exam
        self._validate, self._best = validate, best
        self._results: list[Any] = []

    def after_epoch(self, loop: Loop) -> None:
        if self._best.step == loop.step:
            self._results = self._validate.results

    def after_training(self, loop: Loop) -> None:
        exam, test = self._exam, self._setup.test
        with nullcontext() if self._results and self._best.step == loop.step else self._best_weights():
            # A best model from before a resume is scored again: results are too large to keep in every checkpoint.
            with as_user_errors(INFERENCE_REMEDY):
                results = self._results or unit_results(self._model, exam.scoring)
                if self._setup.job.is_calibrated:
                    spec = distributed.run_on_main(partial(calibrated, self._setup, exam, self._model, results))
                    exam, test = exam.of(spec), test and test.of(spec)
                    results = unit_results(self._model, exam.scoring)
                unseen = exam.unseen_metrics(self._model, results)
                tested = headline(test.scores(self._model).metrics) if test else {}
                scores = distributed.run_on_main(lambda: exam.scoring.merge(results))
                outlook = describe_outlook(self._setup, exam, self._model, scores.metrics)
            distributed.run_on_main(lambda: figures.save(self._run, VALIDATION_FIGURES, self._figures(exam, results)))
        self._best.metrics, self._best.measured = distributed.run_on_main(
            lambda: self._conclude(exam, results, scores, unseen, Verdict(test=tested, outlook=outlook))
        )

    def _figures(self, exam: Exam, results: list[Any]) -> list[Figure]:
        try:
            return exam.scoring.final_figures(self._model, results)
        except RuntimeError as error:  # Such as a user's network that has no gradient for its input.
            log.warning(f"The report cannot show where the model looked ({first_line(error)}).")
            return exam.scoring.figures(results)

    @contextmanager
    def _best_weights(self) -> Iterator[None]:
        last = snapshot(trained_state(self._model))
        self._model.load_state_dict(self._best.weights, strict=False)
        try:
            yield
        finally:
            self._model.load_state_dict(last, strict=False)

    def _conclude(
        self, exam: Exam, results: list[Any], scores: Scores, unseen: Record, begun: Verdict
    ) -> tuple[Record, dict[str, Any]]:
        """Finish and write the verdict. Return the metrics, and the fields of the spec that were measured."""
        estimate = estimate_interval(exam.scoring, results, scores.metrics, exam.preferred)
        metrics = with_interval(scores.metrics, estimate) | unseen
        as_stored = json.loads(files.to_json(metrics))
        warnings = cautions(replace(scores, metrics=metrics))
        begun.model_copy(update={"metrics": as_stored, "estimate": estimate, "warnings": warnings}).write(self._run)
        measured = exam.spec.model_dump(mode="json", include={"calibrations", "familiarity"})
        return metrics, measured | ({"thresholds": scores.thresholds} if scores.thresholds else {})
