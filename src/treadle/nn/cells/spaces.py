"""The search spaces, and an architecture as a point in one."""

from dataclasses import dataclass
from typing import NamedTuple

NONE, SKIP = "none", "skip_connect"
NORMAL, REDUCE = "normal", "reduce"


class Edge(NamedTuple):
    """`operation` applied to state number `source`. A cell's inputs are its first states, and each node the next."""

    operation: str
    source: int


@dataclass(frozen=True)
class Cell:
    """Each node is the sum of its edges. The cell's output is the states in `concat`, side by side."""

    nodes: tuple[tuple[Edge, ...], ...]
    concat: tuple[int, ...]

    def skips(self) -> int:
        return sum(edge.operation == SKIP for node in self.nodes for edge in node)


@dataclass(frozen=True)
class Space:
    """A node keeps `edges_per_node` of its possible edges, or all where that is None."""

    name: str
    kinds: tuple[str, ...]
    inputs: int
    nodes: int
    edges_per_node: int | None
    concat: tuple[int, ...]
    operations: tuple[str, ...]

    @property
    def choosable(self) -> tuple[str, ...]:
        """Where edges are chosen, leaving one out takes the place of `none`."""
        return tuple(name for name in self.operations if name != NONE or self.edges_per_node is None)

    def edges(self) -> list[tuple[int, int]]:
        """List every possible edge, as the number of its node and its source."""
        return [(node, source) for node in range(self.nodes) for source in range(self.inputs + node)]


DARTS = Space(
    "darts",
    kinds=(NORMAL, REDUCE),
    inputs=2,
    nodes=4,
    edges_per_node=2,
    concat=(2, 3, 4, 5),
    operations=(
        NONE,
        "max_pool_3x3",
        "avg_pool_3x3",
        SKIP,
        "sep_conv_3x3",
        "sep_conv_5x5",
        "dil_conv_3x3",
        "dil_conv_5x5",
    ),
)
NAS_BENCH_201 = Space(
    "nas-bench-201",
    kinds=(NORMAL,),
    inputs=1,
    nodes=3,
    edges_per_node=None,
    concat=(3,),
    operations=(NONE, SKIP, "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3"),
)
SPACES = {space.name: space for space in (DARTS, NAS_BENCH_201)}

Cells = dict[str, Cell]
"""An architecture: a cell of each of its space's kinds."""
