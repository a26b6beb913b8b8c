"""Defaults that classification and search share."""

from treadle.data.listing import Samples
from treadle.jobkit.foundation import shorter_side


def small_side(samples: Samples[str]) -> int:
    """The input of a network of cells. Those were made for 32 px, and shrink an image only four times."""
    return min(32, max(8, round(shorter_side(samples) / 4) * 4))
