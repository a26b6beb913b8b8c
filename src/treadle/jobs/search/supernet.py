"""The network that holds every architecture of a space, and the space as a row of decisions."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from treadle.jobkit.spec import Spec
from treadle.nn.backbone import Backbone
from treadle.nn.cells.spaces import NORMAL, SKIP, SPACES, Cell, Cells, Edge, Space
from treadle.nn.cells.stack import CellStack, StackShape, every_operation
from treadle.nn.network import Network

Path = tuple[int, ...]
Preferences = list[NDArray[np.float64]]
"""For each decision, how much each of its options is liked."""


class Decisions:
    """A space as a row of categorical decisions, which is all that the sampling methods know of it.

    A path makes each decision: an operation for every possible edge and, where a node keeps only some of its edges,
    which those are.
    """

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
        """Derive the cells from DARTS's weights for each kind, edge and operation.

        A node prefers the edges with the strongest.
        """
        columns = [self.space.operations.index(name) for name in self.space.choosable]
        operations = list(mixtures.reshape(len(self._edges), -1)[:, columns])
        strength = {edge: liking.max() for edge, liking in zip(self._edges, operations, strict=True)}
        return operations + [
            np.array([sum(strength[kind, node, source] for source in sources) for sources in options])
            for (kind, node), options in zip(self._nodes, self._sources, strict=True)
        ]

    def favourite(self, preferences: Preferences, max_skips: int | None) -> Path:
        """Choose the best liked path.

        Past `max_skips`, the least liked skip connections give way to their runners-up.
        """
        path = [int(liking.argmax()) for liking in preferences]
        nodes, skip = self.cells(path)[NORMAL].nodes, self.space.choosable.index(SKIP)
        kept = {(NORMAL, node, edge.source) for node, edges in enumerate(nodes) for edge in edges}
        skips = [index for index, edge in enumerate(self._edges) if edge in kept and path[index] == skip]
        skips.sort(key=lambda index: -preferences[index][skip])
        for index in [] if max_skips is None else skips[max_skips:]:
            path[index] = next(int(o) for o in np.argsort(-preferences[index], kind="stable") if o != skip)
        return tuple(path)


class SupernetSpec(Spec):
    """A `mixed` supernet weighs all operations, as DARTS does. Any other runs one path."""

    space: Literal["darts", "nas-bench-201"]
    cells: int
    channels: int
    mixed: bool


class Supernet(Network):
    """From RGB between 0 and 1 to a logit per class. `choice` is the path that the search has chosen so far."""

    class_weights = ("head.",)
    choice: Tensor

    def __init__(self, spec: SupernetSpec) -> None:
        super().__init__()
        space = SPACES[spec.space]
        self.decisions = Decisions(space)
        # Affine norms could scale an operation up as its weight in the mixture falls.
        stack = CellStack(
            space, every_operation(space, space.operations), StackShape(spec.cells, spec.channels), affine=False
        )
        self.backbone: Backbone = Backbone(stack, spec.preprocessing)
        self.head = nn.Linear(stack.width, len(spec.classes))
        logits = 1e-3 * torch.randn(len(space.kinds), len(space.edges()), len(space.operations))
        self.logits = nn.Parameter(logits) if spec.mixed else None
        self.register_buffer("choice", torch.zeros(len(self.decisions.sizes), dtype=torch.int64))
        self.path: Cells | None = None
        """The path to run in place of `choice`."""

    def weights(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter is not self.logits]

    def head_parameters(self) -> Iterator[nn.Parameter]:
        """Name no head. Nothing here is pretrained, so all weights share one rate."""
        return iter(())

    def forward(self, images: Tensor) -> Tensor:
        if self.logits is None:
            route = {"path": self.path or self.decisions.cells(self.choice.tolist())}
        else:
            route = {"mixtures": dict(zip(self.decisions.space.kinds, self.logits.softmax(-1), strict=True))}
        return self.head(self.backbone.encode(images, **route)[0])

    @torch.no_grad()
    def recalibrate(self, batches: Iterable[Tensor]) -> None:
        """Give the current path's BatchNorms the statistics of `batches`, in place of those of all paths mixed.

        Training never reads running statistics, so this needs no copy of the network.
        """
        norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]
        usual = norms[0].momentum
        self.train()
        for seen, images in enumerate(batches, 1):
            for norm in norms:
                norm.momentum = 1 / seen
            self(images)
        for norm in norms:
            norm.momentum = usual
