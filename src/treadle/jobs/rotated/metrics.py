"""Average precision by the exact overlap of turned boxes."""

from typing import ClassVar, cast

import numpy as np

from treadle.data.arrays import Flags, Floats
from treadle.data.structures import pairs, rectangles
from treadle.data.structures.boxes import Objects
from treadle.data.structures.pairs import Pairs
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.prediction import Boxes


class RotatedMatching(Matching):
    detail = "rotated_"
    meanings: ClassVar = {
        "rotated_map": "COCO's mean average precision of turned boxes, over classes and overlaps from 0.5 to 0.95.",
        "rotated_map50": "The same at an overlap of 0.5 alone.",
        "map": "COCO's mean average precision of the upright boxes around them.",
        "map50": Matching.meanings["map50"],
        "voc_map": "Pascal VOC's mean average precision of turned boxes, at an overlap of 0.5.",
        "voc07_map": "The same, read at eleven recalls as in DOTA's benchmark.",
    }

    def nearness(self, truth: Objects, found: Boxes) -> Pairs:
        return self.detail_pairs(truth, found, np.zeros(len(truth.boxes), bool))

    def detail_pairs(self, truth: Objects, found: Boxes, crowds: Flags) -> Pairs:
        return pairs.of_polygons(cast(np.ndarray, found.rectangles), rectangles.read(truth.outlines), crowds)

    def outlines(self, picture: int) -> tuple[Floats, Floats]:
        return rectangles.read(self.truths[picture].outlines), cast(np.ndarray, self.found[picture].rectangles)
