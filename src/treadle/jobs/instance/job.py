"""The parts of `instance`, put together."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image

from treadle.data.context import DataContext
from treadle.data.formats import detection
from treadle.data.listing import Samples
from treadle.data.samples import Dataset
from treadle.data.structures.boxes import Objects, ObjectTable
from treadle.data.structures.settling import settle_outlines
from treadle.data.toy import digits
from treadle.engine.batch_loader import Batch
from treadle.jobkit.objects.batches import Closeups
from treadle.jobkit.objects.decide import DETAILS
from treadle.jobkit.objects.job import ObjectJob
from treadle.jobkit.objects.recipe import RegionRecipe
from treadle.jobs.instance.metrics import MaskMatching
from treadle.jobs.instance.model import InstanceSegmenter, MaskLosses, bitmaps
from treadle.jobs.instance.predictor import InstancePredictor, InstanceSpec
from treadle.jobs.instance.recipe import OPTIONS
from treadle.report import pictures


class Instance(ObjectJob[RegionRecipe, InstanceSpec]):
    name = "instance"
    options = OPTIONS
    spec_type = InstanceSpec
    predictor = InstancePredictor
    matching = MaskMatching
    profile = DETAILS

    def write_digits(self, folder: Path) -> None:
        digits.write_outlines(folder)

    def read(
        self, source: Path, recipe: RegionRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Objects]:
        return detection.read_outlines(source, context, split_names)

    def inspect(self, samples: Samples[Objects], context: DataContext) -> Samples[Objects]:
        return settle_outlines(samples, context)

    def details(self, table: ObjectTable, objects_per_sample: float, context: DataContext) -> Closeups:
        return Closeups.of(bitmaps(table, context), objects_per_sample)

    def objective(self, recipe: RegionRecipe, spec: InstanceSpec) -> MaskLosses:
        return MaskLosses()

    def network(self, spec: InstanceSpec, pretrained: bool) -> InstanceSegmenter:
        return InstanceSegmenter(spec, pretrained)

    def with_details(self, spec: InstanceSpec, picture: Image.Image, sample: Batch) -> Image.Image:
        def pasted(mask: np.ndarray, window: list[int]) -> tuple[np.ndarray, tuple[int, int]]:
            size = max(1, window[2] - window[0]), max(1, window[3] - window[1])
            return np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.BILINEAR)) > 0.5, (
                window[0],
                window[1],
            )

        masks, windows = sample["masks"].float().cpu().numpy(), sample["windows"].round().int().tolist()
        return pictures.with_regions(picture, map(pasted, masks, windows))


JOB = Instance()
