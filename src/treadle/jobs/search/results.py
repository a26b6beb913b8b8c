"""What a search leaves in its folder: the architecture, its drawing and the history of the choice."""

import json
from collections.abc import Callable
from pathlib import Path as Location
from typing import Any

import torch

from treadle import files
from treadle.engine import distributed
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.jobs.search import drawing
from treadle.jobs.search.decisions import Path, Preferences
from treadle.jobs.search.recipe import SearchRecipe
from treadle.jobs.search.supernet import Supernet
from treadle.messages import log
from treadle.nn.cells import architecture
from treadle.nn.cells.architecture import Architecture
from treadle.nn.cells.costs import Costs
from treadle.nn.cells.spaces import NORMAL
from treadle.report import figures
from treadle.report.figures import Drawing

CHOICES = "choices.jsonl"
DRAWING = "cells.svg"


class Choose(Extension):
    """After each epoch, derives the architecture that the search would choose now, and has the supernet run it."""

    state_key = "Choose"

    def __init__(
        self,
        recipe: SearchRecipe,
        grouped: bool,
        supernet: Supernet,
        preferences: Callable[[], Preferences],
        costs: Costs,
        calibrate: Callable[[Path], None] | None = None,
    ) -> None:
        self._recipe, self._supernet, self._preferences = recipe, supernet, preferences
        self._grouped, self._costs, self._calibrate = grouped, costs, calibrate
        self._choices: list[str] = []

    def before_training(self, loop: Loop) -> None:
        self._write_history(self._recipe.out)

    def after_epoch(self, loop: Loop) -> None:
        preferences = self._preferences()
        path = self._supernet.decisions.favourite(preferences, self._recipe.max_skips)
        self._supernet.choice.copy_(torch.tensor(path))
        if self._calibrate:
            self._calibrate(path)
        chosen = self._chosen()
        loop.record["choice/skips"] = chosen.to_cells()[NORMAL].skips()
        cells = chosen.model_dump(
            mode="json", include={"normal", "reduce", "parameters", "flops"}, exclude_defaults=True
        )
        likings = [liking.round(4).tolist() for liking in preferences]
        self._choices.append(json.dumps({"step": loop.step, "epoch": loop.epoch, **cells, "preferences": likings}))
        self._write_history(self._recipe.out)

    def before_save(self, loop: Loop) -> None:
        if self._choices and distributed.is_main():
            space = self._supernet.decisions.space
            cells = Drawing(title="The cells", svg=drawing.svg(space, self._chosen().to_cells()))
            figures.save(
                self._recipe.out, "search", [cells, *drawing.charts(space, list(map(json.loads, self._choices)))]
            )

    def after_training(self, loop: Loop) -> None:
        chosen, run = self._chosen(), self._recipe.out
        if distributed.is_main():
            files.write(run / architecture.FILE, chosen.to_json())
            files.write(run / DRAWING, drawing.svg(self._supernet.decisions.space, chosen.to_cells()))
        normal = chosen.to_cells()[NORMAL]
        if 2 * normal.skips() >= (edges := sum(map(len, normal.nodes))):
            log.warning(
                f"The normal cell has collapsed: {normal.skips()} of its {edges} edges are skip connections, and such "
                "cells retrain poorly. Search again with --max-skips 2, or for fewer epochs."
            )
        log.info(f"Found {run / architecture.FILE}: {chosen.parameters:,} parameters, {chosen.flops:,} FLOPs.")

    def _chosen(self) -> Architecture:
        recipe, decisions = self._recipe, self._supernet.decisions
        cells = decisions.cells(self._supernet.choice.tolist())
        search = {name: getattr(recipe, name) for name in ("method", "second_order", "seed", "val_fraction")}
        search["grouped"] = self._grouped
        shape = {"cells": recipe.cells, "channels": recipe.channels, "size": recipe.size}
        return Architecture.of(decisions.space, cells, **shape, **self._costs(cells)._asdict(), search=search)

    def _write_history(self, run: Location) -> None:
        if distributed.is_main():
            files.write(run / CHOICES, "".join(f"{line}\n" for line in self._choices))

    def state_dict(self) -> dict[str, Any]:
        return {"choices": self._choices}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._choices = state["choices"]
