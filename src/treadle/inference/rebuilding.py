"""Building the network that a model file describes, without letting a small file claim much memory."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from treadle.config.options import LONGEST_SIDE
from treadle.engine.workarounds import Replacing
from treadle.errors import UserError
from treadle.inference import model_file
from treadle.messages import some

N = TypeVar("N", bound=nn.Module)

FACTORIES = frozenset([torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.arange])
# Beyond twice what the file holds. Builders make some parts, such as a backbone's own classifier, only to drop them.
SPARE_VALUES, SPARE_TENSORS = 25_000_000, 5_000
RANDOM_FILLS: tuple[Callable[..., Tensor], ...] = (
    Tensor.uniform_,
    Tensor.normal_,
    nn.init.uniform_,
    nn.init.normal_,
    nn.init.kaiming_uniform_,
)


class _OverBudgetError(BaseException):
    """No `Exception`, which a builder may catch."""


class _Budget(TorchFunctionMode):
    """Counts the tensors that are made, each before it takes any memory."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._values = 2 * sum(tensor.numel() for tensor in weights.values()) + SPARE_VALUES
        self._tensors = 2 * len(weights) + SPARE_TENSORS

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in FACTORIES:
            self._tensors -= 1
            if str(kwargs.get("device")) != "meta":
                shaped = torch.empty if func in (torch.rand, torch.randn) else func
                self._values -= shaped(*args, **_on_meta(kwargs)).numel()
            if self._values < 0 or self._tensors < 0:
                raise _OverBudgetError
        return func(*args, **kwargs)


def _undrawn() -> Replacing:
    """Skip random initialisation, for a while.

    Weights start as zeros, since the file replaces them. Drawing them would take most of the time of loading.
    """
    return Replacing({fill: partial(_zeros_for_weights, fill) for fill in RANDOM_FILLS})


def _zeros_for_weights(fill: Callable[..., Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if not isinstance(tensor, nn.Parameter):
        return fill(tensor, *args, **kwargs)
    tensor.data.zero_()
    return tensor


def _on_meta(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name not in ("generator", "out")} | {"device": "meta"}


def rebuild(path: Path, size: tuple[int, int], build: Callable[[], N]) -> N:
    """Return the network that `build` makes for inputs of this size, with the file's weights."""
    if max(size) > LONGEST_SIDE:
        raise UserError(
            f"{path} names an input of {size[0]}x{size[1]}, and the most is {LONGEST_SIDE}. Train it again."
        )
    weights = model_file.read_weights(path)
    network = None
    try:
        with torch.random.fork_rng(devices=[]), _undrawn():
            network = _within_budget(weights, build)
        network.load_state_dict(weights)
    except (_OverBudgetError, RuntimeError, OverflowError):
        problem = "it is much larger than they are" if network is None else _mismatch(network.state_dict(), weights)
        raise UserError(
            f"The weights in {path} do not fit the network that it describes: {problem}. Give a model from a run."
        ) from None
    return network


def _mismatch(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> str:
    kinds = {
        "missing": [name for name in wanted if name not in given],
        "of another shape": [name for name in wanted if name in given and given[name].shape != wanted[name].shape],
        "left over": [name for name in given if name not in wanted],
    }
    return "; ".join(f"{some(names, 1)} {kind}" for kind, names in kinds.items() if names)


def _within_budget(weights: Mapping[str, Tensor], build: Callable[[], N]) -> N:
    """Build a network, unless it is far larger than its file.

    A build that passes the budget goes on only if one without memory ends with just the file's tensors.
    """
    try:
        with _Budget(weights):
            return build()
    except _OverBudgetError:
        with _Budget(weights), torch.device("meta"):
            shapes = {name: tensor.shape for name, tensor in build().state_dict().items()}
        if shapes != {name: tensor.shape for name, tensor in weights.items()}:
            raise
    return build()
