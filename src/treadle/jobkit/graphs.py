"""What a job exports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from treadle.jobkit.spec import Spec

Outputs = Sequence[np.ndarray]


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

    compute: Callable[..., Tensor | tuple[Tensor, ...]]
    inputs: Mapping[str, tuple[int, ...]]
    outputs: tuple[str, ...]
    part: str = ""
    side_step: int = 0
    translations: dict[Any, Any] = field(default_factory=dict)
    agrees: Callable[[Outputs, Outputs], bool] = all_close


def image_input(spec: Spec) -> dict[str, tuple[int, ...]]:
    return {"images": (3, *spec.preprocessing.size[::-1])}
