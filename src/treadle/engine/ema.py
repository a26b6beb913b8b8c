"""An exponential moving average of a model's weights."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from treadle.engine.parts import Update


class EMA(Update):
    """Keeps `self.model`, a copy of `source`, trailing it. List it after the update that trains `source`."""

    state_key = "Averaging"

    def __init__(self, source: nn.Module, decay: float) -> None:
        self.model = copy.deepcopy(source).requires_grad_(False)
        self._decay = decay
        self._averages, self._sources = _floats(self.model), _floats(source)

    def __call__(self, step: int) -> None:
        # A short memory at first, or the untrained weights would linger for 1 / (1 - decay) steps.
        decay = min(self._decay, (1 + step) / (10 + step))
        torch._foreach_lerp_(self._averages, self._sources, 1 - decay)

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])


def _floats(model: nn.Module) -> list[Tensor]:
    return [tensor.detach() for tensor in (*model.parameters(), *model.buffers()) if tensor.is_floating_point()]
