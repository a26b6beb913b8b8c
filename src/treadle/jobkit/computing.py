"""Between networks and functions on arrays, in both directions."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from treadle.jobkit.predictor import Compute

TensorFunction = Callable[..., Tensor | Sequence[Tensor]]
ComputeFor = Callable[[nn.Module], Compute]


class Exported(nn.Module):
    """An `.onnx` file, where a network is expected. Called, it gives its graph's first output."""

    def __init__(self, compute: Compute) -> None:
        super().__init__()
        self.compute = compute

    def forward(self, images: Tensor) -> Tensor:
        return torch.from_numpy(self.compute(images)[0])


def on_arrays(function: TensorFunction, device: torch.device, to_host: bool = True) -> Callable[..., Sequence[Any]]:
    """Make a part of a `Compute` from a function of tensors. Without `to_host`, its outputs stay tensors."""

    def part(*inputs: np.ndarray | Tensor) -> Sequence[Any]:
        result = function(*(as_network_input(values, device) for values in inputs))
        outputs = [result] if isinstance(result, Tensor) else result
        return [output.cpu().numpy() for output in outputs] if to_host else outputs

    return part


def as_network_input(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values).to(device)
    return tensor.movedim(-1, -3) / 255 if tensor.dtype == torch.uint8 else tensor


def with_features(function: TensorFunction, heads: Sequence[nn.Module]) -> TensorFunction:
    """Extend a function's outputs by the input of each of these layers."""

    def extended(*inputs: Tensor) -> Sequence[Tensor]:
        features: list[Tensor] = []
        with ExitStack() as hooks:
            for head in heads:
                hooks.enter_context(head.register_forward_pre_hook(lambda _, given: features.append(given[0])))
            result = function(*inputs)
        return [result, *features] if isinstance(result, Tensor) else [*result, *features]

    return extended
