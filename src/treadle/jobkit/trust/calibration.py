"""Fitting a `Calibration` to validation data, and measuring how well scores keep their word."""

from collections.abc import Callable, Mapping

import numpy as np

from treadle.data.arrays import Flags, Floats, Rows
from treadle.jobkit.trust.stored import Calibration
from treadle.report import figures
from treadle.report.figures import Chart

# Beyond these, 32-bit probabilities would round to ties.
LOG_SCALES, SHIFTS = (np.log(0.2), np.log(8)), (-12, 12)
FEWEST_HITS = 10
BINS, FEWEST_IN_A_BIN = 10, 5
# An answer is unsure if it is among this share of the least sure in validation, within these bounds on the score.
LEAST_SURE_SHARE, SURE_FROM = 0.05, (0.8, 0.99)
TINY = 1e-30

MEANINGS = {
    "ece": "The expected calibration error: how far a score is, on average, from the share of such that are right.",
    "answered": "The share of samples on which the model is not unsure.",
    "answered_right": "The share of those that it is right on.",
}


def for_classes(chances: Floats, labels: Rows) -> Calibration:
    """Fit a temperature to each sample's probabilities, and choose the score from which an answer is sure."""
    if not np.isfinite(chances).all():
        return Calibration()
    logits = np.log(np.maximum(chances, TINY))
    logits -= logits.max(axis=1, keepdims=True)
    # By Laplace's rule, a model that is right on n samples has yet to show that it errs less than once in n + 2.
    doubt = 1 / (len(labels) + 2)
    is_true = np.arange(logits.shape[1]) == labels[:, None]
    of_rival = np.where(is_true, -np.inf, logits).max(axis=1, initial=np.log(TINY))
    wanted = (1 - doubt) * logits[is_true] + doubt * of_rival

    def loss(scale: float, _: float) -> float:
        return float(np.sum(np.log(np.exp(scale * logits).sum(axis=1)) - scale * wanted))

    fitted = _minimise(loss)
    scores = fitted.of_classes(chances).max(axis=1)
    return Calibration(scale=fitted.scale, sure_from=np.clip(np.quantile(scores, LEAST_SURE_SHARE), *SURE_FROM))


def for_each(scores: Floats, hits: Flags) -> Calibration:
    """Fit Platt's scaling to scores that stand alone. With too few that are right, they stay as they are."""
    if hits.sum() < FEWEST_HITS or not np.isfinite(scores).all():
        return Calibration()
    scores = scores.clip(1e-7, 1 - 1e-7)
    logits = np.log(scores / (1 - scores))
    wanted = np.where(hits, 1 - 1 / (hits.sum() + 2), 1 / ((~hits).sum() + 2))

    def loss(scale: float, shift: float) -> float:
        moved = scale * logits + shift
        return float(np.sum(np.logaddexp(0, moved) - wanted * moved))

    return _minimise(loss)


def _minimise(loss: Callable[[float, float], float]) -> Calibration:
    from scipy.optimize import minimize

    def with_prior(point: Floats) -> float:
        log_scale, shift = point
        return loss(np.exp(log_scale), shift) + (log_scale**2 + (shift / 3) ** 2) / 4  # Few samples move it little.

    log_scale, shift = minimize(with_prior, np.zeros(2), bounds=[LOG_SCALES, SHIFTS]).x
    # Rounded, so that the last bits of the scores, which vary with the batch, do not change the model.
    return Calibration(scale=round(np.exp(log_scale), 3), shift=round(shift, 3))


def _binned(scores: Floats, hits: Flags) -> tuple[np.ndarray, ...]:
    """Count the scores in each tenth of their range, and sum them and their hits."""
    bins = np.minimum((np.nan_to_num(scores) * BINS).astype(np.int64), BINS - 1)
    counts, said, right = (np.bincount(bins, weights, BINS) for weights in (np.ones(len(bins)), scores, hits))
    return counts, said, right


def expected_error(scores: Floats, hits: Flags) -> float:
    counts, said, right = _binned(scores, hits)
    return float(np.abs(said - right).sum() / max(1, counts.sum()))


def answer_rates(hits: Flags, unsure: Flags) -> dict[str, float]:
    answered = {"answered": float((~unsure).mean())}
    return answered | ({} if unsure.all() else {"answered_right": float(hits[~unsure].mean())})


def reliability_chart(scores: Floats, hits: Flags, of: str = "") -> Chart:
    counts, said, right = _binned(scores, hits)
    shown = counts >= min(FEWEST_IN_A_BIN, max(1, counts.max()))
    series = {"the model": figures.points(said[shown] / counts[shown], right[shown] / counts[shown])}
    return Chart(
        title=f"Scores as probabilities{of}",
        note=f"Each point is a tenth of the range. Scores are off by {expected_error(scores, hits):.3f} on average.",
        x="score",
        y="share that is right",
        series=series | {"ideal": ([0, 1], [0, 1])},
    )


def class_charts(scores: Floats, hits: Flags, unfamiliar: Flags, sure_from: float, of: str = "") -> list[Chart]:
    if not np.isfinite(scores).all():
        return []
    return [reliability_chart(scores, hits, of), _answers_chart(scores, hits, unfamiliar, sure_from, of)]


def _answers_chart(scores: Floats, hits: Flags, unfamiliar: Flags, sure_from: float, of: str) -> Chart:
    """Chart what each threshold would answer, and how much of that is right."""
    thresholds = np.unique(np.quantile(scores, np.linspace(0, 0.95, 96)))
    rates = [answer_rates(hits, unfamiliar | (scores < threshold)) for threshold in thresholds]
    names: Mapping[str, str] = {"answered": "answered", "answered_right": "right, of those answered"}
    return Chart(
        title=f"Choosing when to answer{of}",
        note=f"The model is unsure below {sure_from:.3f}. Give another score to predict as --threshold.",
        x="threshold",
        series={
            title: figures.points(thresholds, [rate.get(name, np.nan) for rate in rates])
            for name, title in names.items()
        },
    )
