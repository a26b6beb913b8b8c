"""The files of a run folder, and reading those that need no torch."""

import csv
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from treadle.errors import UserError

BEST = "best.safetensors"
LAST = "last.safetensors"
RECIPE = "recipe.yaml"
IDENTITY = "run.json"
MANIFEST = "manifest.jsonl"
HISTORY = "history.jsonl"
METRICS = "metrics.json"
VERDICT = "verdict.json"
SPLIT = "split.csv"
SKIPPED = "skipped.csv"
GROUPS = "groups.csv"
SHEET = "samples.jpg"
FIGURES = "figures"
REPORT = "report.html"
TENSORBOARD = "tensorboard"
WRITTEN = (
    *(BEST, LAST, RECIPE, IDENTITY, MANIFEST, HISTORY, METRICS, VERDICT, SPLIT, SKIPPED, GROUPS, REPORT),
    *(f"{FIGURES}/validation.json", f"{TENSORBOARD}/events.out.tfevents.*", "checkpoints/step-*.pt"),
    *("checkpoints/step-*.damaged", "checkpoints/frozen.safetensors"),
)
"""Patterns for all that any job's run may replace or delete."""

Record = dict[str, float]


def is_run(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return {"format_version", "job", "recipe"} <= set(json.loads((folder / IDENTITY).read_bytes()))
    return False


def read_history(run: Path, until: float = float("inf")) -> Iterator[Record]:
    """Read the records up to step `until`. A line that a kill cut short ends them."""
    with suppress(FileNotFoundError, ValueError), (run / HISTORY).open("rb") as lines:
        for record in map(json.loads, lines):
            if record["step"] > until:
                return
            yield record


def read_samples(run: Path, side: str) -> list[tuple[int, str]]:
    """Read the digest and label of each sample on the side train or val, in order. Empty without a whole manifest."""
    with suppress(OSError, ValueError, KeyError, TypeError), (run / MANIFEST).open("rb") as lines:
        return [
            (int(entry["digest"], 16), entry["label"]) for entry in map(json.loads, lines) if entry["split"] == side
        ]
    return []


def read_groups(run: Path) -> dict[int, int] | None:
    """Read the group of each training file that is not its own, by digest. None where the list is lost."""
    with (
        suppress(OSError, ValueError, csv.Error),
        (run / GROUPS).open(encoding="utf-8", errors="replace", newline="") as file,
    ):
        _, *rows = csv.reader(file)
        return {int(digest, 16): int(group, 16) for _, group, digest in rows}
    return None


def read_metrics(run: Path) -> Record:
    try:
        return dict(json.loads((run / METRICS).read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError):
        raise UserError(f"{run / METRICS} is damaged. Run the training command again, which rebuilds it.") from None
