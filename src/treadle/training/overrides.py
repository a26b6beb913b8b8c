"""The functions that a Python caller puts in the place of a job's own."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn

from treadle.engine.objective import Criterion
from treadle.errors import UserError
from treadle.jobkit.job import Plan, StepJob
from treadle.jobkit.pipeline import Transform

T = TypeVar("T")


@dataclass(frozen=True)
class Overrides:
    criterion: Criterion | None = None
    transform: Transform | None = None

    def __post_init__(self) -> None:
        for role, given in vars(self).items():
            if given is not None and (not callable(given) or isinstance(given, type)):
                raise UserError(f"{role} should be a function, or an instance of a module, and is {given!r}.")

    def names(self) -> dict[str, str]:
        """Return what a run stores of each, to notice that it is resumed with another or without."""
        given = {role: function for role, function in vars(self).items() if function is not None}
        return {role: getattr(function, "__name__", type(function).__name__) for role, function in given.items()}

    def applied(self, job: StepJob, plan: Plan[Any, Any], device: torch.device) -> Plan[Any, Any]:
        if self.criterion is not None:
            plan = replace(plan, objective=job.criterion_objective(plan, _on_device(self.criterion, device)))
        if self.transform is not None:
            plan = replace(plan, transform=partial(job.transform_batch, plan.spec, _on_device(self.transform, device)))
        return plan


def _on_device(function: T, device: torch.device) -> T:
    """Move a user's function to the device.

    A module with tensors elsewhere is copied, so that the caller's stays where it is.
    """
    if isinstance(function, nn.Module) and any(tensor.device != device for tensor in function.state_dict().values()):
        return copy.deepcopy(function).to(device)
    return function


NO_OVERRIDES = Overrides()
