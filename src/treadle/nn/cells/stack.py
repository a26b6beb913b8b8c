"""A stack of cells. The same class is a found network, with one operation per edge, and a supernet with all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.nn.cells.spaces import DARTS, NONE, NORMAL, REDUCE, SKIP, Cell, Cells, Edge, Space

Mixtures = Mapping[str, Tensor]
"""For each kind of cell, a weight for each of the space's edges and operations."""


def relu_conv_norm(inputs: int, outputs: int, kernel: int, stride: int, affine: bool) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(nn.ReLU(), convolution, nn.BatchNorm2d(outputs, affine=affine))


class Halve(nn.Module):
    """A skip connection at stride 2: two pointwise convolutions, one pixel apart, so that more pixels are seen."""

    def __init__(self, inputs: int, outputs: int, affine: bool) -> None:
        super().__init__()
        self.even = nn.Conv2d(inputs, outputs // 2, 1, bias=False)
        self.odd = nn.Conv2d(inputs, outputs - outputs // 2, 1, bias=False)
        self.norm = nn.BatchNorm2d(outputs, affine=affine)

    def forward(self, x: Tensor) -> Tensor:
        x = x.relu()
        halves = self.even(x[:, :, ::2, ::2]), self.odd(F.pad(x, (0, 1, 0, 1))[:, :, 1::2, 1::2])
        return self.norm(torch.cat(halves, 1))


def _skip(channels: int, stride: int, affine: bool) -> nn.Module:
    return nn.Identity() if stride == 1 else Halve(channels, channels, affine)


def _pool(pool: Callable[..., nn.Module], channels: int, stride: int, affine: bool) -> nn.Module:
    # In a supernet, which has no affine norms, a pool is normalised so that it does not outweigh its rivals.
    return pool(3, stride, 1) if affine else nn.Sequential(pool(3, stride, 1), nn.BatchNorm2d(channels, affine=False))


def _depthwise(kernel: int, dilation: int, channels: int, stride: int, affine: bool) -> nn.Module:
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(channels, channels, kernel, stride, dilation * (kernel // 2), dilation, groups=channels, bias=False),
        nn.Conv2d(channels, channels, 1, bias=False),
        nn.BatchNorm2d(channels, affine=affine),
    )


def _separable(kernel: int, channels: int, stride: int, affine: bool) -> nn.Module:
    return nn.Sequential(_depthwise(kernel, 1, channels, stride, affine), _depthwise(kernel, 1, channels, 1, affine))


def _plain(kernel: int, channels: int, stride: int, affine: bool) -> nn.Module:
    return relu_conv_norm(channels, channels, kernel, stride, affine)


OPERATIONS: dict[str, Callable[[int, int, bool], nn.Module]] = {
    SKIP: _skip,
    "max_pool_3x3": partial(_pool, nn.MaxPool2d),
    "avg_pool_3x3": partial(_pool, partial(nn.AvgPool2d, count_include_pad=False)),
    "sep_conv_3x3": partial(_separable, 3),
    "sep_conv_5x5": partial(_separable, 5),
    "sep_conv_7x7": partial(_separable, 7),
    "dil_conv_3x3": partial(_depthwise, 3, 2),
    "dil_conv_5x5": partial(_depthwise, 5, 2),
    "nor_conv_1x1": partial(_plain, 1),
    "nor_conv_3x3": partial(_plain, 3),
}
"""By name, a function of channels, stride and whether norms are affine. `none` has no module."""


@dataclass(frozen=True)
class StackShape:
    """`cells` counts those in the stack; the ones a third and two thirds of the way along halve the sides."""

    cells: int
    channels: int

    @property
    def reductions(self) -> tuple[int, int]:
        return self.cells // 3, 2 * self.cells // 3


def every_operation(space: Space, operations: Sequence[str]) -> Cells:
    """Return the cells of a supernet."""
    nodes = tuple(
        tuple(Edge(name, source) for source in range(space.inputs + node) for name in operations)
        for node in range(space.nodes)
    )
    return dict.fromkeys(space.kinds, Cell(nodes, space.concat))


class CellModule(nn.Module):
    """`entries` bring the previous cells' outputs to this one's channels."""

    def __init__(self, kind: str, cell: Cell, entries: list[nn.Module], channels: int, affine: bool) -> None:
        super().__init__()
        self.kind, self.cell, self.entries = kind, cell, nn.ModuleList(entries)
        self.edges = nn.ModuleDict()
        for node, edges in enumerate(cell.nodes):
            for edge in edges:
                stride = 2 if kind == REDUCE and edge.source < len(entries) else 1
                if edge.operation != NONE:
                    self.edges[edge_name(node, edge)] = OPERATIONS[edge.operation](channels, stride, affine)

    def forward(
        self, previous: list[Tensor], path: Cells | None, mixtures: Mixtures | None, drop: Tensor | None
    ) -> Tensor:
        states = [entry(x) for entry, x in zip(self.entries, previous[-len(self.entries) :], strict=True)]
        # One unbind, where indexing for each edge would cost a kernel in both passes.
        weights = iter(mixtures[self.kind].flatten().unbind()) if mixtures else None
        for node, edges in enumerate((path[self.kind] if path else self.cell).nodes):
            outputs = []
            for edge in edges:
                weight = next(weights) if weights else None
                if edge.operation != NONE:
                    operation = self.edges[edge_name(node, edge)]
                    output = operation(states[edge.source])
                    if drop is not None and not isinstance(operation, nn.Identity):
                        output = _drop_path(output, drop)
                    outputs.append(output if weight is None else output * weight)
            states.append(sum(outputs[1:], outputs[0]) if outputs else states[0] * 0)
        return torch.cat([states[number] for number in self.cell.concat], 1)


def edge_name(node: int, edge: Edge) -> str:
    return f"{node}-{edge.source}-{edge.operation}"


def _drop_path(output: Tensor, rate: Tensor) -> Tensor:
    kept = torch.rand(len(output), 1, 1, 1, device=output.device) >= rate
    return output * (kept / (1 - rate)).to(output.dtype)


class Residual(nn.Module):
    """NAS-Bench-201's fixed block between stages."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            relu_conv_norm(inputs, outputs, 3, 2, True), relu_conv_norm(outputs, outputs, 3, 1, True)
        )
        self.shortcut = nn.Sequential(nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(inputs, outputs, 1, bias=False))

    def forward(self, previous: list[Tensor], *_: object) -> Tensor:
        return self.body(previous[-1]) + self.shortcut(previous[-1])


class CellStack(nn.Module):
    """From normalised images to `width` pooled features, and the map of `middle_width` after the second reduction.

    A call runs the part of the cells that `path` names, or weighs their edges by `mixtures`, or else runs all.
    `drop` is the rate of drop path.
    """

    def __init__(self, space: Space, cells: Cells, shape: StackShape, affine: bool = True) -> None:
        super().__init__()
        channels = shape.channels
        widths = [3 * channels if space == DARTS else channels] * 2
        self.stem = nn.Sequential(nn.Conv2d(3, widths[0], 3, padding=1, bias=False), nn.BatchNorm2d(widths[0]))
        self.cells = nn.ModuleList()
        for index in range(shape.cells):
            kind = REDUCE if index in shape.reductions else NORMAL
            channels *= 2 if kind == REDUCE else 1
            if kind not in cells:
                self.cells.append(Residual(widths[-1], channels))
            elif space == DARTS:
                follows_reduction = index - 1 in shape.reductions
                older = (
                    Halve(widths[-2], channels, affine)
                    if follows_reduction
                    else relu_conv_norm(widths[-2], channels, 1, 1, affine)
                )
                entries = [older, relu_conv_norm(widths[-1], channels, 1, 1, affine)]
                self.cells.append(CellModule(kind, cells[kind], entries, channels, affine))
            else:
                self.cells.append(CellModule(kind, cells[kind], [nn.Identity()], channels, affine))
            widths.append(channels * (len(cells[kind].concat) if kind in cells else 1))
        self.finish = nn.Identity() if space == DARTS else nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU())
        self._middle = shape.reductions[1] + 2
        self.width, self.middle_width = widths[-1], widths[self._middle]

    def forward(
        self, images: Tensor, path: Cells | None = None, mixtures: Mixtures | None = None, drop: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        outputs = [self.stem(images)] * 2
        for cell in self.cells:
            outputs.append(cell(outputs, path, mixtures, drop))
        return self.finish(outputs[-1]).mean((2, 3)), outputs[self._middle]


def auxiliary_head(inputs: int, classes: int) -> nn.Module:
    """Build the auxiliary head: DARTS's, with its pooling made to fit any input size."""
    return nn.Sequential(
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Conv2d(inputs, 128, 1, bias=False),
        nn.BatchNorm2d(128),
        nn.ReLU(),
        nn.Conv2d(128, 768, 2, bias=False),
        nn.BatchNorm2d(768),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(768, classes),
    )
