"""Parameters and FLOPs of an architecture. FLOPs are multiply-adds for one image, as the literature counts them."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor, nn

from treadle.nn.cells.spaces import Cells, Space
from treadle.nn.cells.stack import CellModule, CellStack, StackShape, edge_name, every_operation


class Cost(NamedTuple):
    parameters: int
    flops: int


class Costs:
    """A network costs its fixed layers plus its edges, so one pass through a supernet prices every architecture."""

    def __init__(self, space: Space, shape: StackShape, size: tuple[int, int], classes: int) -> None:
        with torch.device("meta"):
            stack = CellStack(space, every_operation(space, space.choosable), shape).eval()
        flops: Counter[nn.Module] = Counter()

        def count(layer: nn.Module, _: object, output: Tensor) -> None:
            flops[layer] = output[0].numel() * next(layer.parameters())[0].numel()

        for layer in stack.modules():
            if isinstance(layer, nn.Conv2d):
                layer.register_forward_hook(count)
        stack(torch.empty(1, 3, *size[::-1], device="meta"))

        def price(module: nn.Module) -> Tensor:
            return torch.tensor([sum(p.numel() for p in module.parameters()), sum(flops[m] for m in module.modules())])

        self._edges: dict[tuple[str, str], Tensor] = {}
        for cell in (cell for cell in stack.cells if isinstance(cell, CellModule)):
            for name, module in cell.edges.items():
                self._edges[cell.kind, name] = price(module) + self._edges.get((cell.kind, name), 0)
        head = torch.tensor([stack.width + 1, stack.width]) * classes
        self._fixed = price(stack) + head - sum(self._edges.values())

    def __call__(self, cells: Cells) -> Cost:
        names = [
            (kind, edge_name(node, e))
            for kind, cell in cells.items()
            for node, edges in enumerate(cell.nodes)
            for e in edges
        ]
        return Cost(
            *torch.stack([self._fixed, *(self._edges[name] for name in names if name in self._edges)]).sum(0).tolist()
        )
