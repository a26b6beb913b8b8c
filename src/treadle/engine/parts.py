"""What a loop is made of: extensions, which act between steps, and updates, with those that take no gradient."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor, nn

from treadle.engine import distributed
from treadle.engine.evaluation import eval_mode
from treadle.engine.frozen import frozen_modules, frozen_state, trained_state, whole_state
from treadle.engine.randomness import seeded

Trigger = Callable[["Loop"], bool]


if TYPE_CHECKING:
    from treadle.engine.loop import Loop


class Part:
    state_key: ClassVar[str]
    """What its state is stored under, so that the class can be renamed. A class that sets none uses its own name."""

    def state_dict(self) -> dict[str, Any]:
        """Return what a resumed run needs back: tensors, numbers, strings, and lists and dicts of them."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave. Called before training starts."""

    def close(self) -> None:
        """Release resources. Called however the run ends."""


class Update(Part, ABC):
    """One piece of a training step. Its effect depends only on its state and the step's number."""

    epoch_steps: int | None = None
    """The steps in one pass over its data, if it has data."""

    batch_size: int = 0
    """The samples that one step takes, over all processes."""

    @property
    def skipped_steps(self) -> int:
        """How many of its steps were not finite, and so changed nothing."""
        return 0

    def start(self, steps: range) -> None:
        """Get ready to be called with each of `steps` in turn, without changing any state."""

    @abstractmethod
    def __call__(self, step: int) -> None:
        """Take step number `step`, counted from 0."""

    def release_memory(self) -> None:
        """Give back what it keeps on the device between steps, if other work may need the room."""

    def metrics(self) -> dict[str, float]:
        """Return what to log about the steps since the previous call: its metrics. Read from the device here."""
        return {}


class Extension(Part):
    """Something that happens between steps. Override the hooks that you need.

    Extensions run in the order listed, on every process. One that must remember something across a
    resume overrides `state_dict` and `load_state_dict`.
    """

    trigger: Trigger | None = None

    def when(self, trigger: Trigger) -> Self:
        """Call `after_step` and `after_epoch` only where `trigger(loop)` is true."""
        self.trigger = trigger
        return self

    def before_training(self, loop: Loop) -> None:
        """Called at every start, a resumed one too, once state is loaded."""

    def after_step(self, loop: Loop) -> None:
        """Called after each step."""

    def after_epoch(self, loop: Loop) -> None:
        """Called after an epoch's last step, and after the run's last step if that cuts an epoch short."""

    def before_save(self, loop: Loop) -> None:
        """Called just before a checkpoint is written."""

    def after_training(self, loop: Loop) -> None:
        """Called when the run finishes, and not when a signal or an error ends it."""

    def after_finish(self, loop: Loop) -> None:
        """Called once the last checkpoint is on disk, and again whenever a finished run is started."""


def every(*, steps: int = 0, epochs: int = 0) -> Trigger:
    """Make a trigger for each multiple of `steps` or of `epochs`, and for the run's last step."""
    if (steps > 0) == (epochs > 0):
        raise ValueError("Give either steps or epochs, above 0.")
    return lambda loop: loop.step % (steps or epochs * loop.epoch_steps) == 0 or loop.finished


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


class ScheduledValue(Update):
    """Sets `target` to `value(step, the run's length)`. List it before the update that reads the target.

    The target is a tensor so that a captured step follows it.
    """

    state_key = "Ramp"

    def __init__(self, target: Tensor, value: Callable[[int, int], float]) -> None:
        self._target, self._value = target, value

    def start(self, steps: range) -> None:
        self._length = steps.stop

    def __call__(self, step: int) -> None:
        self._target.fill_(self._value(step, self._length))
