"""A network's graphs: what a job exports, and the ways between networks and functions on arrays."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from treadle.data.augment.colour import as_floats
from treadle.jobkit.prediction import Compute
from treadle.jobkit.spec import Spec

TensorFunction = Callable[..., Tensor | Sequence[Tensor]]
ComputeFor = Callable[[nn.Module], Compute]

Outputs = Sequence[np.ndarray]

USUAL_NOISE = 0.01
NOISE_IN_FEATURES = 0.05
"""For features that are only compared by their distance, in which the errors of many channels cancel."""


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
    return as_floats(tensor) if tensor.dtype == torch.uint8 else tensor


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


def all_close(ours: Outputs, theirs: Outputs) -> bool:
    return all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=1e-3 * np.abs(a).max())
        for a, b in zip(ours, theirs, strict=True)
    )


@dataclass(frozen=True)
class Graph:
    """One ONNX file. `compute` takes a batch for each of `inputs`, which gives a sample's shape, and returns `outputs`.

    `part` tells a model's files apart. An input's height and width may be any multiples of `side_step`, if that is
    set. `translations` has the ONNX form of custom operators, and `agrees` compares ONNX Runtime's outputs with ours.
    """

    compute: TensorFunction
    inputs: Mapping[str, tuple[int, ...]]
    outputs: tuple[str, ...]
    part: str = ""
    side_step: int = 0
    translations: dict[Any, Any] = field(default_factory=dict)
    agrees: Callable[[Outputs, Outputs], bool] = all_close
    most_noise: float = USUAL_NOISE
    """What int8 may add: the error's variance in the outputs of the last layers, as a share of their own."""


def image_input(spec: Spec) -> dict[str, tuple[int, ...]]:
    return {"images": (3, *spec.preprocessing.size[::-1])}
