"""Embedding images, and scoring the embeddings by LFW's protocol."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.listing import Samples
from treadle.data.sources.store import Store
from treadle.engine.evaluation import Scores
from treadle.jobkit.explanations import Embeddings
from treadle.jobkit.graphs import ComputeFor
from treadle.jobkit.resampling import Bootstrap
from treadle.jobkit.scoring import BatchScoring
from treadle.jobs.face.layouts import Face, Pairs
from treadle.report import figures
from treadle.report.figures import Chart, Figure
from treadle.report.pictures import in_a_row

FALSE_ACCEPT_RATE = 1e-3
PAIRS_SHOWN = 8


def unit_embeddings(model: nn.Module, images: Tensor, mirrors: bool) -> Tensor:
    if not mirrors:
        return F.normalize(model(images))
    # In one pass, since int8 cannot serve layers that a graph has twice.
    both = model(torch.stack([images, images.flip(3)], 1).flatten(0, 1))
    return F.normalize(both.unflatten(0, (-1, 2)).sum(1))


class Verification(BatchScoring[Embeddings]):
    def __init__(
        self,
        compute_for: ComputeFor,
        store: Store,
        samples: Samples[Face],
        pairs: Pairs,
        batch_size: int,
        device: torch.device,
    ) -> None:
        needed, places = np.unique(pairs.rows, return_inverse=True)
        super().__init__(store, samples, batch_size, device, needed)
        self._compute_for, self._pairs, self._places = compute_for, pairs, places.reshape(-1, 2)
        self._identities = samples.coded(lambda annotation: annotation.label)[1][pairs.rows]
        self._same = np.equal(*self._identities.T)

    def score_batch(self, model: nn.Module, pixels: Tensor, rows: Rows) -> Embeddings:
        return self._compute_for(model)(pixels)[0]

    def merge(self, results: list[Embeddings]) -> Scores:
        scores = verification_scores(self._similarities(results), self._same, self._pairs.folds)
        return Scores({**scores, "samples": sum(map(len, results))})

    def meanings(self) -> dict[str, str]:
        return {
            "verification_accuracy": "The share of pairs that are rightly called one identity or two.",
            "verification_std": "How much that accuracy varies between the folds of the pairs.",
            "tar_at_far": "The share of true pairs accepted when one false pair in a thousand is.",
            "threshold": "The similarity above which two pictures are called one identity.",
            "pairs": "How many pairs were verified.",
        }

    def groups(self) -> None:
        """Give no groups. Identities are resampled."""

    def resampling(self, results: list[Embeddings], metric: str) -> Bootstrap:
        right = rightly_verified(self._similarities(results), self._same, self._pairs.folds)
        return accuracy_bootstrap(right, self._identities)

    def figures(self, results: list[Embeddings]) -> list[Figure]:
        similarities = self._similarities(results)
        impostors, genuine = np.sort(similarities[~self._same])[::-1], np.sort(similarities[self._same])
        accepted = np.unique(np.geomspace(1, len(impostors), 200).round().astype(int))
        rates = accepted / len(impostors), 1 - np.searchsorted(genuine, impostors[accepted - 1]) / len(genuine)
        roc = {"": figures.points(*rates)}
        return [
            Chart(title="ROC", x="false accept rate", y="true accept rate", series=roc, style="log-x"),
            self._hardest("One identity, least alike.", similarities, np.where(self._same, similarities, np.inf)),
            self._hardest("Two identities, most alike.", similarities, np.where(self._same, np.inf, -similarities)),
        ]

    def _similarities(self, results: list[Embeddings]) -> Floats:
        return np.concatenate(results).astype(np.float64)[self._places].prod(axis=1).sum(axis=1)

    def _hardest(self, note: str, similarities: Floats, ease: Floats) -> Figure:
        hardest = [pair for pair in np.argsort(ease)[:PAIRS_SHOWN] if np.isfinite(ease[pair])]
        tiles = (
            (
                in_a_row([self.picture(row) for row in rows]),
                [f"similarity {similarity:.3f}", *(self.samples[row].name for row in rows)],
            )
            for rows, similarity in zip(self._pairs.rows[hardest].tolist(), similarities[hardest], strict=True)
        )
        return figures.gallery("Hardest pairs", note, tiles)


def verification_scores(similarities: Floats, same: Flags, folds: Rows) -> dict[str, float]:
    """Score the pairs.

    Each fold is scored at the threshold that is best on the others. `threshold` is the best on all of them.
    """
    right = rightly_verified(similarities, same, folds)
    accuracies = [right[folds == fold].mean() for fold in np.unique(folds)]
    impostors = np.sort(similarities[~same])[::-1]
    strictest = impostors[int(FALSE_ACCEPT_RATE * len(impostors))]
    return {
        "verification_accuracy": float(np.mean(accuracies)),
        "verification_std": float(np.std(accuracies)),
        "tar_at_far": float((similarities[same] > strictest).mean()),
        "threshold": best_threshold(similarities, same),
        "pairs": len(same),
    }


def rightly_verified(similarities: Floats, same: Flags, folds: Rows) -> Flags:
    right = np.empty_like(same)
    for in_fold in (folds == fold for fold in np.unique(folds)):
        right[in_fold] = (similarities[in_fold] > best_threshold(similarities[~in_fold], same[~in_fold])) == same[
            in_fold
        ]
    return right


def accuracy_bootstrap(right: Flags, identities: np.ndarray) -> Bootstrap:
    """Make the bootstrap of the accuracy.

    Identities are resampled, because the pairs of one are hard or easy together. A pair of two needs both drawn.
    """
    known, places = np.unique(identities, return_inverse=True)
    first, second = places.reshape(-1, 2).T
    same = first == second

    def statistic(weights: Floats) -> Floats:
        kinds = (same, weights[:, first[same]]), (~same, weights[:, first[~same]] * weights[:, second[~same]])
        return np.sum([kind.mean() * (shares @ right[kind]) / shares.sum(axis=1) for kind, shares in kinds], axis=0)

    return Bootstrap(len(known), statistic)


def best_threshold(similarities: Floats, same: Flags) -> float:
    """Find the best threshold.

    Halfway between two neighbouring similarities, where the most pairs are right; the lowest such.
    """
    values = np.unique(np.concatenate([similarities, [-1.001, 1.001]]))
    thresholds = (values[:-1] + values[1:]) / 2
    genuine_below, impostors_below = (
        np.searchsorted(np.sort(similarities[kind]), thresholds) for kind in (same, ~same)
    )
    return float(thresholds[(impostors_below - genuine_below).argmax()])
