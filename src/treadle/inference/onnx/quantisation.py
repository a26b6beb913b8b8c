"""A graph in 8-bit integers, but for the layers that do not survive that."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from treadle.data.listing import Samples
from treadle.engine.evaluation import Evaluation
from treadle.inference.onnx import products
from treadle.inference.onnx.layers import halve_weights, weights_of
from treadle.inference.onnx.products import values_of
from treadle.inference.onnx.runtime import Session, as_graph_input, compute_with, path_of_weights
from treadle.jobkit.graphs import USUAL_NOISE, Exported
from treadle.messages import count, log

MOST_INPUTS, MOST_BYTES = 128, 2**28

GraphInputs = list[np.ndarray]
"""A graph's inputs, as a batch of one."""

# Between two convolutions in integers, these save the way to floats and back.
BETWEEN_LAYERS = ("Add", "Clip", "Concat", "MaxPool", "Relu", "Resize")
# After these, a rounding error may change which rows there are, and so its size says nothing.
SELECTING = ("ArgMax", "NonMaxSuppression", "NonZero", "TopK")
EXAMPLES_FOR_NOISE = 8
# Of a weight, either side of 0. With more, sums overflow on processors without VNNI.
MOST_STEPS = 64


class _EnoughError(Exception):
    """Ends an evaluation early."""


