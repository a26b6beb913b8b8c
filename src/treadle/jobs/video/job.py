"""The parts of `video`, put together."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.config.recipe import Draft
from treadle.data.augment.colour import as_floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Dataset, Sample
from treadle.data.sources.preprocessors import working_size
from treadle.data.sources.store import open_store
from treadle.data.splits import Splits
from treadle.data.toy import digits
from treadle.engine.batch_loader import Batch
from treadle.engine.objective import Criterion, Objective
from treadle.engine.randomness import RandomSampler
from treadle.errors import UserError
from treadle.jobkit import linear_probe
from treadle.jobkit.classification.batches import aspects_to_restore, preprocessing_for
from treadle.jobkit.classification.evaluation import METRICS
from treadle.jobkit.classification.job import class_graph, doubting
from treadle.jobkit.classification.layouts import class_numbers, classes_of
from treadle.jobkit.defaults import Pace
from treadle.jobkit.foundation import Budget, Suitability
from treadle.jobkit.foundation_job import PooledJob, plan_on_views
from treadle.jobkit.graphs import Graph, on_arrays, with_features
from treadle.jobkit.job import Plan
from treadle.jobkit.pipeline import Pipeline, Transform, Views
from treadle.jobkit.prediction import Compute
from treadle.jobkit.trust.familiarity import with_flags
from treadle.jobs.video import decide, encoders, layouts
from treadle.jobs.video.batches import ClipBatches, Frames, augment, open_reel, transform_frames
from treadle.jobs.video.evaluation import VideoEvaluation
from treadle.jobs.video.layouts import Footage
from treadle.jobs.video.model import ClipCriterion, ClipCrossEntropy, VideoClassifier, fuse
from treadle.jobs.video.predictor import VideoPredictor, Viewer
from treadle.jobs.video.recipe import (
    ON_A_BACKBONE,
    OPTIONS,
    OWN_BACKBONES,
    VideoEvalOptions,
    VideoRecipe,
)
from treadle.jobs.video.spec import VideoSpec
from treadle.nn.network import Network
from treadle.report.pictures import Sketch, filmstrip


class Video(PooledJob[VideoRecipe, VideoSpec, Footage]):
    name = "video"
    options = OPTIONS
    spec_type = VideoSpec
    predictor = VideoPredictor
    takes_clips = True
    is_calibrated = True
    own_backbones = OWN_BACKBONES

    def foundation_networks(self, device: torch.device) -> tuple[str, ...]:
        return ("motion",)

    def write_digits(self, folder: Path) -> None:
        digits.write_clips(folder)

    def default_backbone(self, recipe: VideoRecipe) -> str:
        return super().default_backbone(recipe) if recipe.network in ON_A_BACKBONE else recipe.network

    def read(
        self, source: Path, recipe: VideoRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Footage]:
        return layouts.read(source, context, split_names, recipe.second_stream)

    def inspect(self, samples: Samples[Footage], context: DataContext) -> Iterator[Sample[Footage]]:
        return layouts.inspect(samples, context)

    def suitability(self, recipe: VideoRecipe, splits: Splits[Footage], budget: Budget) -> Suitability:
        return decide.suitability(splits.train, budget)

    def decide(self, draft: Draft[VideoRecipe], splits: Splits[Footage], budget: Budget) -> Pace:
        return decide.decide(draft, splits.train, budget)

    def can_cache_features(self, recipe: VideoRecipe) -> bool:
        return recipe.second_stream is None

    def plain_views(
        self, spec: VideoSpec, samples: Samples[Footage], context: DataContext
    ) -> tuple[Views, Samples[Footage]]:
        store, kept = open_store(samples, Viewer(spec, context.max_pixels, clips=1, crops=1), context)
        return Views(store, len(kept), lambda pixels: as_floats(pixels[:, 0]), key="clips", groups=kept.groups), kept

    def views(self, recipe: VideoRecipe, spec: VideoSpec, samples: Samples[Footage], context: DataContext) -> Views:
        views, kept = self.plain_views(spec, samples, context)
        flip = recipe.flip if spec.streams == ("rgb",) else "none"  # A mirror would have to turn flow around too.
        return replace(views, flip=flip, targets={"labels": class_numbers(kept, spec.classes)})

    def fit_head(self, recipe: VideoRecipe, spec: VideoSpec, network: Any, features: Tensor, targets: Batch) -> float:
        shares = F.one_hot(targets["labels"], len(spec.classes))
        fit = linear_probe.fit(features, shares, "class", recipe.label_smoothing, groups=targets["groups"])
        fit.copy_to(network.heads[0])
        return fit.error

    def plan(self, recipe: VideoRecipe, splits: Splits[Footage], context: DataContext) -> Plan[VideoRecipe, VideoSpec]:
        classes = classes_of(splits.train)
        inputs = preprocessing_for(recipe, splits.train, context)
        if recipe.network not in (*ON_A_BACKBONE, "c3d"):
            kinetics = encoders.kinetics_preprocessing(recipe.network)
            inputs = inputs.model_copy(update={"mean": tuple(kinetics.mean), "std": tuple(kinetics.std)})
        shared = {name: getattr(recipe, name) for name in VideoSpec.model_fields.keys() & VideoRecipe.model_fields}
        spec = VideoSpec(**shared, classes=classes, preprocessing=inputs, streams=splits.train[0].target.streams)
        for sample in splits.train:
            layouts.require_streams(sample.target.streams, spec.streams, sample.path)
        objective = ClipCrossEntropy(spec.fusion, recipe.label_smoothing)
        if recipe.cache_features == "on":
            return plan_on_views(Plan, recipe, spec, self.views(recipe, spec, splits.train, context), objective)
        size = working_size(splits.train.sizes, recipe.size, recipe.room)
        reel = open_reel(splits.train, Frames(inputs.decoder(context.max_pixels), size, tuple(spec.channels)), context)
        order = RandomSampler(len(reel.samples), recipe.batch_size, recipe.seed)
        aspects, labels = aspects_to_restore(reel.samples, inputs), class_numbers(reel.samples, classes)
        batches = ClipBatches(recipe, spec, order, reel.starts, reel.lengths, aspects, labels)
        pipeline = Pipeline(reel.store, batches, partial(augment, spec))
        return Plan.of(recipe, spec, pipeline, objective, len(labels))

    def criterion_objective(self, plan: Plan[VideoRecipe, VideoSpec], criterion: Criterion) -> Objective:
        return ClipCriterion(plan.spec.fusion, criterion)

    def transform_batch(self, spec: VideoSpec, transform: Transform, batch: Batch) -> Batch:
        return batch | {"clips": transform_frames(spec, transform, batch["clips"])}

    def network(self, spec: VideoSpec, pretrained: bool) -> Network:
        return VideoClassifier(spec, pretrained)

    def metrics(self, spec: VideoSpec) -> dict[str, bool]:
        return METRICS

    def evaluation(
        self, spec: VideoSpec, samples: Samples[Footage], options: VideoEvalOptions, context: DataContext
    ) -> VideoEvaluation:
        for sample in samples:
            layouts.require_streams(sample.target.streams, spec.streams, sample.path)
        store, kept = open_store(samples, Viewer(spec, context.max_pixels, options.clips, options.crops), context)
        videos_at_once = math.ceil(options.eval_batch_size / (spec.segments * spec.frames))
        compute_for = self.compute_for(spec, options, context)
        return VideoEvaluation(
            compute_for, store, kept, spec, options.replace(eval_batch_size=videos_at_once), context.device
        )

    def compute(self, network: Any, spec: VideoSpec, options: Any, device: torch.device) -> Compute:
        if options.fusion and spec.fusion in (None, "joint"):
            raise UserError("--fusion needs a model of two networks, and this has one. Leave it out.")

        def probabilities(clips: Tensor) -> Tensor:
            return spec.calibration().of_classes(fuse(network(clips).cpu().double(), options.fusion or spec.fusion))

        wants_features = getattr(options, "embeddings", False)
        function = with_features(probabilities, network.heads) if wants_features else probabilities
        return Compute({"": on_arrays(with_flags(function, network, spec, doubting(spec)), device)})

    def sketches(self, plan: Plan[VideoRecipe, VideoSpec], batch: Batch) -> Iterator[Sketch]:
        for clip, label in zip(batch["clips"], batch["labels"], strict=True):
            yield filmstrip(clip.flatten(0, 1), plan.spec.channels, most=4), plan.spec.classes[label]

    def graphs(self, network: Network, spec: VideoSpec) -> list[Graph]:
        shape = spec.segments, spec.frames, sum(spec.channels), *spec.preprocessing.size[::-1]
        return [class_graph(lambda clips: fuse(network(clips), spec.fusion), {"clips": shape}, network, spec)]


JOB = Video()
