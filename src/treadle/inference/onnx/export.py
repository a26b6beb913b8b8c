"""From a network to its files, at the precision that the user asked for. Only `export` imports this."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from treadle.config.inference import ExportOptions
from treadle.engine.evaluation import Evaluation
from treadle.inference.model_file import ModelMetadata
from treadle.inference.onnx import quantisation
from treadle.inference.onnx.layers import halve_weights
from treadle.inference.onnx.quantisation import quantise
from treadle.inference.onnx.writing import require_writable, write_onnx
from treadle.jobkit.job import AnyJob
from treadle.jobkit.spec import Spec
from treadle.nn.network import Network


def export(
    job: AnyJob,
    spec: Spec,
    network: Network,
    metadata: ModelMetadata,
    options: ExportOptions,
    on_training_data: Callable[[], Evaluation[Any]],
) -> list[Path]:
    """Write the files, and return them. `on_training_data` makes the evaluation that calibrates int8."""

    def in_16_bits(paths: Mapping[str, Path]) -> dict[str, ir.Model]:
        return {part: halve_weights(ir.load(path)) for part, path in paths.items()}

    def in_8_bits(paths: Mapping[str, Path]) -> dict[str, ir.Model]:
        examples = quantisation.record_inputs(paths, on_training_data())
        return {graph.part: quantise(paths[graph.part], examples[graph.part], graph.most_noise) for graph in graphs}

    network = copy.deepcopy(network).cpu()
    graphs = job.graphs(network, spec)
    if not options.overwrite:
        require_writable(graphs, options.out)
    shrink = in_8_bits if options.int8 else in_16_bits if options.fp16 else None
    return write_onnx(network, graphs, metadata.as_text(), options.out, shrink)
