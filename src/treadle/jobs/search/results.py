"""What a search leaves in its folder: the architecture, its drawing and the history of the choice."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path as Location
from typing import Any

import numpy as np
import torch

from treadle import files
from treadle.engine import distributed
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.jobs.search.recipe import SearchRecipe
from treadle.jobs.search.supernet import Path, Preferences, Supernet
from treadle.messages import log
from treadle.nn.cells import architecture
from treadle.nn.cells.architecture import Architecture, Costs
from treadle.nn.cells.spaces import NONE, NORMAL, Cell, Cells, Space
from treadle.report import figures
from treadle.report.figures import Chart, Drawing, points

SPACING, MARGIN, CELL_HEIGHT, RISE_PER_STATE = 170, 70, 330, 25
COLOURS = {"conv": "#1f6fb2", "pool": "#2e8b57", "skip": "#b2561f"}

CHOICES = "choices.jsonl"
DRAWING = "cells.svg"


def charts(space: Space, choices: list[dict[str, Any]]) -> list[Chart]:
    """Make charts from the lines of `choices.jsonl`."""
    epochs, edges = [choice["epoch"] for choice in choices], len(space.kinds) * len(space.edges())
    chosen = [Counter(edge[0] for kind in space.kinds for node in choice[kind] for edge in node) for choice in choices]
    likings = np.array([choice["preferences"][:edges] for choice in choices]).mean(axis=1)
    kept = {name: points(epochs, [counts[name] for counts in chosen]) for name in space.choosable}
    liked = {name: points(epochs, liking) for name, liking in zip(space.choosable, likings.T, strict=True)}
    return [
        Chart(title="Edges with each operation", x="epoch", series=kept),
        Chart(title="Mean preference for each operation", x="epoch", series=liked),
    ]


def svg(space: Space, cells: Cells) -> str:
    """Draw the cells. States stand in a row, and each edge is an arc that carries its operation's name."""
    width, height = 2 * MARGIN + SPACING * (space.inputs + space.nodes - 1), CELL_HEIGHT * len(cells)
    groups = (
        f'<g transform="translate({MARGIN} {(index + 0.5) * CELL_HEIGHT})">{"".join(_shapes(space, kind, cell))}</g>'
        for index, (kind, cell) in enumerate(cells.items())
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        f'font-size="13" text-anchor="middle"><rect width="100%" height="100%" fill="white"/>{"".join(groups)}</svg>\n'
    )


def _shapes(space: Space, kind: str, cell: Cell) -> Iterator[str]:
    yield f'<text x="0" y="{30 - CELL_HEIGHT / 2}" font-size="16" font-weight="bold">{kind} cell</text>'
    for node, edges in enumerate(cell.nodes, space.inputs):
        for place, (operation, source) in enumerate(edges):
            if operation != NONE:
                # Longer edges arc higher, and a node's edges take alternate sides, so that labels do not meet.
                rise = (10 + RISE_PER_STATE * (node - source)) * (1 if place % 2 else -1)
                start, end = source * SPACING, node * SPACING
                colour = next(colour for word, colour in COLOURS.items() if word in operation)
                yield f'<path d="M{start} 0Q{(start + end) / 2} {2 * rise} {end} 0" fill="none" stroke="{colour}"/>'
                baseline = rise + (14 if rise > 0 else -5)
                yield f'<text x="{(start + end) / 2}" y="{baseline}" fill="{colour}">{operation}</text>'
    for state in range(space.inputs + len(cell.nodes)):
        role = "input" if state < space.inputs else "output" if state in cell.concat else "node"
        fill = {"input": "#eeeeee", "output": "#ffe9a8", "node": "white"}[role]
        yield f'<rect x="{state * SPACING - 34}" y="-14" width="68" height="28" rx="8" fill="{fill}" stroke="#555"/>'
        yield f'<text x="{state * SPACING}" y="5">{role} {state}</text>'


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
            cells = Drawing(title="The cells", svg=svg(space, self._chosen().to_cells()))
            figures.save(self._recipe.out, "search", [cells, *charts(space, list(map(json.loads, self._choices)))])

    def after_training(self, loop: Loop) -> None:
        chosen, run = self._chosen(), self._recipe.out
        if distributed.is_main():
            files.write(run / architecture.FILE, chosen.to_json())
            files.write(run / DRAWING, svg(self._supernet.decisions.space, chosen.to_cells()))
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
