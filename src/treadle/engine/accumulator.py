"""Running sums of a step's metrics, kept on the device until someone asks."""

from typing import Any

import torch
from torch import Tensor


class MetricAccumulator:
    """Means over the steps that were taken, and counts of those that were skipped."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._sums: dict[str, Tensor] = {}
        self.taken, self.skipped, self.skipped_in_a_row = (torch.tensor(0, device=device) for _ in range(3))

    def add(self, metrics: dict[str, Tensor], taken: Tensor) -> None:
        for name, value in metrics.items():
            if name not in self._sums:
                self._sums[name] = torch.zeros_like(value)
            self._sums[name].add_(torch.where(taken, value, 0))
        self.taken.add_(taken)
        self.skipped.add_(~taken)
        self.skipped_in_a_row.add_(1).mul_(~taken)

    def take_means(self) -> dict[str, float]:
        """The means since the previous call; nothing if every step was skipped."""
        taken = int(self.taken)
        means = {name: float(total) / taken for name, total in self._sums.items()} if taken else {}
        for tensor in [self.taken, *self._sums.values()]:
            tensor.zero_()  # In place: a captured graph keeps writing to these.
        return means

    def counters(self) -> list[Tensor]:
        """The tensors that even a skipped step changes."""
        return [self.skipped, self.skipped_in_a_row]

    def sums(self) -> list[Tensor]:
        return list(self._sums.values())

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self._sums, "taken": self.taken, "counters": self.counters()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums = {name: total.to(self._device) for name, total in state["sums"].items()}
        self.taken, self.skipped, self.skipped_in_a_row = (
            tensor.to(self._device) for tensor in [state["taken"], *state["counters"]]
        )
