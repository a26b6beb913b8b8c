"""What a job that finds objects does, whatever it says about each of them."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from treadle.config.recipe import JOINED, Draft
from treadle.data.augment.colour import as_floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.sources.preprocessors import size_for_most
from treadle.data.sources.store import Store
from treadle.data.splits import Splits
from treadle.data.structures import boxes
from treadle.data.structures.boxes import Objects, ObjectTable
from treadle.data.structures.settling import settle_boxes
from treadle.engine.batch_loader import Batch
from treadle.engine.objective import Objective
from treadle.engine.randomness import RandomSampler
from treadle.errors import UserError
from treadle.jobkit.defaults import Pace
from treadle.jobkit.doubts import AuditsWithModel, Doubt
from treadle.jobkit.foundation import Budget, Suitability
from treadle.jobkit.foundation_job import FoundationJob
from treadle.jobkit.graphs import Graph, TensorFunction, image_input, on_arrays
from treadle.jobkit.job import BACKBONE, Plan
from treadle.jobkit.mirroring import Examples
from treadle.jobkit.objects import decide, doubts
from treadle.jobkit.objects.batches import BoxBatches, BoxTable, Details, augment
from treadle.jobkit.objects.chips import Chips, store_chips
from treadle.jobkit.objects.decide import BOXES, Profile
from treadle.jobkit.objects.evaluation import DetectEvaluation
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.predictor import SCORE_THAT_SHOWS_A_FULL_LIST, ObjectPredictor
from treadle.jobkit.objects.recipe import ONE_STAGE, ObjectEvalOptions, ObjectPredictOptions, ObjectRecipe
from treadle.jobkit.objects.selection import same_detections, survivors_in_onnx
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.jobkit.pipeline import Pipeline, Views
from treadle.jobkit.prediction import Compute
from treadle.jobkit.spec import Preprocessing
from treadle.jobkit.trust.familiarity import with_flags
from treadle.messages import log, some
from treadle.report import pictures
from treadle.report.pictures import Sketch

R = TypeVar("R", bound=ObjectRecipe)
S = TypeVar("S", bound=DetectorSpec)

# Without the backbone, most of a step's time goes to the windows.
FEWER_WINDOWS = 0.75


class ObjectJob(FoundationJob[R, S, Objects], AuditsWithModel):
    """A job that finds boxes. One that says more about each object has `details`, and a `RegionDetector`."""

    predictor: type[ObjectPredictor[Any]] = ObjectPredictor
    matching: type[Matching] = Matching
    profile = BOXES
    is_calibrated = True

    def spec(self, recipe: R, splits: Splits[Objects], **shared: Any) -> S:
        """Make the spec, from the fields that every detector has."""
        return self.spec_type(**shared)

    @abstractmethod
    def objective(self, recipe: R, spec: S) -> Objective: ...

    def profile_for(self, recipe: R) -> Profile:
        return self.profile

    def stretches(self, recipe: R) -> bool:
        """Say whether the network takes pictures that are stretched to its input."""
        return False

    def matching_for(self, context: DataContext) -> type[Matching]:
        return self.matching

    def details(self, table: ObjectTable, objects_per_sample: float, context: DataContext) -> Details | None:
        """Return what there is to learn of each object beside its box."""
        return None

    def with_details(self, spec: S, picture: Image.Image, sample: Batch) -> Image.Image:
        """Draw the picture of one prepared sample, with the details of its windows drawn in."""
        return picture

    def inspect(self, samples: Samples[Objects], context: DataContext) -> Samples[Objects]:
        return settle_boxes(samples, context)

    def suitability(self, recipe: R, splits: Splits[Objects], budget: Budget) -> Suitability:
        return decide.suitability(splits.train, budget, self.profile)

    def foundation_networks(self, device: torch.device) -> tuple[str, ...]:
        return (ONE_STAGE if device.type == "cuda" else JOINED,)

    def can_cache_features(self, recipe: R) -> bool:
        """Say whether tokens can follow the augmentation. They can be moved and scaled, but not turned."""
        return decide.network_for(recipe) == JOINED and not getattr(recipe, "turns", False)

    def decide(self, draft: Draft[R], splits: Splits[Objects], budget: Budget) -> Pace:
        table = ObjectTable.of(splits.train)
        if table.crowd.all():
            crowds = ", only crowds (iscrowd 1)" if table.crowd.size else ""
            path = splits.train[0].path
            raise UserError(f"Training images such as {path} have no boxes{crowds}. Check the annotations.")
        if unlearnt := sorted(table.census().keys() - table.census(crowds=False).keys()):
            log.warning(
                f"All training objects of {some(unlearnt)} are crowds, and will not be learnt. If they are single "
                "objects, give each an outline and iscrowd 0."
            )
        return decide.decide(draft, splits.train, budget.device, self.profile_for(draft.recipe))

    def mirror_examples(self, recipe: R, splits: Splits[Objects], context: DataContext) -> Examples:
        classes = boxes.classes_in(splits.train, splits.val, splits.tested)
        decoder = Preprocessing.of(recipe.backbone, recipe.size, splits.train).decoder(context.max_pixels)
        store, chips, table = store_chips(splits.train, recipe, decoder, context)
        return Examples(classes, BoxTable(table, chips, classes, crowds=False).examples(store))

    def plan(self, recipe: R, splits: Splits[Objects], context: DataContext) -> Plan[R, S]:
        classes = boxes.classes_in(splits.train, splits.val, splits.tested)
        preprocessing = Preprocessing.of(recipe.backbone, recipe.size, splits.train)
        stretches = self.stretches(recipe) and not context.continues_old_run
        decoder = preprocessing.decoder(context.max_pixels)
        store, chips, table = store_chips(splits.train, recipe, decoder, context, stretches)
        objects, crowds = (BoxTable(table, chips, classes, crowds) for crowds in (False, True))
        spec = self.spec(
            recipe,
            splits,
            backbone=recipe.backbone,
            network=recipe.network,
            classes=classes,
            preprocessing=preprocessing,
            strides=decide.strides(splits.train, recipe),
            max_detections=recipe.max_detections,
            tile=recipe.tile,
            overview=bool(chips.is_overview.any()),
            stretches=stretches,
        )
        details = self.details(table, objects.mean * (FEWER_WINDOWS if recipe.network == JOINED else 1), context)
        views = _views(store, chips, recipe.flip) if recipe.cache_features == "on" else None
        order, turns = RandomSampler(len(chips), recipe.batch_size, recipe.seed), getattr(recipe, "turns", False)
        batches = BoxBatches(recipe, order, chips, objects, crowds, details, turns, has_views=views is not None)
        pipeline = Pipeline(store, batches, partial(augment, recipe.size))
        return Plan.of(recipe, spec, pipeline, self.objective(recipe, spec), len(chips), views=views)

    def promises(self, recipe: R, spec: S) -> list[tuple[str, str]]:
        faster = f"For a model that predicts faster, and trains for longer, add --backbone {BACKBONE}"
        return [("Speed", faster)] if recipe.network == JOINED else []

    def metrics(self, spec: S) -> dict[str, bool]:
        return dict.fromkeys(self.matching.meanings, False)

    def evaluation(
        self, spec: S, samples: Samples[Objects], options: ObjectEvalOptions, context: DataContext
    ) -> DetectEvaluation:
        predictor = self.predictor(spec, options, context, uses_thresholds=False)
        return DetectEvaluation(
            predictor, self.compute_for(spec, options, context), self.matching_for(context), samples
        )

    def compute(self, network: Any, spec: S, options: Any, device: torch.device) -> Compute:
        least = 0.0
        if isinstance(options, ObjectPredictOptions):  # It saves time to leave out what will not be reported.
            least = min(*spec.class_thresholds(options.threshold).tolist(), SCORE_THAT_SHOWS_A_FULL_LIST)
        as_given = float(spec.calibration().inverse().of_each(np.array(least * 0.999)))
        return Compute({"": on_arrays(_finding(network, spec, options.iou, as_given), device)})

    def census(self, spec: S, samples: Samples[Objects]) -> dict[str, int]:
        counts = ObjectTable.of(samples).census(crowds=False)
        return {name: counts.get(name, 0) for name in spec.classes}

    def sketches(self, plan: Plan[R, S], batch: Batch) -> Iterator[Sketch]:
        for row in range(len(batch["images"])):
            sample = {name: tensor[row] for name, tensor in batch.items()}
            is_real = sample["labels"] >= 0
            picture = pictures.from_floats(sample["images"])
            picture, scale = pictures.legible(
                self.with_details(plan.spec, picture, sample) if is_real.any() else picture
            )
            names = [plan.spec.classes[label] for label in sample["labels"][is_real]]
            yield (
                pictures.with_boxes(picture, (sample.get("corners", sample["boxes"])[is_real] * scale).tolist(), names),
                "",
            )

    def audit_with_model(
        self, network: Any, spec: S, samples: Samples[Objects], options: ObjectPredictOptions, context: DataContext
    ) -> Iterator[Doubt]:
        rows = {Path(location): row for row, location in enumerate(samples.locations())}
        options = options.replace(threshold=doubts.LEAST_SCORE)
        spec = spec.model_copy(update={"calibrations": {}})  # The doubts' limits are for the network's own scores.
        compute = self.compute_for(spec, options, context)(network)
        for found in self.predictor(spec, options, context).predict(compute, list(rows)):
            assert found.path
            yield from doubts.doubts(rows[found.path], samples[rows[found.path]].target, found, spec.classes)

    def graphs(self, network: Any, spec: S) -> list[Graph]:
        translations = {torch.ops.treadle.survivors.default: survivors_in_onnx}
        finding, outputs = _finding(network, spec), (*spec.outputs, *spec.flags)
        return [Graph(finding, image_input(spec), outputs, translations=translations, agrees=same_detections)]


def _views(store: Store, chips: Chips, flip: str) -> Views:
    """Give the chips at the scale at which the network usually sees them, which may be above that of the store."""
    width, height = size_for_most(chips.sizes * chips.zooms)
    return Views(
        store, len(chips), lambda pixels: F.interpolate(as_floats(pixels), (height, width), mode="bilinear"), flip
    )


def _finding(network: Any, spec: DetectorSpec, overlap: float | None = None, least: float = 0) -> TensorFunction:
    def find(images: Tensor) -> tuple[Tensor, ...]:
        boxes, labels, scores, *details = network.detect(images, overlap, least)
        return boxes, labels, spec.calibration().of_each(scores), *details

    return with_flags(find, network, spec)
