"""Fitting a linear head to frozen features in closed form, and learning from that how good they are.

It is ridge regression, whose leave-one-out predictions cost nothing more. They choose the penalty, scale the outputs
into calibrated logits, and give an honest error from training data alone.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Kind = Literal["class", "number", "tags"]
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


def fit_classes(features: Tensor, labels: Tensor, classes: int, smoothing: float, balance: bool = False) -> Fit:
    return fit(features, F.one_hot(labels, classes), "class", smoothing, balance)


def fit(features: Tensor, targets: Tensor, kind: Kind, smoothing: float = 0, balance: bool = False) -> Fit:
    """Features are (samples, views, width). Targets are (samples, outputs): one-hot, numbers, or 0 and 1."""
    features, targets = features.double(), targets.double()
    centre, spread = features.mean((0, 1)), features.flatten(0, 1).std(0, correction=0)
    spread = spread + 1e-3 * spread.mean() + 1e-12
    standard = (features - centre) / spread
    # One view of each, because a sample's mirror image would give it away when it is left out.
    held_out = dict(zip(PENALTIES, _leave_one_out(standard[:, 0], targets), strict=True))
    penalty = min(PENALTIES, key=lambda own: float((held_out[own] - targets).square().mean()))
    weight = _ridge(standard, targets, penalty) / spread
    bias, guesses = targets.mean(0) - weight @ centre, held_out[penalty]
    if kind == "class":
        error = (guesses.argmax(1) != targets.argmax(1)).double().mean()
    else:
        error = ((guesses - targets).square().sum() / (targets - targets.mean(0)).square().sum()).nan_to_num()
    if kind != "number":
        scale, shift = _calibration(guesses, _loss(targets, kind, max(smoothing, LEAST_SMOOTHING), balance))
        weight, bias = scale * weight, scale * bias + shift
    return Fit(weight.float(), bias.float(), float(error.clamp(max=1)))


def _leave_one_out(features: Tensor, targets: Tensor) -> list[Tensor]:
    """For each penalty, what the fit to all other samples predicts for each."""
    basis, singular, _ = torch.linalg.svd(features - features.mean(0), full_matrices=False)
    centred = targets - targets.mean(0)
    projected, predictions = basis.T @ centred, []
    for penalty in PENALTIES:
        kept = singular.square() / (singular.square() + penalty * features.shape[1])
        leverage = basis.square() @ kept + 1 / len(features)
        predictions.append(targets - (centred - basis * kept @ projected) / (1 - leverage).clamp(min=1e-9)[:, None])
    return predictions


def _ridge(features: Tensor, targets: Tensor, penalty: float) -> Tensor:
    (_, views, width), flat = features.shape, features.flatten(0, 1)
    gram = flat.T @ flat / views + penalty * width * torch.eye(width, dtype=flat.dtype)
    return torch.linalg.solve(gram, features.mean(1).T @ (targets - targets.mean(0))).T


def _loss(targets: Tensor, kind: Kind, smoothing: float, balance: bool) -> Callable[[Tensor], Tensor]:
    if kind == "tags":
        return lambda logits: F.binary_cross_entropy_with_logits(logits, targets * (1 - smoothing) + smoothing / 2)
    shares = 1 / (targets @ targets.sum(0)) if balance else torch.ones_like(targets[:, 0])
    return lambda logits: (
        F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none") @ shares / shares.sum()
    )


def _calibration(guesses: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The positive scale, and the shift of each output, that make the best logits of the guesses."""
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
