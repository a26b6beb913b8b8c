"""The parts of `pose`, put together."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from treadle.config.recipe import Draft
from treadle.data.context import DataContext
from treadle.data.formats import detection
from treadle.data.listing import Samples
from treadle.data.samples import Dataset
from treadle.data.splits import Splits
from treadle.data.structures.boxes import Objects, ObjectTable
from treadle.data.structures.keypoints import Skeleton
from treadle.data.structures.settling import settle_keypoints
from treadle.data.toy import digits
from treadle.engine.batch_loader import Batch
from treadle.errors import UserError
from treadle.jobkit.defaults import Pace
from treadle.jobkit.foundation import Budget
from treadle.jobkit.objects.batches import Closeups
from treadle.jobkit.objects.decide import DETAILS
from treadle.jobkit.objects.evaluation import DetectEvaluation
from treadle.jobkit.objects.job import ObjectJob
from treadle.jobkit.objects.prediction import windows_around
from treadle.jobkit.objects.recipe import ObjectEvalOptions, RegionRecipe
from treadle.jobs.pose.metrics import KeypointMatching, OldRunMatching
from treadle.jobs.pose.model import KeypointLosses, PoseEstimator
from treadle.jobs.pose.predictor import PosePredictor, PoseSpec
from treadle.jobs.pose.recipe import OPTIONS
from treadle.messages import some
from treadle.report import pictures


class Pose(ObjectJob[RegionRecipe, PoseSpec]):
    name = "pose"
    options = OPTIONS
    spec_type = PoseSpec
    predictor = PosePredictor
    matching = KeypointMatching
    profile = replace(DETAILS, shrinks=True)

    def write_digits(self, folder: Path) -> None:
        digits.write_keypoints(folder)

    def read(
        self, source: Path, recipe: RegionRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Objects]:
        return detection.read_keypoints(source, context, split_names)

    def inspect(self, samples: Samples[Objects], context: DataContext) -> Samples[Objects]:
        return settle_keypoints(samples, context)

    def decide(self, draft: Draft[RegionRecipe], splits: Splits[Objects], budget: Budget) -> Pace:
        if _labelled_skeleton(splits.train).flip is None:
            draft.choose("the data does not say which keypoints change places in a mirror", flip="none")
            if draft.recipe.flip != "none":
                raise UserError(
                    f"--flip {draft.recipe.flip} needs to know which keypoints change places in a mirror. Give "
                    "`flip_idx` in data.yaml, name them left and right, or leave it out."
                )
        return super().decide(draft, splits, budget)

    def matching_for(self, context: DataContext) -> type[KeypointMatching]:
        return OldRunMatching if context.continues_old_run else KeypointMatching

    def spec(self, recipe: RegionRecipe, splits: Splits[Objects], **shared: Any) -> PoseSpec:
        return PoseSpec(**shared, skeleton=_skeleton(ObjectTable.of(splits.train)))

    def details(self, table: ObjectTable, objects_per_sample: float, context: DataContext) -> Closeups:
        points, (low, high) = table.keypoints(), np.split(windows_around(table.corners)[:, None], 2, axis=2)
        points[..., :2] = (points[..., :2] - low) / (high - low)
        mirrored = points[:, flip] if (flip := _skeleton(table).flip) else points
        return Closeups.of(np.stack([points, mirrored], 1, dtype=np.float32), objects_per_sample)

    def objective(self, recipe: RegionRecipe, spec: PoseSpec) -> KeypointLosses:
        return KeypointLosses()

    def network(self, spec: PoseSpec, pretrained: bool) -> PoseEstimator:
        return PoseEstimator(spec, pretrained)

    def evaluation(
        self, spec: PoseSpec, samples: Samples[Objects], options: ObjectEvalOptions, context: DataContext
    ) -> DetectEvaluation:
        theirs, ours = _labelled_skeleton(samples).names, spec.skeleton.names
        if len(theirs) != len(ours) or (theirs != ours and set(theirs) == set(ours)):
            raise UserError(
                f"{samples[0].path} has the keypoints {some(theirs, 4)}, and the model has {some(ours, 4)}. "
                "Label the same ones, in the same order."
            )
        return super().evaluation(spec, samples, options, context)

    def with_details(self, spec: PoseSpec, picture: Image.Image, sample: Batch) -> Image.Image:
        low, high = sample["windows"][:, None].split(2, -1)
        points = (low + sample["points"] * (high - low)).cpu().numpy()
        return pictures.with_keypoints(picture, points, sample["labelled"].cpu().numpy(), spec.skeleton.edges)


def _labelled_skeleton(samples: Samples[Objects]) -> Skeleton:
    table = ObjectTable.of(samples)
    if not table.keypoints()[~table.crowd, :, 2].any():
        raise UserError(f"Images such as {samples[0].path} have no labelled keypoints. Label some.")
    return _skeleton(table)


def _skeleton(table: ObjectTable) -> Skeleton:
    """Return the table's skeleton. The readers give every dataset of keypoints one."""
    return cast(Skeleton, table.skeleton)


JOB = Pose()
