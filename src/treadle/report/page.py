"""Assembling the pages: a run's report, and findings as cards of pictures."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from PIL import Image

from treadle import files, own_files
from treadle.report import charts, figures
from treadle.report.advice import next_step
from treadle.report.figures import Chart, Gallery
from treadle.report.headline import score_lines
from treadle.report.runs import Summary, chose_epoch, findings, shown_metrics, side_by_side
from treadle.run_folder import REPORT
from treadle.sharing import shareable, without_folders

UNCHARTED = ("step", "epoch", "val/samples", "val/pairs")
BOUNDS = ("_low", "_high")
MARK = " · Treadle</title>".encode()
MOST_CURVES = 24
MOST_SKIPS_LISTED = 500

Card = Gallery


def write(folders: Sequence[Path], out: Path, overwrite: bool = False) -> None:
    """Write one run's report, or a comparison of several."""
    if not overwrite:
        files.require_own(out, lambda path: own_files.is_marked(path, MARK, REPORT))
    runs = Summary.by_name(folders)
    read, alone = list(runs.values()), len(runs) == 1
    options = side_by_side([shareable(run.recipe) for run in read])
    page = (
        templates()
        .get_template("page.html")
        .render(
            names=list(runs),
            metrics=side_by_side([run.shown_metrics() for run in read]),
            leading=_leading(read[0]) if alone else [],
            advice=next_step(read[0]) if alone else "",
            meanings={name: meaning for run in read for name, meaning in run.meanings.items()},
            remarks=_remarks(read[0]) if alone else findings(runs),
            chose_epoch=any(chose_epoch(run.recipe) for run in read),
            facts=side_by_side([run.facts() for run in read]),
            curves=list(_curves(runs))[:MOST_CURVES],
            figures=figures.load(read[0].folder) if alone else [],
            skipped=[list(map(without_folders, row)) for row in read[0].skipped[:MOST_SKIPS_LISTED]] if alone else [],
            options={k: row for k, row in options.items() if alone or (k != "out" and row.count(row[0]) < len(row))},
        )
    )
    files.write(out, figures.printable(page))


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("treadle.report", ""), autoescape=True)
    environment.filters |= {"shown": _show, "picture": _picture, "svg": charts.svg, "colour": charts.colour}
    return environment


def _leading(run: Summary) -> list[str]:
    """Name the metric that matters: the main one, of the unseen samples if it is known of those."""
    return [name for name in run.shown_metrics() if not name.endswith("samples")][:1]


def _remarks(run: Summary) -> list[str]:
    test = run.verdict.test
    tested = [f"On the test split: {'. '.join(score_lines(test, shown_metrics(test, {})))}"] if test else []
    return [*tested, *run.verdict.warnings, *filter(None, [run.verdict.outlook])]


def _curves(runs: dict[str, Summary]) -> Iterator[Chart]:
    """Chart the histories.

    One run's training and validation metrics share a chart, and so do several runs' metrics of one name.
    """
    logged = dict.fromkeys(name for run in runs.values() for record in run.history for name in record)
    meaningless = [f"val/{name}" for run in runs.values() for name, text in run.meanings.items() if text is None]
    charted = (name for name in logged if name not in (*UNCHARTED, *meaningless) and not name.endswith(BOUNDS))
    grouped: dict[str, dict[str, Any]] = {}
    for name in sorted(charted, key=lambda name: "/" not in name):
        side, _, rest = name.partition("/")
        for run_name, run in runs.items():
            title, label = (name, run_name) if len(runs) > 1 else (rest, side) if rest else (name, "")
            # Validation keeps its colour in a chart that has no curve of training.
            first: dict[str, Any] = {"train": ([], [])} if (label, len(runs)) == ("val", 1) else {}
            grouped.setdefault(title, first)[label] = figures.points(*run.series(name))
    return (Chart(title=title, x="step", series=series) for title, series in grouped.items())


def _show(value: object) -> str:
    match value:
        case float():
            return f"{value:.4g}"
        case list():
            return " ".join(map(_show, value))
    return "" if value is None else str(value)


def _picture(svg: str) -> str:
    """Embed an SVG as an image. As an image, an SVG can run no script and load nothing."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


class Section(NamedTuple):
    """The `cards` are some of so many `found`, from the one at `start`."""

    title: str
    note: str
    found: int
    cards: list[Card]
    start: int = 0


def card(heading: str, tiles: Iterable[tuple[Image.Image, Sequence[str]]]) -> Card:
    return figures.gallery(figures.printable(heading), "", tiles)


def render(title: str, lines: Sequence[str], sections: Sequence[Section], pages: Sequence[str], page: str) -> str:
    """Write one `page` of findings, with links to the other `pages`."""
    template = templates().get_template("cards.html")
    return figures.printable(template.render(title=title, lines=lines, sections=sections, pages=pages, page=page))
