"""What a run measures after training and stores in the model's spec. It needs no torch."""

import base64
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from treadle.data.arrays import Floats
from treadle.torch_types import Tensor

Array = TypeVar("Array", Tensor, np.ndarray)

UNSURE, UNFAMILIAR = "unsure", "unfamiliar"


class Calibration(BaseModel):
    """Makes probabilities of a network's scores, and keeps their order: logits are scaled, and then shifted.

    The likeliest of several classes is unsure below `sure_from`.
    """

    model_config = ConfigDict(frozen=True)
    scale: PositiveFloat = 1
    shift: float = 0
    sure_from: float = 0

    def of_classes(self, chances: Array) -> Array:
        """Calibrate probabilities that sum to 1 along the last axis."""
        if self.scale == 1:
            return chances
        weights: Any = chances**self.scale
        return weights / weights.sum(-1)[..., None]

    def of_each(self, scores: Array) -> Array:
        """Calibrate scores that stand alone, such as those of boxes or tags. A score of 0 stays 0."""
        if (self.scale, self.shift) == (1, 0):
            return scores
        weights = scores**self.scale * math.exp(self.shift)
        return weights / (weights + (1 - scores) ** self.scale)

    def inverse(self) -> "Calibration":
        return Calibration(scale=1 / self.scale, shift=-self.shift / self.scale)


class Gaussian(BaseModel):
    """A cloud of vectors: its centre and main axes, which are the rows of `vectors`, and its variance along each.

    The last of the `variances` is that in every other direction. A vector whose squared Mahalanobis distance is
    above `limit` lies outside the cloud.
    """

    model_config = ConfigDict(frozen=True)
    vectors: str
    variances: tuple[PositiveFloat, ...]
    limit: float = math.inf

    @classmethod
    def of(cls, centre: Floats, axes: Floats, variances: Iterable[float]) -> Self:
        content = np.vstack([centre, axes]).astype("<f2").tobytes()
        return cls(vectors=base64.b64encode(content).decode(), variances=tuple(variances))

    def rows(self) -> NDArray[np.float32]:
        return _decode(self.vectors).reshape(len(self.variances), -1)

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        self.rows()
        return self


@lru_cache(maxsize=8)
def _decode(vectors: str) -> NDArray[np.float32]:
    return np.frombuffer(base64.b64decode(vectors), "<f2").astype(np.float32)


class Familiarity(BaseModel):
    """What the training data is like: in the backbone's `features`, and in the `texture` of its pixels."""

    model_config = ConfigDict(frozen=True)
    features: Gaussian
    texture: Gaussian
