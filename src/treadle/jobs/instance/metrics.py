"""COCO's average precision of masks, at each picture's own size."""

from typing import Any, ClassVar, cast

import numpy as np

from treadle.data.structures.boxes import Objects
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.prediction import Boxes


class MaskMatching(Matching):
    kinds: ClassVar = {"mask_": "segm", **Matching.kinds}
    meanings: ClassVar = {
        "mask_map": "COCO's mean average precision of masks, over classes and overlaps (IoU) from 0.5 to 0.95.",
        "mask_map50": "The same at an overlap of 0.5 alone.",
    } | Matching.meanings

    def true_details(self, truth: Objects) -> list[dict[str, Any]]:
        return [{"segmentation": region} for region in truth.regions()]

    def found_details(self, found: Boxes) -> list[dict[str, Any]]:
        return [{"segmentation": region} for region in cast(np.ndarray, found.masks)]
