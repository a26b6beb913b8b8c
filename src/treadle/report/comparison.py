"""Runs side by side, and whether they differ by more than noise."""

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.messages import count, escaped
from treadle.report.runs import Summary

SIGNIFICANCE = 0.05


def side_by_side(tables: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {name: [table.get(name) for table in tables] for listed in tables for name in listed}


def findings(runs: Mapping[str, Summary]) -> list[str]:
    """A sentence about each further run, set against the first."""
    (first_name, first), *others = runs.items()
    return [f"{name} against {first_name}: {_finding(run, first)}" for name, run in others]


def as_text(runs: Mapping[str, Summary]) -> str:
    """The table of metrics, and the findings."""
    metrics = side_by_side([run.shown_metrics() for run in runs.values()])
    rows = [[escaped(cell or "") for cell in (name, *cells)] for name, cells in {"": list(runs), **metrics}.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*table, "", *map(escaped, findings(runs))])


def _finding(run: Summary, first: Summary) -> str:
    if not (run.metrics and first.metrics):
        return "both need an evaluation to be compared."
    if run.recipe["task"] != first.recipe["task"]:
        return "they are of different tasks, so their scores cannot be compared."
    ours, theirs = run.validated_on, first.validated_on
    if not (ours and theirs):
        return "a run has lost the list of its samples, so it is unknown whether their scores can be compared."
    if reason := _difference_in_data(ours, theirs):
        return f"{reason}, so their scores cannot be compared. Score both on one dataset with eval."
    estimate, other = run.verdict.estimate, first.verdict.estimate
    if not (estimate and other and estimate.pairs_with(other) and ours == theirs):
        return (
            "they were validated on the same pictures, but a test for noise needs two finished runs that have "
            "intervals, and the pictures in the same order."
        )
    gain, p = estimate.value - other.value, estimate.p_value(other)
    change = f"{abs(gain):.4f} {'higher' if gain > 0 else 'lower'}" if gain else "the same"
    meaning = "more than noise" if p < SIGNIFICANCE else "within noise"
    chance = f"p = {p:.3f}" if p >= 0.001 else "p < 0.001"
    return f"{estimate.metric} is {change}, which is {meaning} (paired test on the same pictures, {chance})."


def _difference_in_data(ours: list[tuple[int, str]], theirs: list[tuple[int, str]]) -> str | None:
    pictures, other_pictures = ({digest for digest, _ in files} for files in (ours, theirs))
    if pictures != other_pictures or len(ours) != len(theirs):
        shared = f"{len(pictures & other_pictures):,} of {len(pictures | other_pictures):,} are shared"
        return f"they were not validated on the same pictures ({shared})"
    if changed := set(ours) - set(theirs):
        return f"they differ in the labels of {count(len(changed), 'validation picture')}"
    return None
