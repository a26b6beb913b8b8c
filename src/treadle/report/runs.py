"""What a run folder says about its run, finished or not."""

import csv
import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from treadle.errors import UserError
from treadle.run_folder import IDENTITY, RECIPE, SKIPPED, Record, read_history, read_metrics


@dataclass(frozen=True)
class Summary:
    folder: Path
    recipe: dict[str, Any]
    sizes: dict[str, int]
    history: list[Record]
    metrics: Record
    skipped: list[list[str]]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            recipe = yaml.safe_load((folder / RECIPE).read_bytes())
            sizes = json.loads((folder / IDENTITY).read_bytes())["sizes"]
            listed = (folder / SKIPPED).read_text("utf-8", "replace") if (folder / SKIPPED).exists() else ""
            del recipe["format_version"]
            skipped = list(csv.reader(listed.splitlines(keepends=True)))[1:]
            return cls(folder, recipe, sizes, list(read_history(folder)), read_metrics(folder), skipped)
        except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError):
            raise UserError(
                f"{folder} has no readable {RECIPE} and {IDENTITY}. Give the folder that a run had as its --out."
            ) from None

    def series(self, name: str) -> tuple[list[float], list[float]]:
        logged = [record for record in self.history if record.get(name) is not None]
        return [record["step"] for record in logged], [record[name] for record in logged]

    def facts(self) -> dict[str, str]:
        last = self.history[-1] if self.history else {}
        length = self.recipe["steps"] or self.recipe["epochs"] * self.recipe["epoch_steps"]
        speeds = self.series("samples_per_second")[1]
        return {
            "task": self.recipe["task"],
            "steps taken": f"{last.get('step', 0):,} of {length:,}",
            "samples a second": f"{statistics.median(speeds):,.1f}" if speeds else "",
            "training samples": f"{self.sizes['train']:,}",
            "validation samples": f"{self.sizes['val']:,}",
            "files skipped or at fault": f"{len(self.skipped):,}",
            "steps skipped as non-finite": f"{last.get('skipped_steps', 0):,}",
        }
