"""Everything that is read, decided and built before a run's first step."""

import os
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from treadle.config import recipe_file
from treadle.config.operation import DataOperation
from treadle.config.recipe import Recipe
from treadle.data.samples import Skips
from treadle.data.sources.cache import Cache
from treadle.data.splits import Splits
from treadle.engine import distributed
from treadle.engine.checkpoints import Checkpoints
from treadle.engine.randomness import seeded
from treadle.errors import UserError, did_you_mean
from treadle.inference.model_file import ModelMetadata
from treadle.jobkit import datasets, defaults
from treadle.jobkit.job import AnyJob, Plan, R
from treadle.jobkit.scoring import Scoring
from treadle.nn import catalog
from treadle.nn.network import Network, place
from treadle.run_folder import RECIPE
from treadle.training import budget, folder, frozen_weights, identity, memory, weights
from treadle.training.identity import Identity
from treadle.training.overrides import Overrides


@dataclass(frozen=True)
class Prepared:
    """A dataset, read and planned for. `evaluation` is None where the run does not evaluate."""

    splits: Splits[Any]
    fingerprint: str
    plan: Plan[Any, Any]
    evaluation: Scoring[Any] | None
    skips: Skips
    cache: Cache

    def sizes(self) -> dict[str, int]:
        sides = {"train": self.splits.train, "val": self.splits.val}
        return {side: len(samples.without_skipped(self.skips)) for side, samples in sides.items()}


@dataclass(frozen=True)
class Setup:
    """`recipe` is fully resolved."""

    job: AnyJob
    recipe: Recipe
    identity: Identity
    plan: Plan[Any, Any]
    network: Network
    evaluation: Scoring[Any] | None
    metadata: ModelMetadata
    skips: Skips
    device: torch.device


def with_folder(job: AnyJob, data: Path, recipe: R) -> R:
    # Path.resolve raises on a link to itself, and safetensors cannot open a path that is not UTF-8.
    name = re.sub(r"[\ud800-\udfff]", "_", Path(os.path.realpath(data)).stem)
    return recipe.resolve(out=Path("runs", f"{job.name}-{name}"))


def prepare(job: AnyJob, data: Path, asked: Recipe, device: torch.device, stored: Identity | None = None) -> Prepared:
    recipe = stored.continued(job.name, asked) if stored else _with_backbone(job, asked)
    context = datasets.context_for(recipe, device)
    splits, recipe = datasets.for_training(job, data, recipe, context)
    splits = job.divide(splits, recipe, context)
    fingerprint = identity.dataset_fingerprint(splits)
    if len(set(distributed.all_gather(fingerprint))) > 1:
        raise UserError(f"The machines have different files at {data}. Give each the same dataset.")
    if stored and stored.dataset != fingerprint:
        raise identity.changed_dataset(recipe.out, splits)
    plan = job.plan(recipe, splits, context)
    plan = replace(plan, recipe=_with_metric(plan.recipe, job.metrics(plan.spec)))
    evaluation = None
    if splits.val and recipe.eval_every != 0:
        options = job.options.eval.parse({name: getattr(recipe, name) for name in DataOperation.model_fields})
        options = options.resolve(eval_batch_size=defaults.eval_batch_size(plan.spec.preprocessing.size, device))
        evaluation = job.evaluation(plan.spec, splits.val, options, context)
    return Prepared(splits, fingerprint, plan, evaluation, context.skips, context.cache)


