"""What a run folder says about its run, and runs side by side."""

import csv
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml

from treadle.errors import UserError
from treadle.messages import count, escape_controls
from treadle.report.headline import UNSEEN, unseen_meanings
from treadle.report.verdict import Estimate, Verdict
from treadle.run_folder import HISTORY, IDENTITY, RECIPE, SKIPPED, Record, read_history, read_metrics, read_samples
from treadle.sharing import distinct_endings

COMMON_MEANINGS = {"samples": "How many validation samples were scored."}

SIGNIFICANCE = 0.05


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, csv.Error, yaml.YAMLError):
        remedy = "Restore it." if path.exists() else "Give the folder that a run had as its --out."
        raise UserError(f"{path.parent} has no readable {path.name}. {remedy}") from None


def shown_metrics(metrics: Record, meanings: Mapping[str, str | None]) -> dict[str, str]:
    """Return each metric that means something, as text, with its interval where it has one.

    Those of the unseen come first.
    """
    bounded = [name for name in metrics if {f"{name}_low", f"{name}_high"} <= metrics.keys()]
    bounds = {f"{name}_{end}" for name in bounded for end in ("low", "high")}
    shown = {
        name: "undefined" if value is None else f"{value:.4f}" if isinstance(value, float) else f"{value:,}"
        for name, value in sorted(metrics.items(), key=lambda item: not item[0].startswith(UNSEEN))
        if name not in bounds and meanings.get(name, "") is not None
    }
    for name in shown.keys() & bounded:
        shown[name] += f" (95% interval {metrics[f'{name}_low']:.4f} to {metrics[f'{name}_high']:.4f})"
    return shown


def chose_epoch(recipe: Mapping[str, Any]) -> bool:
    """Return whether a run evaluates before its end, and so has several epochs to choose from."""
    return 0 < recipe["eval_every"] * recipe.get("epoch_steps", 1) < length_of(recipe)


def length_of(recipe: Mapping[str, Any]) -> int:
    """Count a run's steps. A direct fit is one."""
    return recipe["steps"] or recipe["epochs"] * recipe["epoch_steps"] if "steps" in recipe else 1


@dataclass(frozen=True)
class Summary:
    folder: Path
    recipe: dict[str, Any]
    sizes: dict[str, int]
    history: list[Record]
    metrics: Record
    skipped: list[list[str]]
    meanings: dict[str, str | None]
    verdict: Verdict

    @classmethod
    def read(cls, folder: Path) -> Self:
        with _reading(folder / RECIPE):
            recipe = yaml.safe_load((folder / RECIPE).read_bytes())
            del recipe["format_version"]
        with _reading(folder / IDENTITY):
            identity = json.loads((folder / IDENTITY).read_bytes())
            sizes, meanings = identity["sizes"], COMMON_MEANINGS | identity.get("meanings", {})
        with _reading(folder / SKIPPED):
            listed = (folder / SKIPPED).read_text("utf-8", "replace") if (folder / SKIPPED).exists() else ""
            skipped = list(csv.reader(listed.splitlines(keepends=True)))[1:]
        with _reading(folder / HISTORY):
            history = list(read_history(folder))
        metrics = read_metrics(folder)
        meanings |= unseen_meanings(metrics)
        return cls(folder, recipe, sizes, history, metrics, skipped, meanings, Verdict.read(folder, metrics))

    @classmethod
    def by_name(cls, folders: Sequence[Path]) -> dict[str, Self]:
        """Read each run under its folder's name, or under more of its path where names repeat."""
        read = [cls.read(folder) for folder in dict.fromkeys(folders)]
        names = [run.folder.resolve().name for run in read]
        names = names if len(set(names)) == len(names) else distinct_endings([run.folder.resolve() for run in read])
        return dict(zip(names, read, strict=True))

    @cached_property
    def validated_on(self) -> list[tuple[int, str]]:
        return read_samples(self.folder, "val")

    def shown_metrics(self) -> dict[str, str]:
        return shown_metrics(self.metrics, self.meanings)

    def series(self, name: str) -> tuple[list[float], list[float]]:
        logged = [record for record in self.history if record.get(name) is not None]
        return [record["step"] for record in logged], [record[name] for record in logged]

    def facts(self) -> dict[str, str]:
        last = self.history[-1] if self.history else {}
        speeds = self.series("samples_per_second")[1]
        return {
            "task": self.recipe["task"],
            "steps taken": f"{last.get('step', 0):,} of {length_of(self.recipe):,}",
            "samples a second": f"{statistics.median(speeds):,.1f}" if speeds else "",
            "training samples": f"{self.sizes['train']:,}",
            "validation samples": f"{self.sizes['val']:,}",
            "files skipped or at fault": f"{len(self.skipped):,}",
            "steps skipped as non-finite": f"{last.get('skipped_steps', 0):,}",
        }


def side_by_side(tables: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {name: [table.get(name) for table in tables] for listed in tables for name in listed}


def findings(runs: Mapping[str, Summary]) -> list[str]:
    """Write a sentence about each further run, set against the first."""
    (first_name, first), *others = runs.items()
    return [f"{name} against {first_name}: {_finding(run, first)}" for name, run in others]


def as_text(metrics: Mapping[str, Mapping[str, str]], remarks: Sequence[str]) -> str:
    """Write the table of each model's metrics, and the remarks."""
    columns = {"": list(metrics), **side_by_side(list(metrics.values()))}
    rows = [[escape_controls(cell or "") for cell in (name, *cells)] for name, cells in columns.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*table, "", *map(escape_controls, remarks)])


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
    return describe_difference(estimate, other)


def describe_difference(estimate: Estimate, other: Estimate) -> str:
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
