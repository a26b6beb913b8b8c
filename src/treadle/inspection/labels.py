"""Labels that a linear model, fitted to all the other samples, does not believe.

The model is ridge regression, whose leave-one-out predictions cost no more than one fit.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.data.arrays import Floats, Rows
from treadle.jobkit.doubts import Column, Doubt, deviations
from treadle.jobkit.linear_probe import PENALTIES

LEAST_CHANCE, FAINTEST_CHANCE = 0.05, 0.01
# The share of wrong labels is estimated from the data, starting from this and never below it.
USUAL_WRONG_SHARE = 0.03
# A measurement that is this far from its prediction is as likely wrong as right.
DEVIATIONS_OF_A_DOUBT = 6.0
FEWEST_SAMPLES, FEWEST_OF_A_CLASS = 8, 3
ROWS_AT_ONCE, RIVALS = 2048, 15


class LeaveOneOut:
    def __init__(self, features: Tensor) -> None:
        spread = features.std(0, correction=0)
        standard = (features - features.mean(0)) / (spread + 1e-3 * spread.mean() + 1e-12)
        variances, directions = torch.linalg.eigh((standard.T @ standard).double())
        # Along these directions the regression is one division for each.
        self.features, self._variances = standard @ directions.float(), variances.float().clamp(min=0)

    def predictions(self, targets: Callable[[Tensor], Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield blocks of rows with their predictions.

        `targets` gives those of some rows, since all may not fit at once.
        """
        samples, width = self.features.shape
        blocks = torch.arange(samples).split(ROWS_AT_ONCE)
        mean, moments = torch.zeros(1), torch.zeros(1)
        for rows in blocks:
            truth = targets(rows)
            mean, moments = mean + truth.sum(0) / samples, moments + self.features[rows].T @ truth

        def predicted(rows: Tensor, penalty: float) -> Tensor:
            features, wanted = self.features[rows], targets(rows)
            shrunk = features / (self._variances + penalty * width)
            leverage = (shrunk * features).sum(1, keepdim=True) + 1 / samples
            return wanted - (wanted - mean - shrunk @ moments) / (1 - leverage).clamp(min=1e-6)

        some = torch.arange(0, samples, len(blocks))
        best = min(PENALTIES, key=lambda penalty: float((predicted(some, penalty) - targets(some)).square().sum()))
        return ((rows, predicted(rows, best)) for rows in blocks)


def doubts(features: Tensor, columns: list[Column], neighbours: Tensor) -> Iterator[Doubt]:
    """Find the doubtful labels. Each one's score is the chance that the label is wrong."""
    fitted_to, model = np.empty(0, np.intp), None
    for column in columns:
        known = np.flatnonzero(~np.isnan(column.values))
        if len(known) < FEWEST_SAMPLES or np.ptp(column.values[known]) == 0:
            continue
        if model is None or not np.array_equal(known, fitted_to):
            fitted_to, model = known, LeaveOneOut(features[known])
        values, chances = (_classes if column.classes else _measurements)(model, column.values[known])
        doubted = worth_a_look(chances * (values != column.values[known]))
        examples = dict(zip(column.values[known].tolist(), known.tolist(), strict=True)) if column.classes else {}
        for row, value, chance in zip(*(array[doubted].tolist() for array in (known, values, chances)), strict=True):
            alike = next(
                (near for near in neighbours[row].tolist() if column.values[near] == value), examples.get(value)
            )
            yield Doubt(row, "wrong label", column.text(column.values[row]), column.text(value), chance, alike=alike)


def worth_a_look(chances: Floats) -> Rows:
    """Choose the clear doubts, and fainter ones until the list is twice as long as the clear ones have wrong labels.

    A lower threshold for all would list most of a dataset whose features tell little.
    """
    clear = chances[chances >= LEAST_CHANCE]
    length = min(max(len(clear), int(2 * clear.sum())), np.count_nonzero(chances >= FAINTEST_CHANCE))
    return np.argsort(-chances, kind="stable")[:length]


def _measurements(model: LeaveOneOut, values: Floats) -> tuple[Floats, Floats]:
    targets = torch.from_numpy((values - values.mean()) / values.std()).float()[:, None]
    standard = torch.cat([predicted[:, 0] for _, predicted in model.predictions(targets.__getitem__)]).double().numpy()
    predicted = standard * values.std() + values.mean()
    surprise = (deviations(values - predicted) / DEVIATIONS_OF_A_DOUBT) ** 8
    return predicted, surprise / (1 + surprise)


def _classes(model: LeaveOneOut, values: Floats) -> tuple[Floats, Floats]:
    labels = torch.from_numpy(values).long()
    sizes, found = labels.bincount(), []

    def one_hot(rows: Tensor) -> Tensor:
        return torch.zeros(len(rows), len(sizes)).scatter_(1, labels[rows, None], 1)

    # Each sample keeps its own class's score and those of its closest rivals, as there may be very many classes.
    for rows, scores in model.predictions(one_hot):
        true_labels = labels[rows, None]
        rivals = scores.scatter(1, true_labels, -torch.inf).topk(min(RIVALS, len(sizes) - 1)).indices
        classes = torch.cat([true_labels, rivals], 1)
        found.append((scores.gather(1, classes), classes))
    scores, classes = map(torch.cat, zip(*found, strict=True))
    # A class with hardly another sample cannot be predicted, which is no fault of its label.
    judged = sizes[labels] >= FEWEST_OF_A_CLASS
    chances = torch.zeros(len(labels))
    if judged.any():
        chances[judged] = _chances_wrong(scores[judged], sizes[labels[judged]] / len(labels))
    return classes.gather(1, scores.argmax(1, keepdim=True))[:, 0].double().numpy(), chances.double().numpy()


def _chances_wrong(scores: Tensor, shares: Tensor) -> Tensor:
    """Estimate the chance that each label is wrong.

    Bayes's rule, where most labels follow the softmax of the scaled scores and the others are drawn at random. The
    first score is that of the sample's own class, which has this share of all. Where the features tell nothing, every
    chance is just the share of wrong labels.
    """
    log_scale, excess = torch.tensor(2.0, requires_grad=True), torch.tensor(-3.0, requires_grad=True)
    optimizer = torch.optim.LBFGS([log_scale, excess], max_iter=30, line_search_fn="strong_wolfe")

    def likelihoods() -> tuple[Tensor, Tensor, Tensor]:
        right = F.softmax(scores * log_scale.clamp(max=6).exp(), 1)[:, 0]
        drawn = USUAL_WRONG_SHARE + excess.sigmoid() / 2
        return right, drawn * shares, (1 - drawn) * right + drawn * shares

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        loss = (excess.sigmoid() * FEWEST_SAMPLES - likelihoods()[2].log().sum()) / len(scores)
        loss.backward()
        return loss

    optimizer.step(evaluate)
    right, by_chance, either = (likelihood.detach() for likelihood in likelihoods())
    return by_chance * (1 - right) / either
