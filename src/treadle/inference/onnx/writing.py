"""A model as ONNX, checked in ONNX Runtime before it is written."""

import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from treadle import files
from treadle.errors import UserError, first_line
from treadle.inference.onnx.runtime import Session, is_exported, path_of_part, path_of_weights
from treadle.jobkit.graphs import Graph
from treadle.messages import log, silenced

OPSET = 18
# Protobuf ends at 2 GiB, which the graph shares with its weights.
MOST_BYTES_INSIDE = 2 * 10**9
NOISY_LOGGERS = ("torch.onnx", "torch.export", "torch._export", "onnxscript", "onnx_ir")

Shrink = Callable[[Mapping[str, Path]], Mapping[str, ir.Model]]
"""From each part's file, in a scratch folder, to a smaller form of it."""


def require_writable(graphs: list[Graph], out: Path) -> None:
    """Refuse to replace a file that is no export of Treadle's."""
    for path in (path_of_part(out, graph.part) for graph in graphs):
        files.require_own(path, is_exported)
        if not path.exists():
            files.require_own(path_of_weights(path), lambda _: False)


def write_onnx(
    network: nn.Module, graphs: list[Graph], metadata: dict[str, str], out: Path, shrink: Shrink | None = None
) -> list[Path]:
    """Write each graph, and return all the files."""
    with files.writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory(prefix="treadle-") as scratch:
        paths = {graph.part: path_of_part(Path(scratch, "float", out.name), graph.part) for graph in graphs}
        for graph in graphs:
            _save(_convert(network, graph), metadata, paths[graph.part])
            _require_agreement(network, graph, paths[graph.part])
        log.info("ONNX Runtime gives the same results as PyTorch.")
        if shrink:
            smaller = shrink(paths)
            paths = {part: Path(scratch, "smaller", path.name) for part, path in paths.items()}
            for graph in graphs:
                _save(smaller[graph.part], metadata, paths[graph.part])
                _require_finite(graph, paths[graph.part])
        made = [file for path in paths.values() for file in (path, path_of_weights(path)) if file.exists()]
        for path in reversed(made):  # So that no graph is there before its weights.
            with path.open("rb") as content, files.replacing(out.with_name(path.name)) as file:
                shutil.copyfileobj(content, file)
    return [out.with_name(path.name) for path in made]


def _save(model: ir.Model, metadata: dict[str, str], path: Path) -> None:
    model.metadata_props.clear()
    model.metadata_props.update(metadata)
    size = sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value is not None)
    path.parent.mkdir(exist_ok=True)
    ir.external_data.load_to_model(model)
    ir.save(model, path, external_data=path_of_weights(path).name if size > MOST_BYTES_INSIDE else None)


def _require_agreement(network: nn.Module, graph: Graph, path: Path) -> None:
    # Another batch, and other sides where they are free, than the graph was made with.
    inputs = noise(graph, batch=3, longer=graph.side_step)
    theirs = Session(path)([tensor.numpy() for tensor in inputs])
    with torch.no_grad():
        ours = [tensor.numpy() for tensor in _Computation(network, graph)(*inputs)]
    if not graph.agrees(ours, theirs):
        raise UserError("ONNX Runtime's results differ from PyTorch's, so nothing was written. Use another network.")


def _require_finite(graph: Graph, path: Path) -> None:
    outputs = Session(path)([tensor.numpy() for tensor in noise(graph, batch=1)])
    if not all(np.isfinite(output).all() for output in outputs):
        raise UserError("The smaller model's results are not finite, so nothing was written. Export it at full size.")


class _Computation(nn.Module):
    def __init__(self, network: nn.Module, graph: Graph) -> None:
        super().__init__()
        self.network, self._graph = network, graph  # The exporter looks for weights among the children.
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self._graph.compute(*inputs)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def noise(graph: Graph, batch: int, longer: int = 0) -> tuple[Tensor, ...]:
    generator = torch.Generator().manual_seed(0)
    shapes = ((*shape[:-1], shape[-1] + longer) for shape in graph.inputs.values())
    return tuple(torch.rand(batch, *shape, generator=generator) for shape in shapes)


def _convert(network: nn.Module, graph: Graph) -> ir.Model:
    free: dict[int, Any] = {0: torch.export.Dim("batch")}
    if graph.side_step:
        free |= {2: graph.side_step * torch.export.Dim("rows"), 3: graph.side_step * torch.export.Dim("columns")}
    try:
        # The exporter warns of its own internals, which a user can do nothing about.
        with silenced(*NOISY_LOGGERS), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Computation(network, graph),
                noise(graph, batch=2),
                input_names=list(graph.inputs),
                output_names=list(graph.outputs),
                dynamic_shapes=((free,) * len(graph.inputs),),
                custom_translation_table=graph.translations,
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = first_line(error.__cause__ or error)
        raise UserError(f"ONNX cannot express this network ({reason}). Choose another --backbone.") from error
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    return program.model
