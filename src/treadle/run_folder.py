"""The files of a run folder, and reading those that need no torch."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

BEST = "best.safetensors"
LAST = "last.safetensors"
RECIPE = "recipe.yaml"
IDENTITY = "run.json"
MANIFEST = "manifest.jsonl"
HISTORY = "history.jsonl"
METRICS = "metrics.json"
SPLIT = "split.csv"
SKIPPED = "skipped.csv"
FIGURES = "figures"
REPORT = "report.html"

Record = dict[str, float]


def read_history(run: Path, until: float = float("inf")) -> Iterator[Record]:
    """The records up to step `until`. A line that a kill cut short ends them."""
    with suppress(FileNotFoundError, ValueError), (run / HISTORY).open("rb") as lines:
        for record in map(json.loads, lines):
            if record["step"] > until:
                return
            yield record


def read_metrics(run: Path) -> Record:
    return json.loads((run / METRICS).read_bytes()) if (run / METRICS).exists() else {}
