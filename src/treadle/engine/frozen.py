"""Modules whose `is_frozen` is true never change. Their weights are stored once, and no part's state repeats them."""

from collections.abc import Mapping

from torch import Tensor, nn

Weights = dict[str, Tensor]


def frozen_modules(model: nn.Module) -> dict[str, nn.Module]:
    return {name: module for name, module in model.named_modules() if getattr(module, "is_frozen", False)}


def frozen_state(model: nn.Module) -> Weights:
    modules = frozen_modules(model).items()
    return {key: tensor for name, module in modules for key, tensor in module.state_dict(prefix=f"{name}.").items()}


def trained_state(model: nn.Module) -> Weights:
    """Return the rest of the model's `state_dict`."""
    state = model.state_dict()
    for name in frozen_state(model):
        del state[name]
    return state


def whole_state(model: nn.Module, trained: Mapping[str, Tensor]) -> Weights:
    return {**frozen_state(model), **trained}