def set_up(job: AnyJob, data: Path, asked: Recipe, overrides: Overrides, device: torch.device) -> Setup:
    """Prepare a new or resumed run, and describe it in its folder. A refused one changes nothing there."""
    run, began = asked.out, time.monotonic()
    stored = None if asked.overwrite else distributed.run_on_main(lambda: _stored(job, run))
    if stored:
        stored.require_overrides(overrides.names(), run)
    prepared = prepare(job, data, asked, device, stored)
    plan, splits = overrides.applied(job, prepared.plan, device), prepared.splits
    if stored and job.spec_type.model_validate(stored.spec) != plan.spec:
        raise UserError(
            f"The run in {run} has another network than --network now gives. Undo that, or choose another --out."
        )
    resumes = not asked.overwrite and distributed.run_on_main(lambda: bool(Checkpoints(run).newest_first()))
    network = _network(job, plan, resumes)
    for backbone in network.backbones():
        backbone.exempts_from_decay = not (stored and stored.decays_tokens)
    place(network, device)
    plan = memory.fitted(job, plan, network, prepared.cache, device, asked)
    recipe = plan.recipe
    if recipe.minutes:
        recipe = budget.fitted(
            job, plan, network, prepared.evaluation, device, asked, deadline=began + 60 * recipe.minutes
        )
    recipe = defaults.resolve_training(recipe, plan.samples, network, device).validated()
    # Machines may differ in what is fastest on them, and the first one's choice holds for all.
    recipe = recipe.model_copy(update=distributed.run_on_main(lambda: {"precision": recipe.precision}))

    defining, spec = identity.defining(recipe), plan.spec.model_dump(mode="json")
    automatic = [name for name in defining if not asked.names(name)]
    new = Identity(
        job.name, defining, automatic, prepared.fingerprint, spec, prepared.sizes(), asked.minutes, overrides.names()
    )
    current = replace(stored, recipe=defining) if stored else new
    metadata = ModelMetadata(
        job.name, spec, defining, np.unique(splits.val.digests).tolist() if splits.held_out else []
    )
    setup = Setup(job, recipe, current, plan, network, prepared.evaluation, metadata, prepared.skips, device)
    distributed.run_on_main(lambda: _describe(setup, splits, resumes))
    return setup


def _stored(job: AnyJob, run: Path) -> Identity | None:
    folder.require_nothing_to_lose(run, job.run_files)
    return Identity.read(run)


def _with_backbone(job: AnyJob, recipe: Recipe) -> Recipe:
    recipe = recipe.resolve(
        backbone=(recipe.weights and weights.backbone_of(recipe.weights)) or job.default_backbone(recipe)
    )
    if recipe.backbone not in job.own_backbones:
        catalog.require(recipe.backbone)  # A misspelt name should not wait for the dataset to be read.
    return recipe


def _with_metric(recipe: Recipe, metrics: dict[str, bool]) -> Recipe:
    recipe = recipe.resolve(best_by=next(iter(metrics)))
    if recipe.best_by not in metrics:
        raise UserError(
            f"--best-by {recipe.best_by} is not one of {', '.join(metrics)}.{did_you_mean(recipe.best_by, metrics)}"
        )
    return recipe


def new_network(job: AnyJob, plan: Plan[Any, Any], pretrained: bool, verify: bool = True) -> Network:
    with seeded(plan.recipe.seed):
        network = job.network(plan.spec, pretrained)
    if plan.recipe.tune_backbone == "none":
        network.freeze_backbones(plan.spec.preprocessing)
    for backbone in network.backbones() if verify else ():
        backbone.verify()
    return network


def _network(job: AnyJob, plan: Plan[Any, Any], resumes: bool) -> Network:
    recipe = plan.recipe
    network = new_network(
        job, plan, pretrained=recipe.pretrained and not recipe.weights and not resumes, verify=not resumes
    )
    if resumes:
        frozen_weights.restore(recipe.out, network)
    elif recipe.weights:
        weights.load_into(network, plan.spec.classes, recipe.weights)
    return network


def _describe(setup: Setup, splits: Splits[Any], resumes: bool) -> None:
    run = setup.recipe.out
    if not resumes:
        folder.begin(run, setup.job.run_files)
    identity.write_manifest(run, splits)
    folder.write_lists(run, splits, setup.skips)
    recipe_file.write(run / RECIPE, setup.job.name, setup.recipe)
    frozen_weights.save(run, setup.network)
    setup.identity.write(run)
