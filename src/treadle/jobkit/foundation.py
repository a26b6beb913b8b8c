"""The foundation backbone: what it costs on each device, and the defaults that follow from that.

Work is counted in tokens, weighted for attention, so that no default depends on the clock.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from treadle.config.recipe import BaseRecipe, Draft
from treadle.data.listing import Samples

BACKBONE = "facebook/dinov2-small"
PATCH, LEAST_SIDE, USUAL_SIDE = 14, 112, 224
# Smaller pictures have nothing for a patch to describe, and smaller scenes have objects of hardly one patch.
TINY_SIDE, TINY_SCENE = 2 * PATCH, 96
# Forward passes in bf16; two cores stand for a CPU.
TOKENS_PER_SECOND = {"cpu": 7000, "mps": 60_000, "cuda": math.inf}
# At this many tokens, attention doubles the cost of each.
ATTENTION_TOKENS = 900
TRAINING_COST = 4.6
MOST_ASPECT = 4
FEATURE_SECONDS, TUNING_SECONDS = 360, 450
FEWEST_TUNING_EPOCHS, MOST_TUNING_EPOCHS = 2, 20
# Fine-tuning is worth its time above this error of the frozen features, and above the second at a smaller size.
ERROR_WORTH_TUNING, ERROR_WORTH_SHRINKING = 0.1, 0.25
FEWEST_TO_TUNE, FEWEST_TO_TUNE_PER_CLASS = 300, 50


@dataclass(frozen=True)
class Budget:
    """What a device can do. `seconds` is what --minutes leaves, and then the speed is a measured one."""

    device: torch.device
    tokens_per_second: float
    seconds: float | None = None

    @classmethod
    def usual(cls, device: torch.device) -> "Budget":
        return cls(device, TOKENS_PER_SECOND[device.type])

    def work(self, usual_seconds: float, share: float) -> float:
        """Return what fits in the usual time for some phase, or else in its `share` of --minutes."""
        return self.tokens_per_second * (usual_seconds if self.seconds is None else share * self.seconds)


@dataclass(frozen=True)
class Suitability:
    """How well the foundation backbone suits a job on some data and device.

    With an `obstacle`, the job's usual backbone serves instead. So it does where the error of frozen features is over
    `replace_above`. The backbone is fine-tuned where that error is over `tune_above`, or with a `reason_to_tune`.
    """

    obstacle: str = ""
    replace_above: float = math.inf
    tune_above: float = math.inf
    reason_to_tune: str = ""


TOO_SMALL = Suitability("the pictures are too small for a transformer's patches")
NO_TIME = Suitability("a transformer is too slow for --minutes")


def is_foundation(recipe: BaseRecipe) -> bool:
    """Return whether the backbone is the foundation one, or a larger sibling, with its weights."""
    return "facebook/dinov2-" in recipe.backbone and recipe.fine_tunes


def cost(width: float, height: float) -> float:
    """Estimate the work of one forward pass."""
    tokens = width * height / PATCH**2 + 1
    return tokens * (1 + tokens / ATTENTION_TOKENS)


def shorter_side(samples: Samples[Any]) -> float:
    return float(np.median(samples.sizes.min(axis=1)))


def usual_aspect(samples: Samples[Any]) -> float:
    """Find the squarest ratio of width to height among the middle half of the samples. Mixed shapes give a square."""
    lower, upper = np.quantile(np.divide(*samples.sizes.T), [0.25, 0.75])
    return float(np.clip(np.clip(1, lower, upper), 1 / MOST_ASPECT, MOST_ASPECT))


def shape_input(side: int, samples: Samples[Any], step: int, least: int) -> tuple[int, int]:
    """Give the size that has the samples' usual shape and about the area of a square, in multiples of `step`."""
    stretch = math.sqrt(usual_aspect(samples))
    width, height = (round(length / step) * step for length in (side * stretch, side / stretch))
    return (width, height) if width != height and min(width, height) >= least else (side, side)


