"""A search's pictures: its cells, and how its choice moved."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from treadle.nn.cells.spaces import NONE, Cell, Cells, Space
from treadle.report.figures import Chart, points

SPACING, MARGIN, CELL_HEIGHT, RISE_PER_STATE = 170, 70, 330, 25
COLOURS = {"conv": "#1f6fb2", "pool": "#2e8b57", "skip": "#b2561f"}


def charts(space: Space, choices: list[dict[str, Any]]) -> list[Chart]:
    """From the lines of `choices.jsonl`."""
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
    """States stand in a row, and each edge is an arc that carries its operation's name."""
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
