"""A user's own loss in the place of a job's."""

import torch
from torch import Tensor

from treadle.engine.devices import at_least_fp32
from treadle.engine.objective import Criterion
from treadle.errors import UserError


def mean_loss(criterion: Criterion, outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the criterion's result, computed in full precision."""
    with torch.autocast(outputs.device.type, enabled=False):
        mean = criterion(at_least_fp32(outputs), targets)
    if not isinstance(mean, Tensor) or mean.numel() != 1 or not mean.requires_grad:
        raise UserError("criterion should return the batch's mean loss, as one tensor that depends on the outputs.")
    return mean.reshape(())