def choose_calibration_samples(samples: Samples[Any]) -> Samples[Any]:
    """Choose pairs of neighbours from all along the classes. Some evaluations need two samples of a class."""
    order = np.argsort(samples.coded_by("stratum")[1], kind="stable")
    firsts = np.linspace(0, max(0, len(order) - 2), MOST_INPUTS // 2).astype(int)
    rows = order[np.unique(np.minimum(firsts[:, None] + [0, 1], len(order) - 1))]
    return samples[np.random.default_rng(0).permutation(rows)]  # Large inputs fill the room before all have come.


def record_inputs(paths: Mapping[str, Path], evaluation: Evaluation[Any]) -> dict[str, list[GraphInputs]]:
    """Collect the examples of the graph in each of these files."""
    examples: dict[str, list[GraphInputs]] = {part: [] for part in paths}
    compute = compute_with({part: Session(path) for part, path in paths.items()})

    def record(part: str, *inputs: Any) -> Sequence[np.ndarray]:
        seen = examples[part]
        seen += ([values[None] for values in row] for row in zip(*map(as_graph_input, inputs), strict=True))
        if all(examples.values()) and (len(seen) >= MOST_INPUTS or sum(row[-1].nbytes for row in seen) > MOST_BYTES):
            raise _EnoughError
        return compute(*inputs, part=part)

    recorder = Exported(replace(compute, parts={part: partial(record, part) for part in paths}))
    with suppress(_EnoughError):
        for unit in range(evaluation.units):
            evaluation.score(recorder, unit)
    return examples


def round_balanced(weights: np.ndarray) -> np.ndarray:
    """Round weights so that their sum over each kernel and output channel is kept, after SQuant (Guo and others, 2022).

    Neighbouring pixels are alike, and what follows a ReLU is never negative. So a kernel's output is off by about the
    sum of its rounding errors. The axes are output channels, input channels, and then the kernel's.
    """
    kernels, channels = weights.reshape(*weights.shape[:2], -1), weights.reshape(len(weights), -1)
    whole = _with_sums_kept(kernels, kernels.round())
    return _with_sums_kept(channels, whole.reshape(channels.shape)).reshape(weights.shape)


def _with_sums_kept(exact: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Round values so that their sums are kept.

    Along the last axis. Those that it costs the least are rounded the other way.
    """
    errors = exact - whole
    lacking = errors.sum(-1, keepdims=True).round()
    ranks = (-errors * np.sign(lacking)).argsort(-1).argsort(-1)
    return whole + np.sign(lacking) * (ranks < np.abs(lacking))


def quantise(path: Path, examples: Sequence[GraphInputs], most_noise: float = USUAL_NOISE) -> ir.Model:
    """Quantise the graph in this file, whose folder is for scratch. What stays in floats is stored in 16 bits.

    The last layers always do. If the others together make too much noise, each kind of them is tried alone, and the
    noisiest kinds stay too. Layers of one shape are a kind: a stage of a convolutional network, or one role in all the
    blocks of a transformer.
    """
    trials = _Trials(path, examples)
    kinds = list(trials.kinds)
    if kinds and trials.noise(kinds) > most_noise:
        log.info("Some layers do not survive int8. Looking for them.")
        alone = {kind: trials.noise([kind]) for kind in kinds}
        kinds.sort(key=alone.__getitem__)
        kinds = kinds[: np.searchsorted(np.cumsum([alone[kind] for kind in kinds]), most_noise)]
    layers = [layer for kind in kinds for layer in trials.kinds[kind]]
    log.info(f"{len(layers)} of {count(trials.layers, 'layer')} are in int8, from {count(len(examples), 'example')}.")
    model = ir.load(trials.quantise(kinds) if kinds else path)
    del model.graph.outputs[trials.outputs :]  # The others were added to watch the noise.
    return halve_weights(model)


class _Trials:
    """Quantises one graph in several ways, with one calibration."""

    def __init__(self, path: Path, examples: Sequence[GraphInputs]) -> None:
        self._source, self._examples = path.with_name(f"watched-{path.name}"), examples
        model = ir.load(path)
        self._graph = graph = model.graph
        inner, last = _inner_and_last_layers(graph)
        self.layers, self.outputs = sum(1 for node in graph if weights_of(node)), len(graph.outputs)
        self.kinds: dict[str, list[ir.Node]] = {}
        for layer, weights in inner.items():
            self.kinds.setdefault(str(weights.shape), []).append(layer)
        measured = products.measure(model, inner, examples, path.with_name(f"measured-{path.name}"))
        for layer, inputs in measured.items():
            products.smooth(graph, layer, inner[layer], inputs)
        self._grams = {layer.name: inputs.gram for layer, inputs in measured.items() if inputs.gram is not None}
        self._watched = [layer.outputs[0] for layer in last]
        graph.outputs.extend(value for value in self._watched if value not in graph.outputs)
        ir.save(model, self._source, external_data=path_of_weights(self._source).name)
        self._wanted = self._last_outputs(self._source)
        self._rounded: dict[ir.Value, np.ndarray] = {}
        self._rounded_with_care = {
            layer.name: weights
            for layer, weights in inner.items()
            if layer.op_type == "Conv" or layer.name in self._grams
        }

    def noise(self, kinds: Collection[str]) -> float:
        found = self._last_outputs(self.quantise(kinds))
        pairs = zip(found, self._wanted, strict=True)
        shares = [np.mean((got - want) ** 2) / (want.var() + 1e-12) for got, want in pairs]
        # Each output counts once, or a pyramid's few coarsest cells would outweigh all the others.
        return float(np.average(shares, weights=[output.size for output in found]))

    def _last_outputs(self, path: Path) -> list[np.ndarray]:
        session, places = Session(path), [self._graph.outputs.index(value) for value in self._watched]
        results = [session(example) for example in self._examples[:EXAMPLES_FOR_NOISE]]
        return [np.concatenate([outputs[place].ravel() for outputs in results]) for place in places]

    def quantise(self, kinds: Collection[str]) -> Path:
        model = ir.load(self._rounded_to_nearest(kinds))
        for layer in model.graph:
            if (weights := self._rounded_with_care.get(layer.name)) and (stored := _in_integers(layer)):
                integers, scales = stored
                if weights not in self._rounded:
                    self._rounded[weights] = self._round(layer, values_of(weights), values_of(scales)).astype(np.int8)
                integers.const_value = ir.tensor(self._rounded[weights], name=integers.name)
        out = self._source.with_name(f"balanced-{self._source.name}")
        ir.save(model, out, external_data=path_of_weights(out).name)
        return out

    def _round(self, layer: ir.Node, weights: np.ndarray, scales: np.ndarray) -> np.ndarray:
        if layer.name in self._grams:
            return products.round_compensating(weights / scales, self._grams[layer.name], MOST_STEPS)
        return round_balanced(weights / scales.reshape(-1, *[1] * (weights.ndim - 1))).clip(-MOST_STEPS, MOST_STEPS)

    def _rounded_to_nearest(self, kinds: Collection[str]) -> Path:
        out = self._source.with_name(f"int8-{self._source.name}")
        path_of_weights(out).unlink(missing_ok=True)  # ONNX would append to it.
        names = [graph_input.name for graph_input in self._graph.inputs]
        nodes = _with_nodes_between(self._graph, {layer for kind in kinds for layer in self.kinds[kind]})
        with _root_logger_left_alone():
            from onnxruntime import quantization

            quantization.quantize_static(
                self._source,
                out,
                _Reader(dict(zip(names, example, strict=True)) for example in self._examples),
                op_types_to_quantize=["Conv", "Gemm", "MatMul", *BETWEEN_LAYERS],
                nodes_to_quantize=[node.name for node in nodes],
                per_channel=True,
                reduce_range=True,  # To MOST_STEPS.
                activation_type=quantization.QuantType.QUInt8,
                use_external_data_format=True,
                calibration_cache_path=self._source.with_suffix(".json"),
                extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
            )
        return out


class _Reader:
    def __init__(self, feeds: Iterator[dict[Any, np.ndarray]]) -> None:
        self.get_next = lambda: next(feeds, None)


def _in_integers(layer: ir.Node) -> tuple[ir.Value, ir.Value] | None:
    """Return a quantised layer's weights, and the scale of each output channel."""
    widening = weights.producer() if (weights := layer.inputs[1]) else None
    integers, scales, *_ = widening.inputs if widening else (None, None)
    return (integers, scales) if integers and scales else None


def _inner_and_last_layers(graph: ir.Graph) -> tuple[dict[ir.Node, ir.Value], list[ir.Node]]:
    """Sort the layers.

    Of those before any selection: the layers that feed another, with their weights, and the rest.
    """
    selected: set[ir.Node] = set()
    for node in graph:
        if node.op_type in SELECTING or not selected.isdisjoint(node.predecessors()):
            selected.add(node)
    layers = {node: weights for node in graph if (weights := weights_of(node)) and node not in selected}
    feeding: set[ir.Node] = set()
    for node in reversed(graph):
        if any(user in layers or user in feeding for user in node.successors()):
            feeding.add(node)
    inner = {layer: weights for layer, weights in layers.items() if layer in feeding}
    return inner, [layer for layer in layers if layer not in inner]


def _with_nodes_between(graph: ir.Graph, layers: set[ir.Node]) -> list[ir.Node]:
    """Add the nodes between layers that can stay in integers.

    A matrix product gives floats, since a transformer's sums have outliers that 8 bits cannot span.
    """
    integers = {layer for layer in layers if layer.op_type == "Conv"}
    for node in graph:
        operands = node.inputs if node.op_type in ("Add", "Concat") else node.inputs[:1]
        if node.op_type in BETWEEN_LAYERS and all(value and value.producer() in integers for value in operands):
            integers.add(node)
    return [node for node in graph if node in layers or node in integers]


@contextmanager
def _root_logger_left_alone() -> Iterator[None]:
    """Keep the root logger as it is, for a while.

    The quantiser logs advice through the root logger, which would also give that a handler for good.
    """
    handler, quiet = logging.NullHandler(), lambda _: False
    logging.root.addHandler(handler)
    logging.root.addFilter(quiet)
    try:
        yield
    finally:
        logging.root.removeFilter(quiet)
        logging.root.removeHandler(handler)
