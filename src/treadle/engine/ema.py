"""An exponential moving average of a model's weights."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from treadle.engine.frozen import frozen_modules, frozen_state, trained_state, whole_state
from treadle.engine.parts import Update


class EMA(Update):
    """Keeps `self.model`, a copy of `source`, trailing it. List it after the update that trains `source`."""

    state_key = "Averaging"

    def __init__(self, source: nn.Module, decay: float) -> None:
        shared = {id(module): module for module in frozen_modules(source).values()}
        self.model = copy.deepcopy(source, shared).requires_grad_(False)
        self._decay = decay
        self._averages, self._sources = _floats(self.model), _floats(source)

    def __call__(self, step: int) -> None:
        # A short memory at first, or the untrained weights would linger for 1 / (1 - decay) steps.
        decay = min(self._decay, (1 + step) / (10 + step))
        torch._foreach_lerp_(self._averages, self._sources, 1 - decay)

    def state_dict(self) -> dict[str, Any]:
        return {"model": trained_state(self.model)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(whole_state(self.model, state["model"]))


def _floats(model: nn.Module) -> list[Tensor]:
    frozen = frozen_state(model).keys()
    named = (*model.named_parameters(), *model.named_buffers())
    return [tensor.detach() for name, tensor in named if tensor.is_floating_point() and name not in frozen]
