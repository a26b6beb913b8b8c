"""What a stored segmenter says about itself, and the geometry that training and prediction share."""

from itertools import pairwise

from treadle.data.sources.images import Size
from treadle.data.structures.masks import Legend
from treadle.jobkit.spec import Spec
from treadle.jobs.segment.recipe import DecoderName

STRIDE = 32


class SegmenterSpec(Spec):
    """Images are scaled to a shorter side of `base_size`, or left as they are where that is None."""

    network: DecoderName
    output_stride: int
    auxiliary: bool
    base_size: int | None
    mask_values: tuple[tuple[int, ...], ...]
    ignored_values: tuple[int, ...]

    @property
    def legend(self) -> Legend:
        return Legend(self.classes, self.mask_values, self.ignored_values)


def working_scale(size: Size, base_size: int | None) -> float:
    return base_size / min(size) if base_size else 1.0


def equal_spans(length: int, parts: int) -> list[tuple[int, int]]:
    return list(pairwise(length * index // parts for index in range(parts + 1)))
