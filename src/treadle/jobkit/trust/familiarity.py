"""Telling whether an input is like the training data, inside a network's graph."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves

from treadle.jobkit.graphs import TensorFunction
from treadle.jobkit.spec import Spec
from treadle.jobkit.trust.stored import UNSURE, Familiarity, Gaussian
from treadle.nn.network import Network

LAGS = (1, 2, 4, 8)
MOST_AXES, SAMPLES_PER_AXIS = 128, 4
# Real distances have a longer tail than the bound assumes, and a few in a hundred pass it.
FALSE_ALARMS = 0.001
SHARE_WITHIN = 0.99
# Textures within a twentieth of each other are alike, as after another JPEG quality or way of resizing.
LEAST_TEXTURE_VARIANCE = 0.05**2
TEXTURE_MARGIN, LEAST_TEXTURE_LIMIT = 1.5, 20

Doubting = Callable[[Sequence[Tensor]], Tensor]
"""From a graph's outputs to whether each sample's score is too low."""


class Traits(NamedTuple):
    """A row for each input: its features, and its texture."""

    features: Tensor
    texture: Tensor

    @classmethod
    def of(cls, inputs: Tensor, seen: Sequence[Tensor]) -> "Traits":
        """Describe a batch, given what `watching` saw of it."""
        pooled = [values.reshape(inputs.shape[0], -1, values.shape[-1]).float().mean(1) for values in seen]
        return cls(torch.cat([F.normalize(values, dim=1) for values in pooled], 1), _texture(inputs))

    @classmethod
    def joined(cls, batches: Sequence["Traits"]) -> "Traits":
        return cls(*(torch.cat([batch.cpu().double() for batch in column]) for column in zip(*batches, strict=True)))


def _texture(inputs: Tensor) -> Tensor:
    """Measure how much pixels differ at each distance.

    A backbone is trained to look past that, and yet it gives away blank frames, noise and another kind of camera.
    """
    grey = inputs.mean(-3)
    differences = ((grey - grey.roll(lag, -1)).abs() + (grey - grey.roll(lag, -2)).abs() for lag in LAGS)
    return (torch.stack([difference.flatten(1).mean(1) for difference in differences], 1) + 1e-3).log()


@contextmanager
def watching(network: Network) -> Iterator[list[Tensor]]:
    """Collect the features that the network computes, with their channels last."""
    seen: list[Tensor] = []

    def see(backbone: Any, _: Any, output: Any) -> None:
        places = (1, 2) if getattr(backbone, "output_fmt", None) == "NHWC" else (2, 3)
        tensors = (leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor) and leaf.is_floating_point())
        seen.extend(tensor.mean(places) if tensor.ndim == 4 else tensor for tensor in tensors)

    with ExitStack() as hooks:
        for head in network.pooled_heads():
            hooks.enter_context(head.register_forward_pre_hook(lambda _, given: seen.append(given[0])))
        if not network.pooled_heads():
            hooks.enter_context(network.backbone.register_forward_hook(see))
        yield seen


def with_flags(
    function: TensorFunction, network: Network, spec: Spec, doubting: Doubting | None = None
) -> TensorFunction:
    """Extend a function's outputs by the spec's `flags`."""
    if (familiarity := spec.familiarity) is None:
        return function

    def extended(inputs: Tensor) -> tuple[Tensor, ...]:
        with watching(network) as seen:
            result = function(inputs)
        outputs = [result] if isinstance(result, Tensor) else result
        features, texture = Traits.of(inputs, seen)
        unfamiliar = _is_outside(familiarity.features, features) | _is_outside(familiarity.texture, texture)
        if UNSURE not in spec.flags:
            return *outputs, unfamiliar
        assert doubting
        return *outputs, unfamiliar | doubting(outputs).to(inputs.device), unfamiliar

    return extended


def _is_outside(cloud: Gaussian, vectors: Tensor) -> Tensor:
    return distances(cloud, vectors) > cloud.limit


def distances(cloud: Gaussian, vectors: Tensor) -> Tensor:
    """Compute squared Mahalanobis distances."""
    rows, variances = torch.from_numpy(cloud.rows()).to(vectors), vectors.new_tensor(cloud.variances)
    offsets = vectors - rows[0]
    along = torch.einsum("sw,aw->sa", offsets, rows[1:]).square()  # Export would take a matrix product for a layer.
    return (along / variances[:-1]).sum(1) + (offsets.square().sum(1) - along.sum(1)) / variances[-1]


def fit(train: Traits, val: Traits, val_groups: int) -> Familiarity | None:
    """Describe the training data, with limits that validation data of so many independent groups stays within."""
    if min(len(train.features), val_groups) < 2 or not all(traits.isfinite().all() for traits in (*train, *val)):
        return None
    features = _cloud(train.features, min(MOST_AXES, len(train.features) // SAMPLES_PER_AXIS), 1e-10)
    textures = torch.cat([train.texture, val.texture])
    texture = _cloud(textures, len(LAGS) - 1, LEAST_TEXTURE_VARIANCE)
    farthest = float(distances(texture, textures).quantile(SHARE_WITHIN))
    return Familiarity(
        features=_limited(features, _upper_bound(distances(features, val.features), val_groups)),
        texture=_limited(texture, max(LEAST_TEXTURE_LIMIT, TEXTURE_MARGIN * farthest)),
    )


def _cloud(vectors: Tensor, most_axes: int, least_variance: float) -> Gaussian:
    centre = vectors.mean(0)
    _, singular, axes = torch.linalg.svd(vectors - centre, full_matrices=False)
    variances, kept = singular.square() / len(vectors), min(most_axes, len(singular) - 1)
    # Below a share of the whole, the rest would be lost in the rounding of the axes.
    rest = variances[kept:].sum().clamp(min=1e-3 * variances.sum()) / (vectors.shape[1] - kept)
    spreads = torch.cat([variances[:kept].clamp(min=rest), rest[None]]) + least_variance
    return Gaussian.of(centre.numpy(), axes[:kept].numpy(), spreads.tolist())


def _upper_bound(distances: Tensor, groups: int) -> float:
    """Bound the next distance, as if they were log-normal. The fewer the groups, the wider the bound."""
    from scipy.special import stdtrit

    logs = distances.clamp(min=1e-6).log()
    reach = float(stdtrit(groups - 1, 1 - FALSE_ALARMS)) * math.sqrt(1 + 1 / groups)
    bound = max(float(logs.mean() + reach * logs.std().nan_to_num()), float(logs.quantile(SHARE_WITHIN)))
    return math.exp(min(bound + 0.05, 80))


def _limited(cloud: Gaussian, limit: float) -> Gaussian:
    return cloud.model_copy(update={"limit": limit})
