"""The parts of `face`, put together."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from treadle.config.recipe import Draft
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Dataset
from treadle.data.splits import Splits
from treadle.engine.batch_loader import Batch
from treadle.engine.gradient import GradientUpdate
from treadle.engine.parts import ScheduledValue
from treadle.engine.randomness import seeded
from treadle.errors import UserError
from treadle.jobkit import job, whole
from treadle.jobkit.classification.layouts import class_numbers, labels_of
from treadle.jobkit.defaults import Pace
from treadle.jobkit.foundation import Budget, Suitability
from treadle.jobkit.foundation_job import PooledJob, plan_on_views
from treadle.jobkit.graphs import NOISE_IN_FEATURES, Graph, image_input
from treadle.jobkit.job import Parts, Plan, batch_loader, train_step
from treadle.jobkit.pipeline import Views
from treadle.jobkit.spec import Preprocessing
from treadle.jobs.face import decide, layouts, model
from treadle.jobs.face.layouts import Face
from treadle.jobs.face.losses import LOSSES, Identify, Learner
from treadle.jobs.face.model import Embedder, EmbedderSpec
from treadle.jobs.face.predictor import EmbeddingPredictor
from treadle.jobs.face.recipe import MOBILEFACENET, OPTIONS, FaceEvalOptions, FaceRecipe
from treadle.jobs.face.verification import Verification, unit_embeddings
from treadle.messages import count, log
from treadle.report import pictures
from treadle.report.pictures import Sketch


@dataclass(frozen=True, kw_only=True)
class FacePlan(Plan[FaceRecipe, EmbedderSpec]):
    identities: list[str]


class Faces(PooledJob[FaceRecipe, EmbedderSpec, Face]):
    name = "face"
    options = OPTIONS
    spec_type = EmbedderSpec
    predictor = EmbeddingPredictor
    own_backbones = (MOBILEFACENET,)

    def default_backbone(self, recipe: FaceRecipe) -> str:
        return MOBILEFACENET if recipe.network == MOBILEFACENET else super().default_backbone(recipe)

    def read(
        self, source: Path, recipe: FaceRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Face]:
        return layouts.read(source, context, split_names)

    def suitability(self, recipe: FaceRecipe, splits: Splits[Face], budget: Budget) -> Suitability:
        return decide.suitability(splits.train, budget)

    def decide(self, draft: Draft[FaceRecipe], splits: Splits[Face], budget: Budget) -> Pace:
        return decide.decide(draft, splits.train, budget)

    def views(self, recipe: FaceRecipe, spec: EmbedderSpec, samples: Samples[Face], context: DataContext) -> Views:
        views, kept = self.plain_views(spec, samples, context)
        return replace(views, flip=recipe.flip, targets={"labels": class_numbers(kept, labels_of(samples))})

    def fit_head(self, recipe: FaceRecipe, spec: EmbedderSpec, network: Any, features: Tensor, targets: Batch) -> float:
        model.fit_embedding(network.embed[0], network.embed[1], features, targets["labels"])
        return model.pair_error(features, targets["labels"])

    def plan(self, recipe: FaceRecipe, splits: Splits[Face], context: DataContext) -> FacePlan:
        identities = labels_of(splits.train)
        spec = EmbedderSpec(
            backbone=recipe.backbone,
            network=recipe.network,
            classes=(),
            preprocessing=Preprocessing.of(recipe.backbone, recipe.size, splits.train),
            embedding_size=recipe.embedding_size,
            mirrors=recipe.flip in ("horizontal", "both"),
        )
        log.info(f"Training on {len(identities):,} identities.")
        if recipe.cache_features == "on":
            views = self.views(recipe, spec, splits.train, context)
            return plan_on_views(FacePlan, recipe, spec, views, Identify(), identities=identities)
        store, train = whole.training_store(recipe, spec, splits.train, context)
        labels = class_numbers(train, identities)
        pipeline = whole.pipeline(recipe, store, len(train), labels=labels)
        return FacePlan.of(recipe, spec, pipeline, Identify(), len(train), identities=identities)

    def network(self, spec: EmbedderSpec, pretrained: bool) -> Embedder:
        return Embedder(spec, pretrained)

    def parts(self, recipe: FaceRecipe, plan: Any, network: Any, device: torch.device) -> Parts:
        with seeded(recipe.seed):
            loss = LOSSES[recipe.loss](recipe, len(plan.identities)).to(device)
        learner = Learner(network, loss)
        optimizer_step = job.optimizer_step(recipe, network, learner.parameters())
        step = train_step(plan, learner, optimizer_step, job.execution(recipe))
        return [
            ScheduledValue(loss.strength, loss.strength_at),
            GradientUpdate(step, batch_loader(recipe, plan, device)),
        ], []

    def metrics(self, spec: EmbedderSpec) -> dict[str, bool]:
        return {"verification_accuracy": False, "tar_at_far": False}

    def evaluation(
        self, spec: EmbedderSpec, samples: Samples[Face], options: FaceEvalOptions, context: DataContext
    ) -> Verification:
        store, kept = whole.scoring_store(spec, samples, context)
        listing = options.pairs or kept[0].target.pairs
        chosen = layouts.read_pairs(listing, kept, context.skips, context.encoding) if listing else None
        if chosen is None and options.pairs:
            raise UserError(f"--pairs {options.pairs} names images that this split lacks. Choose the right --split.")
        why_drawn = f", as {listing} names other images" if listing else ""
        source = f"from {listing}" if chosen else f"drawn at random{why_drawn}"
        chosen = chosen or layouts.draw_pairs(kept)
        log.info(f"Verifying {count(len(chosen.rows), 'pair')} {source}.")
        compute_for = self.compute_for(spec, options, context)
        return Verification(compute_for, store, kept, chosen, options.eval_batch_size, context.device)

    def sketches(self, plan: Any, batch: Batch) -> Iterator[Sketch]:
        for image, label in zip(batch["images"], batch["labels"], strict=True):
            yield pictures.from_floats(image), plan.identities[label]

    def graphs(self, network: Any, spec: EmbedderSpec) -> list[Graph]:
        embed = partial(unit_embeddings, network, mirrors=spec.mirrors)
        return [Graph(embed, image_input(spec), ("embeddings",), most_noise=NOISE_IN_FEATURES)]


JOB = Faces()
