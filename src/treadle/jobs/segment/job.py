"""The parts of `segment`, put together."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treadle.config.recipe import JOINED, Draft
from treadle.data.augment.colour import as_floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Dataset, Sample
from treadle.data.sources.images import Size
from treadle.data.sources.preprocessors import Stretched, forget_scenes
from treadle.data.sources.store import Store, decodable, open_store
from treadle.data.splits import Splits
from treadle.data.structures.masks import IGNORED, Mask
from treadle.engine.batch_loader import Batch
from treadle.engine.objective import Criterion, Objective
from treadle.engine.randomness import RandomSampler
from treadle.jobkit.defaults import Pace
from treadle.jobkit.doubts import AuditsWithModel, Doubt
from treadle.jobkit.foundation import Budget, Suitability, shorter_side
from treadle.jobkit.foundation_job import FoundationJob
from treadle.jobkit.graphs import Graph, image_input, on_arrays
from treadle.jobkit.job import Plan
from treadle.jobkit.mirroring import Examples
from treadle.jobkit.pipeline import Pipeline, Views
from treadle.jobkit.prediction import Compute
from treadle.jobkit.spec import Preprocessing
from treadle.jobkit.teaching import TaughtJob
from treadle.jobkit.trust.familiarity import with_flags
from treadle.jobs.segment import classes, decide, evaluation, joining, layouts
from treadle.jobs.segment.batches import (
    MaskBatches,
    Piece,
    PiecePreprocessor,
    augment,
    cached_size,
    cut_pieces,
    regions,
    stored_size,
)
from treadle.jobs.segment.evaluation import SegmentEvaluation
from treadle.jobs.segment.model import (
    LightSegmenter,
    PyramidSegmenter,
    exported_probabilities,
    exported_size,
    fixed_size,
    logits_of,
)
from treadle.jobs.segment.objective import PixelCriterion, PixelLosses, enlarge_logits
from treadle.jobs.segment.predictor import MaskPredictor, colours
from treadle.jobs.segment.recipe import LIGHT, OPTIONS, SegmentEvalOptions, SegmentRecipe
from treadle.jobs.segment.spec import STRIDE, SegmenterSpec
from treadle.nn import timm_models
from treadle.nn.backbone import TOKEN_STRIDE, takes_any_size
from treadle.nn.network import Network
from treadle.report import pictures
from treadle.report.pictures import Sketch


class Segment(
    FoundationJob[SegmentRecipe, SegmenterSpec, Mask], TaughtJob[SegmentRecipe, SegmenterSpec, Mask], AuditsWithModel
):
    name = "segment"
    options = OPTIONS
    spec_type = SegmenterSpec
    is_calibrated = True
    predictor = MaskPredictor

    def foundation_networks(self, device: torch.device) -> tuple[str, ...]:
        return JOINED, LIGHT

    def write_digits(self, folder: Path) -> None:
        layouts.write_digits(folder)

    def read(
        self, source: Path, recipe: SegmentRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Mask]:
        return layouts.read(source, context, split_names)

    def join(self, datasets: Sequence[Dataset[Mask]], recipe: SegmentRecipe, context: DataContext) -> Dataset[Mask]:
        return joining.join(datasets, recipe.ignore, context)

    def inspect(self, samples: Samples[Mask], context: DataContext) -> list[Sample[Mask]]:
        return layouts.inspect(samples, context)

    def suitability(self, recipe: SegmentRecipe, splits: Splits[Mask], budget: Budget) -> Suitability:
        return decide.suitability(splits.train, budget)

    def can_cache_features(self, recipe: SegmentRecipe) -> bool:
        """Say whether the backbone's features are worth caching.

        A transformer's one coarse map is small. A pyramid would take more room than it saves time.
        """
        return not recipe.teacher and takes_any_size(timm_models.look_up(recipe.backbone)[0])

    def decide(self, draft: Draft[SegmentRecipe], splits: Splits[Mask], budget: Budget) -> Pace:
        classes.check_masks(_labelled(splits), draft.recipe.ignore)
        draft.choose("masks usually mark pixels to ignore so", ignore=classes.WHITE)
        return decide.decide(draft, splits, budget)

    def mirror_examples(self, recipe: SegmentRecipe, splits: Splits[Mask], context: DataContext) -> Examples:
        spec = _spec(recipe, splits)
        store, cut, _ = _store_pieces(recipe, spec, splits, context)
        return Examples(spec.classes, regions(store, cut))

    def plan(
        self, recipe: SegmentRecipe, splits: Splits[Mask], context: DataContext
    ) -> Plan[SegmentRecipe, SegmenterSpec]:
        spec, cached = _spec(recipe, splits), recipe.cache_features == "on"
        numbers = classes.numbering(spec.legend, splits.train)
        store, cut, stored_size = _store_pieces(recipe, spec, splits, context)
        sizes = np.array(
            [stored_size if cached else np.multiply(piece.target.size, piece.target.scale) for piece in cut]
        )
        cells = (stored_size[0] // TOKEN_STRIDE, stored_size[1] // TOKEN_STRIDE) if cached else None
        unlabelled = np.array([piece.target.mask is None for piece in cut]) if recipe.teacher else None
        batches = MaskBatches(recipe, RandomSampler(len(cut), recipe.batch_size, recipe.seed), sizes, cells, unlabelled)
        weights = classes.class_weights(recipe.class_weights, splits.train, numbers, len(spec.classes))
        objective = PixelLosses(
            frozenset(recipe.loss.split("+")),
            torch.tensor(weights, device=context.device),
            recipe.aux_weight,
        )
        views = Views(store, len(cut), lambda pixels: as_floats(pixels[..., :3])) if cached else None
        pipeline = Pipeline(store, batches, partial(augment, recipe.size))
        return Plan.of(recipe, spec, pipeline, objective, len(cut), views=views)

    def criterion_objective(self, plan: Plan[SegmentRecipe, SegmenterSpec], criterion: Criterion) -> Objective:
        return PixelCriterion(criterion, plan.recipe.aux_weight)

    def teacher_size(self, teacher: SegmenterSpec, student: SegmenterSpec, train: Samples[Mask]) -> Size:
        theirs, ours = (spec.base_size or shorter_side(train) for spec in (teacher, student))
        width, height = (max(1, round(side * theirs / ours / STRIDE)) * STRIDE for side in student.preprocessing.size)
        return fixed_size(teacher) or (width, height)

    def at_targets(self, logits: Tensor, batch: Batch) -> Tensor:
        return enlarge_logits(logits, batch)

    def with_teacher_labels(self, batch: Batch, labels: Tensor) -> Batch:
        """Fill in the teacher's labels. The pixels that a mask ignores still count for nothing."""
        unlabelled = batch["unlabelled"]
        return batch | {"labels": labels.where(unlabelled, batch["labels"]), "counted": batch["counted"] | unlabelled}

    def network(self, spec: SegmenterSpec, pretrained: bool) -> Network:
        return (LightSegmenter if spec.network in (JOINED, LIGHT) else PyramidSegmenter)(spec, pretrained)

    def metrics(self, spec: SegmenterSpec) -> dict[str, bool]:
        return {"miou": False, "pixel_accuracy": False, "loss": True}

    def evaluation(
        self, spec: SegmenterSpec, samples: Samples[Mask], options: SegmentEvalOptions, context: DataContext
    ) -> SegmentEvaluation:
        samples = decodable(samples, Stretched(spec.preprocessing.decoder(context.max_pixels), (1, 1)), context)
        predictor, numbers = MaskPredictor(spec, options, context), classes.numbering(spec.legend, samples)
        return SegmentEvaluation(predictor, self.compute_for(spec, options, context), samples, numbers)

    def compute(self, network: Network, spec: SegmenterSpec, options: Any, device: torch.device) -> Compute:
        def probabilities(images: Tensor) -> Tensor:
            return logits_of(network, spec, images).softmax(1)

        return Compute(
            {"": on_arrays(with_flags(probabilities, network, spec), device, to_host=False)}, fixed_size(spec)
        )

    def census(self, spec: SegmenterSpec, samples: Samples[Mask]) -> dict[str, int]:
        pixels = classes.pixels_per_class(samples, classes.numbering(spec.legend, samples))
        return dict(zip(spec.classes, pixels.tolist(), strict=False))

    def sketches(self, plan: Plan[SegmentRecipe, SegmenterSpec], batch: Batch) -> Iterator[Sketch]:
        masks = batch["labels"].masked_fill(~batch["counted"], IGNORED)[:, 0].byte().cpu().numpy()
        for image, mask in zip(map(pictures.from_floats, batch["images"]), masks, strict=True):
            yield pictures.in_a_row([image, pictures.with_mask(image, mask, colours(plan.spec.legend))]), ""

    def audit_with_model(
        self, network: Network, spec: SegmenterSpec, samples: Samples[Mask], options: Any, context: DataContext
    ) -> list[Doubt]:
        predict = partial(MaskPredictor(spec, options, context).mask, self.compute_for(spec, options, context)(network))
        comparison = evaluation.MaskComparison(
            samples, spec.legend, spec.preprocessing.decoder(context.max_pixels), predict
        )
        return evaluation.worst(
            context.in_threads(comparison.doubt, range(len(samples)), "Comparing masks", large=True)
        )

    def graphs(self, network: Network, spec: SegmenterSpec) -> list[Graph]:
        compute = with_flags(partial(exported_probabilities, network, spec), network, spec)
        outputs = ("probabilities", *spec.flags)
        if exported_size(spec):
            return [Graph(compute, image_input(spec), outputs)]
        sides = (
            max(side, 2 * STRIDE) for side in spec.preprocessing.size[::-1]
        )  # An example of one step would fix it.
        return [Graph(compute, {"images": (3, *sides)}, outputs, side_step=1)]


