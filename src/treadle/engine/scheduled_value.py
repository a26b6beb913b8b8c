"""A value that follows the step."""

from collections.abc import Callable

from torch import Tensor

from treadle.engine.parts import Update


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
