"""COCO's average precision of masks, at each picture's own size."""

from typing import ClassVar, cast

import numpy as np

from treadle.data.arrays import Flags
from treadle.data.structures import pairs
from treadle.data.structures.boxes import Objects
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.prediction import Boxes


class MaskMatching(Matching):
    detail = "mask_"
    meanings: ClassVar = {
        "mask_map": "COCO's mean average precision of masks, over classes and overlaps (IoU) from 0.5 to 0.95.",
        "mask_map50": "The same at an overlap of 0.5 alone.",
    } | Matching.meanings

    def detail_pairs(self, truth: Objects, found: Boxes, crowds: Flags) -> pairs.Pairs:
        return pairs.of_regions(list(cast(np.ndarray, found.masks)), truth.regions(), crowds)
