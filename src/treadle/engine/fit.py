"""An update that sets a model's weights directly."""

from collections.abc import Callable
from typing import Any

from torch import nn

from treadle.engine import distributed
from treadle.engine.evaluation import eval_mode
from treadle.engine.frozen import trained_state, whole_state
from treadle.engine.parts import Update
from treadle.engine.randomness import seeded


class DirectFit(Update):
    """Calls `fit` on the model, as a loop's only step. Every process ends with the first one's result."""

    state_key = "DirectFit"

    def __init__(self, model: nn.Module, fit: Callable[[Any], None], samples: int, seed: int) -> None:
        self._model, self._fit, self._seed = model, fit, seed
        self.batch_size = samples

    def __call__(self, step: int) -> None:
        with seeded(self._seed), eval_mode(self._model):
            self._fit(self._model)
        distributed.broadcast(trained_state(self._model).values())

    def state_dict(self) -> dict[str, Any]:
        return {"model": trained_state(self._model)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._model.load_state_dict(whole_state(self._model, state["model"]))