def _labelled(splits: Splits[Mask]) -> list[Sample[Mask]]:
    return [*splits.train, *splits.val, *splits.tested]


def _spec(recipe: SegmentRecipe, splits: Splits[Mask]) -> SegmenterSpec:
    legend = classes.legend_of(_labelled(splits), recipe.ignore)
    return SegmenterSpec(
        backbone=recipe.backbone,
        network=recipe.network,
        classes=legend.names,
        preprocessing=Preprocessing.of(recipe.backbone, recipe.size, splits.train),
        output_stride=recipe.output_stride,
        auxiliary=recipe.aux_weight > 0,
        base_size=None if recipe.base_size == "native" else recipe.base_size,
        mask_values=legend.values,
        ignored_values=legend.ignored,
    )


def _store_pieces(
    recipe: SegmentRecipe, spec: SegmenterSpec, splits: Splits[Mask], context: DataContext
) -> tuple[Store, Samples[Piece], Size]:
    """Cut the training pictures into pieces, and give their store, those that decode, and their size in it."""
    cut = Samples.of(cut_pieces(splits.all_training(), spec.base_size, recipe.size))
    parts = [sample.target for sample in cut]
    zoom = np.mean(recipe.scale).item()
    size = cached_size(parts) if recipe.cache_features == "on" else stored_size(parts, zoom)
    numbers = tuple(classes.numbering(spec.legend, splits.train).items())
    preprocessor = PiecePreprocessor(spec.preprocessing.decoder(context.max_pixels), size, numbers)
    store, cut = open_store(cut, preprocessor, context)
    forget_scenes()
    return store, cut, size


JOB = Segment()
