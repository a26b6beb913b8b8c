"""The parts of `multitask`, put together."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treadle.config.recipe import Draft
from treadle.data.arrays import Pixels
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Dataset
from treadle.data.splits import Splits
from treadle.engine.batch_loader import Batch
from treadle.jobkit import defaults, foundation, linear_probe, whole
from treadle.jobkit.defaults import USUAL, Pace
from treadle.jobkit.doubts import Column
from treadle.jobkit.foundation import Budget, Pooling, Suitability
from treadle.jobkit.foundation_job import Pooled, PooledJob, plan_on_views
from treadle.jobkit.graphs import Graph, as_network_input, image_input, on_arrays, with_features
from treadle.jobkit.job import Plan
from treadle.jobkit.pipeline import Views
from treadle.jobkit.prediction import EVIDENCE, Compute
from treadle.jobkit.spec import Preprocessing
from treadle.jobkit.trust.familiarity import with_flags
from treadle.jobs.multitask import heads, layouts, targets
from treadle.jobs.multitask.evaluation import METRIC, MultitaskEvaluation
from treadle.jobs.multitask.objective import HeadLosses, evidence_target, is_doubtful, to_answers
from treadle.jobs.multitask.predictor import TargetPredictor
from treadle.jobs.multitask.recipe import OPTIONS, MultitaskEvalOptions, MultitaskRecipe
from treadle.jobs.multitask.spec import Head, MultitaskSpec, spans
from treadle.jobs.multitask.targets import Entry
from treadle.messages import log
from treadle.nn import evidence
from treadle.nn.network import Network
from treadle.report import pictures
from treadle.report.pictures import Sketch


class Multitask(PooledJob[MultitaskRecipe, MultitaskSpec, Entry]):
    name = "multitask"
    options = OPTIONS
    spec_type = MultitaskSpec
    predictor = TargetPredictor
    is_calibrated = True

    def write_digits(self, folder: Path) -> None:
        layouts.write_digits(folder)

    def read(
        self, source: Path, recipe: MultitaskRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Entry]:
        return layouts.read(source, context, split_names, recipe.group_by)

    def suitability(self, recipe: MultitaskRecipe, splits: Splits[Entry], budget: Budget) -> Suitability:
        chosen = _heads(recipe, splits)
        small = foundation.shorter_side(splits.train) < foundation.LEAST_SIDE
        if small and budget.device.type != "cuda" and any(head.kind == "number" for head in chosen):
            return Suitability("measuring in small pictures takes more steps than a transformer can take here")
        widest = max(chosen, key=lambda head: head.width)
        answers = targets.encode([widest], [sample.target for sample in splits.train])
        return Pooling(splits.train, budget).suitability(np.nan_to_num(answers).argmax(1))

    def decide(self, draft: Draft[MultitaskRecipe], splits: Splits[Entry], budget: Budget) -> Pace:
        defaults.choose_pooled_training(draft, splits.train, budget)
        if any(head.kind == "number" for head in _heads(draft.recipe, splits)):
            draft.choose("a number may depend on the colours", color=0)
        draft.choose(USUAL, color=0.2)
        return Pace()

    def views(
        self, recipe: MultitaskRecipe, spec: MultitaskSpec, samples: Samples[Entry], context: DataContext
    ) -> Views:
        views, kept = self.plain_views(spec, samples, context)
        return replace(views, flip=recipe.flip, targets={"targets": _targets(spec, kept)})

    def fit_head(
        self, recipe: MultitaskRecipe, spec: MultitaskSpec, network: Any, features: Tensor, targets: Batch
    ) -> float:
        """Fit each head. The error is the worst head's."""
        errors = [0.0]
        for head, span in zip(spec.heads, spans(spec.heads), strict=True):
            wanted = targets["targets"][:, span]
            if (rows := ~wanted.isnan().all(1)).sum() > 1:
                filled = wanted.where(~wanted.isnan(), wanted.nanmean(0).nan_to_num())
                smoothing = recipe.label_smoothing if head.kind == "class" else 0
                fit = linear_probe.fit(
                    features[rows], filled[rows], head.kind, smoothing, groups=targets["groups"][rows]
                )
                fit.copy_to(network.head, span)
                errors.append(fit.error)
        return max(errors)

    def plan(
        self, recipe: MultitaskRecipe, splits: Splits[Entry], context: DataContext
    ) -> Plan[MultitaskRecipe, MultitaskSpec]:
        chosen = _heads(recipe, splits)
        for head in chosen:
            log.info(f"Learning {head}")
        spec = MultitaskSpec(
            backbone=recipe.backbone,
            network=recipe.network,
            classes=tuple(
                name for head in chosen for name in [f"{head.name}/{label}" for label in head.labels] or [head.name]
            ),
            preprocessing=Preprocessing.of(recipe.backbone, recipe.size, splits.train),
            peaks=foundation.is_foundation(recipe) and not context.continues_old_run,
            heads=chosen,
        )
        objective = HeadLosses(spec, recipe.label_smoothing)
        if recipe.cache_features == "on":
            return plan_on_views(Plan, recipe, spec, self.views(recipe, spec, splits.train, context), objective)
        store, train = whole.training_store(recipe, spec, splits.train, context)
        pipeline = whole.pipeline(recipe, store, len(train), targets=_targets(spec, train))
        return Plan.of(recipe, spec, pipeline, objective, len(train))

    def network(self, spec: MultitaskSpec, pretrained: bool) -> Network:
        return Pooled(spec, len(spec.classes), pretrained)

    def metrics(self, spec: MultitaskSpec) -> dict[str, bool]:
        return {"score": False} | {f"{head.name}/{METRIC[head.kind]}": head.kind == "number" for head in spec.heads}

    def evaluation(
        self, spec: MultitaskSpec, samples: Samples[Entry], options: MultitaskEvalOptions, context: DataContext
    ) -> MultitaskEvaluation:
        store, kept = whole.scoring_store(spec, samples, context)
        return MultitaskEvaluation(self.compute_for(spec, options, context), spec, store, kept, options, context.device)

    def compute(self, network: Any, spec: MultitaskSpec, options: Any, device: torch.device) -> Compute:
        def answers(images: Tensor) -> tuple[Tensor, ...]:
            return to_answers(spec, network(images).cpu().double())

        def heats(pixels: Pixels, numbers: Sequence[int]) -> Sequence[np.ndarray]:
            wanted = [evidence_target(spec.heads, number) for number in numbers]
            return evidence.maps(network, as_network_input(pixels, device), wanted)

        function = with_features(answers, [network.head]) if getattr(options, "embeddings", False) else answers
        return Compute(
            {"": on_arrays(with_flags(function, network, spec, partial(is_doubtful, spec)), device), EVIDENCE: heats}
        )

    def census(self, spec: MultitaskSpec, samples: Samples[Entry]) -> dict[str, int]:
        encoded = targets.encode(spec.heads, [sample.target for sample in samples])
        is_number = np.repeat([head.kind == "number" for head in spec.heads], [head.width for head in spec.heads])
        counts = np.where(is_number, ~np.isnan(encoded), encoded == 1).sum(axis=0)
        return dict(zip(spec.classes, counts.tolist(), strict=True))

    def sketches(self, plan: Plan[MultitaskRecipe, MultitaskSpec], batch: Batch) -> Iterator[Sketch]:
        rows = batch["targets"].masked_fill(~batch["known"], np.nan).cpu().numpy()
        for image, row in zip(batch["images"], rows, strict=True):
            yield pictures.from_floats(image), "\n".join(targets.as_text(plan.spec.heads, row))

    def audit_columns(self, recipe: MultitaskRecipe, samples: Samples[Entry]) -> list[Column]:
        entries = [sample.target for sample in samples]
        return list(targets.columns(heads.choose(entries, recipe.targets, recipe.group_by), entries))

    def graphs(self, network: Network, spec: MultitaskSpec) -> list[Graph]:
        names = tuple(f"targets/{head.name}" for head in spec.heads)
        answers = with_flags(
            lambda images: to_answers(spec, network(images)), network, spec, partial(is_doubtful, spec)
        )
        return [Graph(answers, image_input(spec), (*names, *spec.flags))]


def _heads(recipe: MultitaskRecipe, splits: Splits[Entry]) -> tuple[Head, ...]:
    # A held-out share may have every row of a rare label, which is no reason to refuse the table.
    known = [*splits.train, *splits.val] if splits.held_out else splits.train
    return heads.choose([sample.target for sample in known], recipe.targets, recipe.group_by)


def _targets(spec: MultitaskSpec, samples: Samples[Entry]) -> np.ndarray:
    return targets.encode(spec.heads, [sample.target for sample in samples]).astype("float32")


JOB = Multitask()
