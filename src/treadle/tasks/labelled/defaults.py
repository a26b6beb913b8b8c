"""Defaults that classification and search share."""

import statistics
from collections.abc import Sequence

from treadle.data.samples import Sample


def shorter_side(samples: Sequence[Sample[str]]) -> float:
    return statistics.median(min(sample.facts.width, sample.facts.height) for sample in samples)


def small_side(samples: Sequence[Sample[str]]) -> int:
    """The input of a network of cells. Those were made for 32 px, and shrink an image only four times."""
    return min(32, max(8, round(shorter_side(samples) / 4) * 4))
