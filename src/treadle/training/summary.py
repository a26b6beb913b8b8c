"""What a run says when it ends."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from treadle.config.recipe import Recipe
from treadle.report.headline import score_lines
from treadle.report.runs import chose_epoch, shown_metrics
from treadle.report.verdict import Verdict
from treadle.run_folder import BEST, REPORT, SKIPPED, Record
from treadle.training.cost import describe_cost
from treadle.training.setup import Setup


def closing(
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
    if verdict.test:
        first, *others = _scores(verdict.test, {})
        lines += [("Test", first), *(("", line) for line in others)]
    elif setup.test_split:
        scoring = ["eval", str(run), str(data), "--split", setup.test_split, *setup.recipe.reading_flags()]
        lines.append(("Test", _command(scoring)))
    lines += [
        ("Model", str(run / BEST)),
        ("Cost", describe_cost(setup.job, setup.plan.spec, setup.network)),
        ("Report", str(run / REPORT)),
        ("Next", _command(setup.job.next_command(setup.recipe, data))),
    ]
    return "".join(f"\n{name:7}{text}" for name, text in lines)


def _scores(metrics: Record, meanings: Mapping[str, str | None]) -> list[str]:
    shown = shown_metrics(metrics, meanings)
    return score_lines(metrics, {name: text for name, text in shown.items() if isinstance(metrics[name], float)})


def _command(arguments: list[str]) -> str:
    return shlex.join(["treadle", *arguments])
