"""The parts of `rotated`, put together."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from treadle.data.context import DataContext
from treadle.data.formats import detection
from treadle.data.listing import Samples
from treadle.data.samples import Dataset
from treadle.data.structures.boxes import Objects, ObjectTable
from treadle.data.structures.settling import settle_rectangles
from treadle.data.toy import digits
from treadle.jobkit.objects.decide import BOXES, SMALL_OBJECT
from treadle.jobkit.objects.job import ObjectJob
from treadle.jobs.rotated.metrics import RotatedMatching
from treadle.jobs.rotated.model import Corners, RotatedDetector, RotatedLosses
from treadle.jobs.rotated.predictor import RotatedPredictor, RotatedSpec
from treadle.jobs.rotated.recipe import OPTIONS, RotatedRecipe


class Rotated(ObjectJob[RotatedRecipe, RotatedSpec]):
    name = "rotated"
    options = OPTIONS
    spec_type = RotatedSpec
    predictor = RotatedPredictor
    matching = RotatedMatching
    profile = replace(BOXES, least_whole=SMALL_OBJECT)

    def write_digits(self, folder: Path) -> None:
        digits.write_dota(folder)

    def read(
        self, source: Path, recipe: RotatedRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Objects]:
        return detection.read_rectangles(source, context, split_names)

    def inspect(self, samples: Samples[Objects], context: DataContext) -> Samples[Objects]:
        return settle_rectangles(samples, context)

    def details(self, table: ObjectTable, objects_per_sample: float, context: DataContext) -> Corners:
        return Corners.of(table)

    def objective(self, recipe: RotatedRecipe, spec: RotatedSpec) -> RotatedLosses:
        return RotatedLosses()

    def network(self, spec: RotatedSpec, pretrained: bool) -> RotatedDetector:
        return RotatedDetector(spec, pretrained)


JOB = Rotated()
