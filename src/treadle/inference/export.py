"""A model as ONNX, checked in ONNX Runtime before it is written."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from treadle import files
from treadle.errors import UserError, first_line
from treadle.jobkit.graphs import Graph
from treadle.messages import log, silenced

OPSET = 18
# As protobuf frames them.
METADATA_KEYS = (b"\n\x0eformat_version\x12", b"\n\x03job\x12")
NOISY_LOGGERS = ("torch.onnx", "torch.export", "torch._export", "onnxscript", "onnx_ir")


def write_onnx(
    network: nn.Module, graphs: list[Graph], metadata: dict[str, str], out: Path, overwrite: bool = False
) -> list[Path]:
    paths = [out.with_stem(f"{out.stem}.{graph.part}") if graph.part else out for graph in graphs]
    for path in [] if overwrite else paths:
        files.require_own(path, _is_exported)
    try:
        import onnxruntime
        import onnxscript  # noqa: F401 - torch's exporter needs it.
    except ImportError:
        raise UserError("Export needs ONNX. Install it with: pip install onnx onnxruntime onnxscript") from None
    onnxruntime.disable_telemetry_events()
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level = 3
    contents = {}
    for path, graph in zip(paths, graphs, strict=True):
        content = _converted(network, graph, metadata)
        # Another batch, and other sides where they are free, than the graph was made with.
        inputs = _noise(graph, batch=3, longer=graph.side_step)
        session = onnxruntime.InferenceSession(content, quiet, providers=["CPUExecutionProvider"])
        theirs = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        with torch.no_grad():
            ours = [tensor.numpy() for tensor in _Computation(network, graph)(*inputs.values())]
        if not graph.agrees(ours, theirs):
            raise UserError(
                "ONNX Runtime's results differ from PyTorch's, so nothing was written. Use another network."
            )
        contents[path] = content
    for path, content in contents.items():
        files.write(path, content)
    log.info("ONNX Runtime gives the same results as PyTorch.")
    return list(contents)


def _is_exported(path: Path) -> bool:
    content = path.read_bytes()
    return all(key in content for key in METADATA_KEYS)


class _Computation(nn.Module):
    def __init__(self, network: nn.Module, graph: Graph) -> None:
        super().__init__()
        self.network, self._graph = network, graph  # The exporter looks for weights among the children.
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self._graph.compute(*inputs)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def _noise(graph: Graph, batch: int, longer: int = 0) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    shapes = {name: (*shape[:-1], shape[-1] + longer) for name, shape in graph.inputs.items()}
    return {name: torch.rand(batch, *shape, generator=generator) for name, shape in shapes.items()}


def _converted(network: nn.Module, graph: Graph, metadata: dict[str, str]) -> bytes:
    free: dict[int, Any] = {0: torch.export.Dim("batch")}
    if graph.side_step:
        free |= {2: graph.side_step * torch.export.Dim("rows"), 3: graph.side_step * torch.export.Dim("columns")}
    try:
        # The exporter warns of its own internals, which a user can do nothing about.
        with silenced(*NOISY_LOGGERS), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Computation(network, graph),
                tuple(_noise(graph, batch=2).values()),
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
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()
