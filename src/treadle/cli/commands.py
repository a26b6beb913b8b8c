"""What each command does with its arguments, and what it prints."""

import os
from itertools import takewhile
from pathlib import Path
from typing import Any

import treadle
from treadle.config.operation import split_data
from treadle.config.options import flag
from treadle.data.samples import Unused
from treadle.errors import UserError
from treadle.files import to_json
from treadle.messages import count, escape_controls, some
from treadle.run_folder import REPORT

COMPARISON = "comparison.html"
MOST_CLASSES_LISTED = 40
MOST_FOLDERS_LISTED = 12
COLUMN_WIDTH = 10


def train(job: str, data: list[str], **options: Any) -> None:
    treadle.train(job, data, **options)


def evaluate(model: str, data: list[str], json: bool = False, **options: Any) -> None:
    from treadle.inference.model_file import is_model
    from treadle.report.cautions import cautions
    from treadle.report.headline import score_lines
    from treadle.report.runs import shown_metrics

    if rivals := list(takewhile(lambda word: is_model(Path(word).expanduser()), data)):
        _compare_models([model, *rivals], data[len(rivals) :], json, options)
        return
    scores = treadle.load(model).evaluate(data, **options)
    if not _prints():
        return
    if json:
        print(to_json(scores.metrics))
        return
    _print_table(scores.per_class)
    shown = shown_metrics(scores.metrics, scores.meanings)
    print(*map(escape_controls, [*cautions(scores), *score_lines(scores.metrics, shown)]), sep="\n")


def _compare_models(models: list[str], data: list[str], json: bool, options: dict[str, Any]) -> None:
    from treadle.inference import comparing
    from treadle.report.runs import as_text, shown_metrics

    if not data:
        raise UserError(f"{models[-1]} is a model. Give a dataset after it: treadle eval MODEL MODEL DATA")
    first, more = split_data(data)
    contest = comparing.compare(models, first, options | more)
    shown = [shown_metrics(scores.metrics, scores.meanings) for scores in contest.scores]
    if _prints():
        print(to_json(contest.plain()) if json else as_text(dict(zip(models, shown, strict=True)), contest.findings()))


def _prints() -> bool:
    """Say whether this process prints. Under torchrun every process runs the command."""
    return not int(os.environ.get("RANK", 0))


def predict(model: str, inputs: list[str], json: bool = False, **options: Any) -> None:
    from treadle.cli.printing import print_predictions

    if options.get("explain") and not options.get("out"):
        raise UserError("--explain draws pictures. Add --out FOLDER.")
    print_predictions(treadle.load(model).stream(inputs, options), json)


def compare(model: str, pictures: list[str], json: bool = False, **options: Any) -> None:
    result = treadle.load(model).compare(*pictures, **options)
    verdict = "same" if result.same else "different"
    print(
        to_json(vars(result))
        if json
        else f"{verdict}: similarity {result.similarity:.3f}, threshold {result.threshold:.3f}"
    )


def export(model: str, **options: Any) -> None:
    print(*treadle.load(model).export(**options), sep="\n")


def report(runs: list[str], out: str | None = None, overwrite: bool = False) -> None:
    from treadle.report import page
    from treadle.report.runs import Summary, as_text, findings

    folders = [Path(run).expanduser() for run in runs]
    path = Path(out).expanduser() if out else folders[0] / REPORT if len(folders) == 1 else Path(COMPARISON)
    page.write(folders, path, overwrite)
    if len(folders) > 1:
        read = Summary.by_name(folders)
        print(as_text({name: run.shown_metrics() for name, run in read.items()}, findings(read)))
    print(path)


