"""The learning rate as a function of the step."""

import math
from dataclasses import dataclass
from typing import Literal

POLY_POWER = 0.9


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up, then a decay. `warmup` and `milestones` count steps; `final` is a share of the peak."""

    kind: Literal["cosine", "step", "poly", "constant"] = "cosine"
    warmup: int = 0
    milestones: tuple[int, ...] = ()
    decay_factor: float = 0.1
    final: float = 0.0

    def __call__(self, step: int, length: int) -> float:
        """The share of the peak rate that `step`, counted from 0, takes in a run of `length` steps."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        progress = (step - self.warmup) / (length - self.warmup)
        match self.kind:
            case "constant":
                return 1.0
            case "step":
                return max(self.final, self.decay_factor ** sum(step >= mark for mark in self.milestones))
            case "cosine":
                remaining = (1 + math.cos(math.pi * progress)) / 2
            case "poly":
                remaining = (1 - progress) ** POLY_POWER
        return self.final + (1 - self.final) * remaining
