"""Fitting a linear head to frozen features in closed form, and learning from that how good they are.

It is ridge regression, whose leave-one-out predictions cost nothing more. They choose the penalty, scale the outputs
into calibrated logits, and give an honest error from training data alone. A sample is left out with its whole group,
since a near copy would give it away.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from treadle.data.related.links import members_of

TargetKind = Literal["class", "number", "tags"]
# For standardised features, as multiples of their number.
PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100)
# Keeps the logits finite where the classes are separable.
LEAST_SMOOTHING = 0.01


class Fit(NamedTuple):
    """`error` is the share of samples misclassified when left out, or of the targets' variance left unexplained."""

    weight: Tensor
    bias: Tensor
    error: float

    def copy_to(self, head: nn.Linear, outputs: slice = slice(None)) -> None:
        head.weight.detach()[outputs] = self.weight.to(head.weight)
        head.bias.detach()[outputs] = self.bias.to(head.bias)


def fit(
    features: Tensor,
    targets: Tensor,
    kind: TargetKind,
    smoothing: float = 0,
    balance: bool = False,
    groups: ArrayLike | None = None,
) -> Fit:
    """Fit a linear head by ridge regression.

    Features are (samples, views, width). Targets are (samples, outputs): one-hot, numbers, or 0 and 1.
    """
    features, targets = features.double(), targets.double()
    centre, spread = _centre_and_spread(features.flatten(0, 1))
    standard = (features - centre) / spread
    # One view of each, because a sample's mirror image would give it away when it is left out.
    penalty, guesses = _best_left_out(standard[:, 0], targets, groups)
    weight = _ridge(standard, targets, penalty) / spread
    bias = targets.mean(0) - weight @ centre
    if kind == "class":
        error = (guesses.argmax(1) != targets.argmax(1)).double().mean()
    else:
        error = ((guesses - targets).square().sum() / (targets - targets.mean(0)).square().sum()).nan_to_num()
    if kind != "number":
        scale, shift = _calibration(guesses, _loss(targets, kind, max(smoothing, LEAST_SMOOTHING), balance))
        weight, bias = scale * weight, scale * bias + shift
    return Fit(weight.float(), bias.float(), float(error.clamp(max=1)))


def left_out_predictions(features: Tensor, targets: Tensor, groups: ArrayLike | None = None) -> Tensor:
    """Predict each sample's targets from the other groups' samples. Features are (samples, width)."""
    centre, spread = _centre_and_spread(features.double())
    return _best_left_out((features - centre) / spread, targets.double(), groups)[1]


def _centre_and_spread(features: Tensor) -> tuple[Tensor, Tensor]:
    spread = features.std(0, correction=0)
    return features.mean(0), spread + 1e-3 * spread.mean() + 1e-12


def _best_left_out(features: Tensor, targets: Tensor, groups: ArrayLike | None) -> tuple[float, Tensor]:
    """Choose the penalty whose left-out predictions are best, and give those too."""
    predictions = dict(zip(PENALTIES, _leave_groups_out(features, targets, groups), strict=True))
    penalty = min(PENALTIES, key=lambda candidate: float((predictions[candidate] - targets).square().mean()))
    return penalty, predictions[penalty]


def _leave_groups_out(features: Tensor, targets: Tensor, groups: ArrayLike | None) -> Iterator[Tensor]:
    """Predict each group from the others.

    For each penalty, give what the fit to all other groups predicts for each sample.
    """
    basis, singular, _ = torch.linalg.svd(features - features.mean(0), full_matrices=False)
    constant = torch.full_like(basis[:, :1], len(features) ** -0.5)
    batches = _by_size(np.arange(len(features)) if groups is None else np.asarray(groups))
    for penalty in PENALTIES:
        kept = singular.square() / (singular.square() + penalty * features.shape[1])
        # The fit to all samples is this times its own transpose, times the targets.
        root = torch.cat([basis * kept.sqrt(), constant], 1)
        residuals = targets - root @ (root.T @ targets)
        for rows in batches:
            residuals[rows] = _when_left_out(root[rows], residuals[rows])
        yield targets - residuals


def _by_size(groups: np.ndarray) -> list[Tensor]:
    """Stack the rows of the groups that have one size. Of a single group, only single samples can be left out."""
    members = members_of(np.unique_inverse(groups).inverse_indices)
    if len(members) == 1:
        return [torch.arange(len(groups))[:, None]]
    return [torch.from_numpy(np.stack(list(alike))) for _, alike in groupby(sorted(members, key=len), len)]


def _when_left_out(roots: Tensor, residuals: Tensor) -> Tensor:
    """Turn groups' residuals into those of a fit without them, by the smaller of two equal systems."""
    size, width = roots.shape[1:]
    identity = (1 + 1e-9) * torch.eye(min(size, width), dtype=roots.dtype)
    if size <= width:
        return torch.linalg.solve(identity - roots @ roots.mT, residuals)
    return residuals + roots @ torch.linalg.solve(identity - roots.mT @ roots, roots.mT @ residuals)


def _ridge(features: Tensor, targets: Tensor, penalty: float) -> Tensor:
    (_, views, width), flat = features.shape, features.flatten(0, 1)
    gram = flat.T @ flat / views + penalty * width * torch.eye(width, dtype=flat.dtype)
    return torch.linalg.solve(gram, features.mean(1).T @ (targets - targets.mean(0))).T


def _loss(targets: Tensor, kind: TargetKind, smoothing: float, balance: bool) -> Callable[[Tensor], Tensor]:
    if kind == "tags":
        return lambda logits: F.binary_cross_entropy_with_logits(logits, targets * (1 - smoothing) + smoothing / 2)
    shares = 1 / (targets @ targets.sum(0)) if balance else torch.ones_like(targets[:, 0])
    return lambda logits: (
        F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none") @ shares / shares.sum()
    )


def _calibration(guesses: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Fit the positive scale, and the shift of each output, that make the best logits of the guesses."""
    log_scale, shift = (guesses.new_zeros(shape).requires_grad_() for shape in ((), guesses.shape[1:]))
    optimizer = torch.optim.LBFGS([log_scale, shift], max_iter=50, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        # The prior holds both near their start where a handful of samples say little.
        total = loss(guesses * log_scale.exp() + shift) + (log_scale.square() + shift.square().mean()) / (
            20 * len(guesses)
        )
        total.backward()
        return total

    optimizer.step(evaluate)
    return log_scale.detach().exp(), shift.detach()
