"""The parts of `classify`, put together."""

import shlex
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.config.recipe import Draft
from treadle.data.augment.colour import as_floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.sources.store import open_store
from treadle.data.splits import Splits
from treadle.engine.batch_loader import Batch
from treadle.engine.objective import Criterion, Objective
from treadle.engine.parts import ScheduledValue
from treadle.jobkit import defaults, foundation, linear_probe
from treadle.jobkit.classification import layouts
from treadle.jobkit.classification.batches import preprocessing_for
from treadle.jobkit.classification.job import ClassificationJob, TrainingImages, sampler
from treadle.jobkit.classification.objective import ClassCriterion, CrossEntropy
from treadle.jobkit.defaults import Pace
from treadle.jobkit.foundation import Budget, Pooling, Suitability
from treadle.jobkit.foundation_job import Pooled, PooledJob, plan_on_views
from treadle.jobkit.job import Parts, Plan
from treadle.jobkit.pipeline import Views
from treadle.jobkit.teaching import TaughtJob
from treadle.jobs.classify import model
from treadle.jobs.classify.model import ClassifierSpec
from treadle.jobs.classify.recipe import CELLS, LINEAR, OPTIONS, ClassifyRecipe
from treadle.messages import count, log
from treadle.nn.network import Network

FEWEST_OF_A_FAULT, SHARE_OF_THE_GOOD = 10, 0.8


class Classify(
    ClassificationJob[ClassifyRecipe, ClassifierSpec],
    PooledJob[ClassifyRecipe, ClassifierSpec, str],
    TaughtJob[ClassifyRecipe, ClassifierSpec, str],
):
    name = "classify"
    options = OPTIONS
    spec_type = ClassifierSpec
    own_backbones = (CELLS,)
    is_calibrated = True

    def default_backbone(self, recipe: ClassifyRecipe) -> str:
        return super().default_backbone(recipe) if recipe.network == LINEAR else CELLS

    def suitability(self, recipe: ClassifyRecipe, splits: Splits[str], budget: Budget) -> Suitability:
        _, labels = splits.train.coded(lambda annotation: annotation.label)
        return Pooling(splits.train, budget).suitability(labels)

    def decide(self, draft: Draft[ClassifyRecipe], splits: Splits[str], budget: Budget) -> Pace:
        if draft.recipe.network != LINEAR:
            model.choose_shape(draft, splits.train)
        _suggest_anomaly(splits.train)
        defaults.choose_pooled_training(draft, splits.all_training(), budget)
        if draft.recipe.cache_features == "on":
            draft.choose("mirror images would double the features to compute, and add little", flip="none")
        return Pace()

    def can_cache_features(self, recipe: ClassifyRecipe) -> bool:
        return recipe.network == LINEAR and not recipe.teacher

    def plain_views(
        self, spec: ClassifierSpec, samples: Samples[str], context: DataContext
    ) -> tuple[Views, Samples[str]]:
        store, kept = open_store(samples, spec.preprocessing.framing(context.max_pixels, drafts=True), context)
        return Views(store, len(kept), as_floats, groups=kept.groups), kept

    def views(self, recipe: ClassifyRecipe, spec: ClassifierSpec, samples: Samples[str], context: DataContext) -> Views:
        views, kept = self.plain_views(spec, samples, context)
        return replace(views, flip=recipe.flip, targets={"labels": layouts.class_numbers(kept, spec.classes)})

    def fit_head(
        self, recipe: ClassifyRecipe, spec: ClassifierSpec, network: Any, features: Tensor, targets: Batch
    ) -> float:
        shares = F.one_hot(targets["labels"], len(spec.classes))
        fit = linear_probe.fit(features, shares, "class", recipe.label_smoothing, recipe.balance, targets["groups"])
        fit.copy_to(network.head)
        return fit.error

    def plan(
        self, recipe: ClassifyRecipe, splits: Splits[str], context: DataContext
    ) -> Plan[ClassifyRecipe, ClassifierSpec]:
        classes = layouts.classes_of(splits.train)
        found = None if recipe.network == LINEAR else model.architecture_of(recipe)
        spec = ClassifierSpec(
            backbone=recipe.backbone,
            network=CELLS if found else LINEAR,
            classes=classes,
            preprocessing=preprocessing_for(recipe, splits.train, context),
            peaks=foundation.is_foundation(recipe) and not context.continues_old_run,
            dropout=recipe.dropout,
            architecture=found,
            auxiliary=bool(recipe.aux_weight),
        )
        objective = CrossEntropy(recipe.aux_weight or 0, recipe.label_smoothing)
        if recipe.cache_features == "on":
            views = self.views(recipe, spec, splits.train, context)
            plan = plan_on_views(Plan, recipe, spec, views, objective, sampler(recipe, views.targets["labels"]))
            return replace(plan, augment=partial(_with_class_shares, views, len(classes)))
        images = TrainingImages(recipe, classes, spec.preprocessing, self.training_pictures(splits), context)
        rows = np.arange(len(images.samples))
        return Plan.of(recipe, spec, images.pipeline(rows), objective, len(rows))

    def criterion_objective(self, plan: Plan[ClassifyRecipe, ClassifierSpec], criterion: Criterion) -> Objective:
        recipe = plan.recipe
        return ClassCriterion(recipe.aux_weight or 0, criterion, mixed=bool(recipe.mixup or recipe.cutmix))

    def with_teacher_labels(self, batch: Batch, labels: Tensor) -> Batch:
        """Fill in the teacher's labels. A mixed picture may lack only a share of its label."""
        targets = batch["targets"]
        lacking = (1 - targets.sum(1, keepdim=True)).clamp(min=0)
        return batch | {"targets": targets.scatter_add(1, labels, lacking), "counted": torch.ones_like(lacking)}

    def network(self, spec: ClassifierSpec, pretrained: bool) -> Network:
        if spec.architecture:
            return model.SearchedClassifier(spec, spec.architecture)
        return Pooled(spec, len(spec.classes), pretrained, spec.dropout)

    def parts(self, recipe: ClassifyRecipe, plan: Plan[Any, Any], network: Any, device: torch.device) -> Parts:
        updates, extensions = super().parts(recipe, plan, network, device)
        if recipe.drop_path:
            network.drops_paths = True
            updates.insert(0, ScheduledValue(network.drop_path, lambda step, length: recipe.drop_path * step / length))
        return updates, extensions


def _suggest_anomaly(train: Samples[str]) -> None:
    """Point to `anomaly` where nearly all samples are of one class, and another has almost none."""
    labels, codes = train.coded(lambda annotation: annotation.label)
    counts = np.bincount(codes)
    if len(labels) > 1 and counts.min() < FEWEST_OF_A_FAULT and counts.max() >= SHARE_OF_THE_GOOD * len(train):
        log.warning(
            f"With {count(int(counts.min()), 'sample')} of {labels[counts.argmin()]}, a classifier will miss what "
            "looks different. To flag whatever is unlike the usual pictures, use: treadle train anomaly DATA --good "
            f"{shlex.quote(labels[counts.argmax()])}"
        )


def _with_class_shares(views: Views, classes: int, batch: Batch) -> Batch:
    one_hot = batch["labels"][:, None] == torch.arange(classes, device=batch["labels"].device)
    return views.on_device(batch) | {"targets": one_hot.float()}


JOB = Classify()