def check(job: str, data: list[str], json: bool = False, **options: Any) -> None:
    found = treadle.check(job, data, **options)
    if json:
        print(to_json(vars(found)))
        return
    names = list(dict.fromkeys(name for side in found.classes.values() for name in side))
    if len(names) > MOST_CLASSES_LISTED:
        ranked = sorted(names, key=lambda name: -found.classes["train"].get(name, 0))
        shown = ranked[: MOST_CLASSES_LISTED // 2] + ranked[-MOST_CLASSES_LISTED // 2 :]
    else:
        shown = names
    _print_table({name: {side: counts.get(name, 0) for side, counts in found.classes.items()} for name in shown})
    which = ", of which the commonest and the rarest are listed" * (len(shown) < len(names))
    faults = [f"{fault}, {_count_and_name(paths)}" for fault, paths in found.faults.items()] or ["none"]
    lines: dict[str, str | list[str]] = {
        "Layout": found.layout,
        "Splits": "{train:,} train, {val:,} validation".format(**found.splits) + " (held out)" * found.held_out,
        "Groups": ", ".join(f"{number:,} in {side}" for side, number in found.groups.items()),
        "Classes": f"{len(names):,}{which}; the commonest has {found.skew:.1f} times the rarest" if names else "none",
        "Sizes": ", ".join(f"{name} {width}x{height}" for name, (width, height) in found.sizes.items()),
        "Input": "{}x{}".format(*found.input_size),
        "Skipped": _count_and_name([f"{path} ({reason})" for path, reason in found.unreadable.items()]),
        "Faults": faults,
        "Unused": some([Unused(**entry) for entry in found.unused], MOST_FOLDERS_LISTED) or "none",
        "Leaks": _leaks(found.leaks, found.near_leaks),
        "Plan": _plan(found.recipe, found.reasons),
        "Sheet": found.sheet,
    }
    for name, texts in lines.items():
        for number, text in enumerate([texts] if isinstance(texts, str) else texts):
            print(f"{'' if number else name:8}{escape_controls(text)}")


def audit(job: str, data: list[str], json: bool = False, **options: Any) -> None:
    found = treadle.audit(job, data, **options)
    if json:
        print(to_json(vars(found)))
        return
    groups = count(len(found.near_copies), "group")
    lines = {
        "Samples": f"{found.samples:,}",
        "Copies": f"{groups}, {found.copies_across_splits:,} across splits" if found.near_copies else "none",
        "Suspects": _count_and_name([suspect["path"] for suspect in found.suspects]),
        "Outliers": _count_and_name([outlier["path"] for outlier in found.outliers]),
        "Page": found.page,
        "Table": found.table,
    }
    print(*(f"{name:9}{escape_controls(text)}" for name, text in lines.items()), sep="\n")


def _count_and_name(names: list[str]) -> str:
    return f"{len(names):,}: {some(names, 3)}" if names else "none"


def _plan(recipe: dict[str, Any], reasons: dict[str, str]) -> list[str]:
    """Give a line for each reason, with the options that were chosen for it."""
    chosen: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        values = recipe[name] if isinstance(recipe[name], list) else [recipe[name]]
        if recipe[name] is not None:
            chosen.setdefault(reason, []).append(" ".join(map(str, [flag(name), *values])))
    return [f"{' '.join(options)}, because {reason}" for reason, options in chosen.items()]


def _leaks(copies: list[str], related: dict[str, list[str]]) -> list[str]:
    lines = [
        f"near copies or other relatives of training files in {side}, {_count_and_name(paths)}"
        for side, paths in related.items()
    ]
    return [_count_and_name(copies)] * bool(copies or not lines) + lines


def _print_table(rows: dict[str, dict[str, float]]) -> None:
    from rich.console import Console  # Slow to import, and `--help` has no use for it.
    from rich.table import Column, Table
    from rich.text import Text

    if rows:
        headings = list(dict.fromkeys(name for row in rows.values() for name in row))
        columns = (Column(name, justify="right") for name in headings)
        table = Table(Column(overflow="fold"), *columns, box=None)
        for name, metrics in rows.items():
            table.add_row(
                Text(escape_controls(name)),
                *(_number(metrics[heading]) if heading in metrics else "" for heading in headings),
            )
        console = Console()
        console.width = max(console.width, COLUMN_WIDTH * (len(headings) + 2))  # Or numbers would be cut short.
        console.print(table, "")


def _number(value: float) -> str:
    return f"{value:d}" if isinstance(value, int) else f"{value:.4f}"
