"""A space as a row of categorical decisions, which is all that the sampling methods know of it.

A path makes each decision: an operation for every possible edge and, where a node keeps only some of its edges,
which those are.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from treadle.nn.cells.spaces import NORMAL, SKIP, Cell, Cells, Edge, Space

Path = tuple[int, ...]
Preferences = list[NDArray[np.float64]]
"""For each decision, how much each of its options is liked."""


class Decisions:
    def __init__(self, space: Space) -> None:
        self.space = space
        self._edges = [(kind, *edge) for kind in space.kinds for edge in space.edges()]
        self._nodes = [(kind, node) for kind in space.kinds for node in range(space.nodes)]
        self._sources = [
            list(combinations(range(space.inputs + node), space.edges_per_node or space.inputs + node))
            for _, node in self._nodes
        ]
        self.sizes = [len(space.choosable)] * len(self._edges) + [len(options) for options in self._sources]

    def cells(self, path: Sequence[int]) -> Cells:
        operation = {edge: self.space.choosable[choice] for edge, choice in zip(self._edges, path, strict=False)}
        nodes: dict[str, list[tuple[Edge, ...]]] = {kind: [] for kind in self.space.kinds}
        for (kind, node), options, choice in zip(self._nodes, self._sources, path[len(self._edges) :], strict=True):
            nodes[kind].append(tuple(Edge(operation[kind, node, source], source) for source in options[choice]))
        return {kind: Cell(tuple(edges), self.space.concat) for kind, edges in nodes.items()}

    def from_mixtures(self, mixtures: NDArray[np.float64]) -> Preferences:
        """From DARTS's weights for each kind, edge and operation. A node prefers the edges with the strongest."""
        columns = [self.space.operations.index(name) for name in self.space.choosable]
        operations = list(mixtures.reshape(len(self._edges), -1)[:, columns])
        strength = {edge: liking.max() for edge, liking in zip(self._edges, operations, strict=True)}
        return operations + [
            np.array([sum(strength[kind, node, source] for source in sources) for sources in options])
            for (kind, node), options in zip(self._nodes, self._sources, strict=True)
        ]

    def favourite(self, preferences: Preferences, max_skips: int | None) -> Path:
        """The best liked path. Past `max_skips`, the least liked skip connections give way to their runners-up."""
        path = [int(liking.argmax()) for liking in preferences]
        nodes, skip = self.cells(path)[NORMAL].nodes, self.space.choosable.index(SKIP)
        kept = {(NORMAL, node, edge.source) for node, edges in enumerate(nodes) for edge in edges}
        skips = [index for index, edge in enumerate(self._edges) if edge in kept and path[index] == skip]
        skips.sort(key=lambda index: -preferences[index][skip])
        for index in [] if max_skips is None else skips[max_skips:]:
            path[index] = next(int(o) for o in np.argsort(-preferences[index], kind="stable") if o != skip)
        return tuple(path)