@dataclass(frozen=True)
class Pooling:
    """The sizes and lengths of a job that gives one answer for `frames` pictures of at least `least_side`.

    A side stands for an area. The input has the pictures' usual shape, unless it is to be `square`.
    """

    train: Samples[Any]
    budget: Budget
    frames: int = 1
    least_side: int = LEAST_SIDE
    square: bool = False

    def suitability(self, labels: NDArray[np.integer[Any]] | None = None) -> Suitability:
        """Judge the backbone for samples with these class numbers, if they have any."""
        if shorter_side(self.train) < TINY_SIDE:
            return TOO_SMALL
        frozen, tuned = self.frozen_side(), self.tuned_side()
        if self.budget.seconds is not None:
            epochs = self._tuning_work() / (TRAINING_COST * self._pass(tuned))
            if self._pass(frozen) > self._feature_work():
                return NO_TIME
            if epochs < 1:
                return Suitability()
            if tuned >= frozen and epochs >= FEWEST_TUNING_EPOCHS:
                return Suitability(reason_to_tune="--minutes leaves time for that")
        if not self._has_enough_to_tune(labels):
            return Suitability()
        return Suitability(tune_above=ERROR_WORTH_TUNING if tuned >= frozen else ERROR_WORTH_SHRINKING)

    def choose(self, draft: Draft[Any]) -> None:
        """Choose the size and, where the backbone runs at each step, the batch and the length."""
        frozen = draft.recipe.tune_backbone == "none"
        size = self._size(self.frozen_side() if frozen else self.tuned_side())
        draft.choose("that is the pictures' own scale and shape, as far as the device can afford them", size=size)
        if draft.recipe.cache_features == "on":
            return
        many = self.budget.device.type == "cuda" and len(self.train) >= 20_000
        pictures = 128 if many else 32 if len(self.train) >= 200 else 16
        draft.choose("that suits a transformer on this many samples", batch_size=pictures // min(4, self.frames))
        work = len(self.train) * self.frames * cost(*draft.recipe.size) * (1 if frozen else TRAINING_COST)
        epochs = math.floor(min(MOST_TUNING_EPOCHS, self._tuning_work() / work))
        draft.choose("the device can afford so many passes of a transformer", epochs=max(FEWEST_TUNING_EPOCHS, epochs))

    def frozen_side(self) -> int:
        return self._side_within(self._feature_work())

    def tuned_side(self) -> int:
        return self._side_within(self._tuning_work() / (TRAINING_COST * FEWEST_TUNING_EPOCHS))

    def _has_enough_to_tune(self, labels: NDArray[np.integer[Any]] | None) -> bool:
        """Count groups, overall and in the median class. A few large classes do not make up for many small ones."""
        groups = np.unique_inverse(self.train.groups).inverse_indices
        if groups.max() + 1 < FEWEST_TO_TUNE:
            return False
        if labels is None:
            return True
        pairs = np.unique(np.stack([labels, groups]), axis=1)
        return bool(np.median(np.unique_counts(pairs[0]).counts) >= FEWEST_TO_TUNE_PER_CLASS)

    def _size(self, side: int) -> tuple[int, int]:
        return (side, side) if self.square else shape_input(side, self.train, PATCH, 2 * PATCH)

    def _feature_work(self) -> float:
        return self.budget.work(FEATURE_SECONDS, share=0.5)

    def _tuning_work(self) -> float:
        return self.budget.work(TUNING_SECONDS, share=0.7)

    def _pass(self, side: int) -> float:
        return len(self.train) * self.frames * cost(side, side)

    def _side_within(self, work: float) -> int:
        """Choose a side: the pictures' own, as far as one pass over them allows. A GPU always takes the usual one."""
        aspect = 1 if self.square else usual_aspect(self.train)
        own_side = shorter_side(self.train) * math.sqrt(max(aspect, 1 / aspect))
        native = USUAL_SIDE if self.budget.device.type == "cuda" else round(own_side / PATCH) * PATCH
        sides = range(min(USUAL_SIDE, max(self.least_side, native)), LEAST_SIDE, -PATCH)
        return next((side for side in sides if self._pass(side) <= work), LEAST_SIDE)
