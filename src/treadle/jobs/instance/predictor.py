"""Predicting objects with their masks."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from treadle.data.structures import outlines
from treadle.data.structures.outlines import Region
from treadle.jobkit.objects.prediction import Boxes, Detection
from treadle.jobkit.objects.predictor import ObjectPredictor
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.report.pictures import with_regions


@dataclass(frozen=True)
class Instances(Detection):
    """Boxes with a mask each. `runs` has the masks in COCO's compressed RLE, which is how JSON has them."""

    runs: list[Region] = field(repr=False)

    @cached_property
    def masks(self) -> NDArray[np.bool_]:
        """An array of objects, rows and columns, at the input's size."""
        return np.array([*map(outlines.pixels, self.runs)], bool).reshape(-1, self.height, self.width)

    def areas(self) -> list[float]:
        return list(map(outlines.area, self.runs))

    def plain(self) -> dict[str, Any]:
        return {"masks" if name == "runs" else name: value for name, value in super().plain().items()}

    def overlay(self, picture: Image.Image) -> Image.Image:
        return super().overlay(with_regions(picture, map(outlines.cropped, self.runs[::-1])))


class InstanceSpec(DetectorSpec):
    outputs = (*DetectorSpec.outputs, "masks")


class InstancePredictor(ObjectPredictor[InstanceSpec]):
    spec_type = InstanceSpec

    def prediction(self, found: Boxes, **shared: Any) -> Instances:
        return Instances(**shared, runs=list(cast(np.ndarray, found.masks)))


PREDICTOR = InstancePredictor
