"""Where in a picture a network found the evidence for one of its outputs.

A cell's evidence is its features times the output's gradient, in the last layer whose cells still matter. For a
convolutional network that is its class activation map. In a transformer it is the last attention's values. Attention's
weights, LayerNorm's scale and GELU's gate are held fixed: their gradients say how a sure answer could change, and
drown what it was made of. So are the peaks over patches, which scatter their gradient over the whole picture.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from treadle.engine.evaluation import eval_mode
from treadle.engine.workarounds import Replacing, workarounds

OutputSelector = Callable[[Tensor], Tensor]
"""From one picture's outputs to the number that is to be explained."""
GridShape = tuple[int, int]

# On a small input the last maps are too coarse to point at anything.
FEWEST_CELLS, MOST_EXTRA_TOKENS = 16, 16


class Layer(NamedTuple):
    """`channels` is the axis of the `features` that is no place. Tokens for no place come before the `grid`'s."""

    features: Tensor
    channels: int
    grid: GridShape

    def cells(self, values: Tensor) -> Tensor:
        return values.sum(self.channels).flatten()[-self.grid[0] * self.grid[1] :].view(self.grid)


def for_class(number: int, among: slice = slice(None)) -> OutputSelector:
    """Select a class's log-odds, since what raises every logit alike decides nothing."""

    def log_odds(outputs: Tensor) -> Tensor:
        logits = outputs[among]
        rivals = torch.cat([logits[:number], logits[number + 1 :]])
        return logits[number] - rivals.logsumexp(0) if len(rivals) else logits[number]

    return log_odds


def maps(network: nn.Module, image: Tensor, targets: Sequence[OutputSelector]) -> list[NDArray[np.float32]]:
    """Compute the evidence.

    For each target a coarse map of the image, from 0 to 1. It is all 0 where there is no evidence to show.
    """
    with torch.inference_mode(False), eval_mode(network), torch.enable_grad():
        outputs, seen = _trace(network, image[None].clone().requires_grad_())
        layers = list(_with_places(seen, (image.shape[1], image.shape[2])))
        return [_map(target(outputs[0]), layers) for target in targets]


def _map(value: Tensor, layers: list[Layer]) -> NDArray[np.float32]:
    for layer in reversed(layers if value.requires_grad else []):
        (gradient,) = torch.autograd.grad(value, layer.features, retain_graph=True, allow_unused=True)
        if gradient is not None and (cells := layer.cells(gradient * layer.features.detach()).cpu()).any():
            evidence = cells.float().nan_to_num(0, 0, 0).clamp(min=0)
            return (evidence / evidence.max().clamp(min=1e-30)).numpy()
    return np.zeros((1, 1), np.float32)


def _trace(network: nn.Module, images: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the outputs, and those of every layer in order."""
    seen: list[Any] = []
    with ExitStack() as stack:
        for module in network.modules():
            if not isinstance(module, torch.jit.ScriptModule):  # These take no hooks.
                stack.enter_context(module.register_forward_hook(lambda _, __, output: seen.append(output)))
        with workarounds(images.device), Replacing(_HELD_FIXED):
            outputs = network(images)
    return outputs, [
        output for output in seen if isinstance(output, Tensor) and output.requires_grad and output.shape[:1] == (1,)
    ]


def _with_places(seen: list[Tensor], size: GridShape) -> Iterator[Layer]:
    """Pick the layers whose outputs have places in the picture.

    Maps are known by having the picture's shape, and tokens by their number being that of an earlier map's cells.
    """

    def is_grid(rows: int, columns: int) -> bool:
        alike = abs(rows * size[1] - columns * size[0]) <= max(size)
        return alike and rows <= size[0] and columns <= size[1] and rows * columns >= FEWEST_CELLS

    grids: list[GridShape] = []
    for features in seen:
        match tuple(features.shape[1:]):
            case _, rows, columns if is_grid(rows, columns):
                grids.append((rows, columns))
                yield Layer(features, 1, grids[-1])
            case rows, columns, _ if is_grid(rows, columns):
                grids.append((rows, columns))
                yield Layer(features, 3, grids[-1])
            case tokens, _:
                if fitting := [grid for grid in grids if 0 <= tokens - grid[0] * grid[1] <= MOST_EXTRA_TOKENS]:
                    yield Layer(features, 2, fitting[-1])


def _attention(query: Tensor, key: Tensor, *more: Any, **arguments: Any) -> Tensor:
    return F.scaled_dot_product_attention(query.detach(), key.detach(), *more, **arguments)


def _softmax(logits: Tensor, *more: Any, **arguments: Any) -> Tensor:
    """Compute a softmax, and hold it fixed if it is attention.

    Attention that is written out has the axes batch, head, query and key.
    """
    return (logits.detach() if logits.ndim == 4 else logits).softmax(*more, **arguments)


def _peaks(values: Tensor, *more: Any, **arguments: Any) -> Tensor:
    """Compute a maximum, and hold it fixed if it is over patches. Tokens have the axes batch, patch and channel."""
    return (values.detach() if values.ndim == 3 else values).amax(*more, **arguments)


def _layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    axes = tuple(range(-len(normalized_shape), 0))
    centred = input - input.mean(axes, keepdim=True)
    scaled = centred * (centred.detach().square().mean(axes, keepdim=True) + eps).rsqrt()
    return scaled * (1 if weight is None else weight) + (0 if bias is None else bias)


def _gelu(input: Tensor, **arguments: Any) -> Tensor:
    fixed = input.detach()
    return input * (F.gelu(fixed, **arguments) / fixed).nan_to_num(0.5)


_HELD_FIXED: dict[Any, Any] = {
    F.scaled_dot_product_attention: _attention,
    Tensor.softmax: _softmax,
    Tensor.amax: _peaks,
    F.layer_norm: _layer_norm,
    F.gelu: _gelu,
}
