"""`architecture.json`, the genotypes that DARTS papers print, and what an architecture costs."""

import ast
import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator
from torch import Tensor, nn

from treadle.errors import UserError, did_you_mean, require_known_format
from treadle.nn.cells.spaces import NONE, SPACES, Cell, Cells, Edge, Space
from treadle.nn.cells.stack import OPERATIONS, CellModule, CellStack, StackShape, edge_name, every_operation

FORMAT_VERSION = 1
FILE = "architecture.json"
MOST_CHARACTERS = 100_000
Depth = Annotated[int, Field(ge=3, le=200)]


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


class Architecture(BaseModel):
    """A cell lists its nodes, and a node its edges as (operation, input). The rest says how a search saw it.

    `parameters` and `flops` hold for `cells`, `channels` and `size`, which retraining takes by default.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")
    format_version: int = FORMAT_VERSION
    space: Literal["darts", "nas-bench-201"] = "darts"
    normal: tuple[tuple[Edge, ...], ...]
    normal_concat: tuple[int, ...]
    reduce: tuple[tuple[Edge, ...], ...] = ()
    reduce_concat: tuple[int, ...] = ()
    cells: Depth | None = None
    channels: PositiveInt | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    parameters: int | None = None
    flops: int | None = None
    search: dict[str, Any] = {}

    @classmethod
    def of(cls, space: Space, cells: Cells, /, **rest: Any) -> Self:
        parts = {
            name: part for kind, c in cells.items() for name, part in ((kind, c.nodes), (f"{kind}_concat", c.concat))
        }
        return cls.model_validate({"space": space.name, **parts, **rest})

    def to_cells(self) -> Cells:
        return {kind: Cell(getattr(self, kind), getattr(self, f"{kind}_concat")) for kind in SPACES[self.space].kinds}

    def to_json(self) -> str:
        """Write the architecture as JSON, one entry a line."""
        entries = self.model_dump(mode="json", exclude={"reduce", "reduce_concat"} if not self.reduce else None)
        return "{\n" + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items()) + "\n}\n"

    @model_validator(mode="after")
    def _wired(self) -> Self:
        space = SPACES[self.space]
        known = [*OPERATIONS, *[NONE] * (NONE in space.choosable)]
        for kind, cell in self.to_cells().items():
            for node, edges in enumerate(cell.nodes):
                if not edges or len(set(edges)) < len(edges):
                    raise ValueError(f"{kind}[{node}] needs edges, and none of them twice")
                for place, (operation, source) in enumerate(edges):
                    if operation not in known:
                        raise ValueError(
                            f"{kind}[{node}][{place}] has no operation {operation}.{did_you_mean(operation, known)}"
                        )
                    if not 0 <= source < space.inputs + node:
                        raise ValueError(f"{kind}[{node}][{place}] takes input {source}, which does not come before it")
            states = range(space.inputs, space.inputs + len(cell.nodes))
            if not cell.concat or not set(cell.concat) <= set(states) or (space.inputs == 1 and len(cell.concat) > 1):
                raise ValueError(f"{kind}_concat should name nodes of {kind}, numbered from {space.inputs}")
        return self


def read(source: str) -> Architecture:
    """Read an architecture from a search's folder, a file, or the text of a genotype."""
    text, name = source, "The genotype"
    if "Genotype(" not in source.replace(" ", ""):
        path, name = Path(source).expanduser(), source
        try:
            with (path / FILE if path.is_dir() else path).open(encoding="utf-8-sig") as file:
                text = file.read(MOST_CHARACTERS + 1)
        except (OSError, ValueError) as error:
            raise UserError(f"--network {source} is not linear, a genotype or a readable {FILE} ({error}).") from None
    try:
        if len(text) > MOST_CHARACTERS:
            raise ValueError(f"it is longer than {MOST_CHARACTERS:,} characters")
        content = json.loads(text) if text.lstrip().startswith("{") else _genotype(text)
        require_known_format(content.get("format_version", FORMAT_VERSION), FORMAT_VERSION, name)
        return Architecture.model_validate(content)
    except ValidationError as errors:
        first = errors.errors()[0]
        entry = "".join(f"[{part}]" if index else str(part) for index, part in enumerate(first["loc"]))
        problem = f"{entry}: {first['msg']}" if entry else first["msg"].removeprefix("Value error, ")
    except (ValueError, SyntaxError, TypeError, RecursionError) as error:
        problem = str(error)
    raise UserError(f"{name} is not a valid architecture: {problem.rstrip('.')}{'' if problem.endswith('?') else '.'}")


def _genotype(text: str) -> dict[str, Any]:
    """Read `NAME = Genotype(normal=[...], ...)` as data. Nothing in it is run."""
    match ast.parse(text.strip()).body:
        case [ast.Expr(value=call) | ast.Assign(value=call)] if isinstance(call, ast.Call) and not call.args:
            content = {str(keyword.arg): _literal(keyword.value, keyword.arg) for keyword in call.keywords}
        case _:
            raise ValueError("expected Genotype(normal=..., normal_concat=..., reduce=..., reduce_concat=...)")
    for kind in ("normal", "reduce"):
        # The original lists edges in one row, two to a node; later code groups them already.
        if (edges := content.get(kind)) and isinstance(edges[0], tuple | list) and isinstance(edges[0][0], str):
            if len(edges) % 2:
                raise ValueError(f"{kind} has an odd number of edges")
            content[kind] = [edges[start : start + 2] for start in range(0, len(edges), 2)]
    return content


def _literal(node: ast.expr, entry: str | None) -> Any:
    try:
        match node:
            case ast.Call(func=ast.Name(id="range"), args=[start, stop]):
                return list(range(ast.literal_eval(start), ast.literal_eval(stop))[:100])
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f"{entry} should be a plain list or a range") from None
