"""Preparing a transformer's matrix products for 8 bits, from the inputs that they get."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from treadle.inference.onnx.runtime import Session, path_of_weights

ENOUGH_ROWS = 8192
# The products of each pair of channels take 4 bytes, for every layer at once.
MOST_CHANNELS_PAIRED = 2048
SHARE_MOVED = 0.6
DAMPING, ROWS_AT_ONCE = 0.01, 64


@dataclass
class Inputs:
    """Each channel's greatest magnitude, and the sums of the products of each two."""

    peaks: np.ndarray
    gram: np.ndarray | None

    @classmethod
    def empty(cls, channels: int) -> "Inputs":
        gram = np.zeros((channels, channels), np.float32) if channels <= MOST_CHANNELS_PAIRED else None
        return cls(np.zeros(channels, np.float32), gram)

    def add(self, rows: np.ndarray) -> None:
        self.peaks = np.maximum(self.peaks, np.abs(rows).max(axis=0))
        if self.gram is not None:
            self.gram += rows.T @ rows


def measure(
    model: ir.Model, layers: Mapping[ir.Node, ir.Value], examples: Sequence[list[np.ndarray]], scratch: Path
) -> dict[ir.Node, Inputs]:
    """Measure the inputs of the layers that are plain products with weights of their own."""
    products = {
        layer: operand
        for layer, weights in layers.items()
        if layer.op_type == "MatMul" and (operand := layer.inputs[0]) and _is_own_matrix(weights)
    }
    if not products:
        return {}
    outputs, usual = model.graph.outputs, len(model.graph.outputs)
    outputs.extend(value for value in dict.fromkeys(products.values()) if value not in outputs)
    places = {layer: outputs.index(operand) for layer, operand in products.items()}
    ir.save(model, scratch, external_data=path_of_weights(scratch).name)
    del outputs[usual:]
    session, rows = Session(scratch), 0
    measured = {layer: Inputs.empty(len(values_of(layers[layer]))) for layer in products}
    for example in examples:
        results = session(example)
        seen = {layer: results[place].reshape(-1, results[place].shape[-1]) for layer, place in places.items()}
        for layer, values in seen.items():
            measured[layer].add(values)
        if (rows := rows + min(map(len, seen.values()))) >= ENOUGH_ROWS:
            break
    return measured


def _is_own_matrix(weights: ir.Value) -> bool:
    return values_of(weights).ndim == 2 and len(weights.uses()) == 1


def values_of(constant: ir.Value) -> np.ndarray:
    assert constant.const_value is not None
    return constant.const_value.numpy()


def smooth(graph: ir.Graph, layer: ir.Node, weights: ir.Value, inputs: Inputs) -> None:
    """Shrink a product's outlying input channels and enlarge their weights, after SmoothQuant (Xiao and others, 2023).

    The product stays the same, and one scale then suits all of its input.
    """
    matrix = values_of(weights)
    peaks, reach = (values + 1e-3 * values.max() + 1e-12 for values in (inputs.peaks, np.abs(matrix).max(axis=1)))
    scales = (peaks**SHARE_MOVED / reach ** (1 - SHARE_MOVED)).astype(np.float32)
    scales /= np.median(scales)
    weights.const_value = ir.tensor(matrix * scales[:, None], name=weights.name)
    name = f"{layer.name}/smoothing"
    graph.register_initializer(factors := ir.Value(name=name, const_value=ir.tensor(1 / scales, name=name)))
    graph.insert_before(layer, shrink := ir.node("Mul", [layer.inputs[0], factors], name=f"{layer.name}/smooth"))
    shrink.outputs[0].name = f"{layer.name}/smoothed"
    layer.replace_input_with(0, shrink.outputs[0])
    if inputs.gram is not None:
        inputs.gram /= scales * scales[:, None]


def round_compensating(weights: np.ndarray, gram: np.ndarray, most: int) -> np.ndarray:
    """Round weights row by row, and let the later rows make up for each error, after GPTQ (Frantar and others, 2023).

    A row is an input channel's. Channels that vary together, as `gram` says, can stand in for each other.
    """
    damped = gram + np.eye(len(gram)) * (DAMPING * gram.diagonal().mean() + 1e-12)
    shares = np.linalg.cholesky(np.linalg.inv(damped)).T
    shares = (shares / shares.diagonal()[:, None]).astype(np.float32)
    weights = weights.astype(np.float32)
    for start in range(0, len(weights), ROWS_AT_ONCE):
        stop = min(start + ROWS_AT_ONCE, len(weights))
        errors = np.empty_like(weights[start:stop])
        for row in range(start, stop):
            whole = weights[row].round().clip(-most, most)
            errors[row - start], weights[row] = weights[row] - whole, whole
            weights[row + 1 : stop] -= np.outer(shares[row, row + 1 : stop], errors[row - start])
        weights[stop:] -= shares[start:stop, stop:].T @ errors
    return weights
