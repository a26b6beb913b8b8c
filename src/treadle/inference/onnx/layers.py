"""The layers of a graph that hold its weights, and storing those in half the space."""

import numpy as np
import onnx_ir as ir

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
LEAST_TABLE_SIDE, MOST_IN_A_TABLE = 32, 16


def weights_of(node: ir.Node) -> ir.Value | None:
    """Return a layer's weights, or none for a node that is no layer, such as the product of two activations."""
    weights = node.inputs[1] if node.op_type in WEIGHTED else None
    return weights if weights and weights.is_initializer() else None


def _is_table(constant: ir.Value) -> bool:
    """Say whether a constant is a wide matrix of small floats: embeddings of positions are, and anchors are not."""
    if constant.dtype != ir.DataType.FLOAT or constant.const_value is None:
        return False
    values = constant.const_value.numpy()
    return (
        values.squeeze().ndim > 1 and values.shape[-1] >= LEAST_TABLE_SIDE and np.abs(values).max() <= MOST_IN_A_TABLE
    )


def halve_weights(model: ir.Model) -> ir.Model:
    """Return the model with its layers' float weights stored in 16 bits.

    A runtime widens them once, as it loads the file. The arithmetic stays in 32 bits, so nothing can overflow and boxes
    keep their precision.
    """
    graph = model.graph
    for weights in dict.fromkeys(
        [*filter(None, map(weights_of, graph)), *filter(_is_table, graph.initializers.values())]
    ):
        assert weights.const_value is not None
        values = weights.const_value.numpy()
        if np.abs(values).max() <= np.finfo(np.float16).max:
            widen = ir.node("Cast", [weights], {"to": ir.DataType.FLOAT}, name=f"{weights.name}/widen")
            widen.outputs[0].name = f"{weights.name}/widened"
            for user, position in weights.uses():
                if user is not widen:
                    user.replace_input_with(position, widen.outputs[0])
            graph.insert_before(graph[0], widen)
            weights.const_value = ir.tensor(values.astype(np.float16), name=weights.name)
            weights.dtype = ir.DataType.FLOAT16
    return model
