"""Everything that is read, decided and built before a run's first step."""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from treadle.config import recipe_file
from treadle.config.recipe import BaseRecipe, Recipe
from treadle.data.listing import Samples
from treadle.data.samples import Skips
from treadle.data.splits import Splits
from treadle.engine import distributed
from treadle.engine.checkpoints import Checkpoints
from treadle.errors import UserError
from treadle.inference.model_file import MOST_TRAINING_FILES_LISTED, ModelMetadata, pack_digests
from treadle.jobkit.exam import Exam
from treadle.jobkit.foundation_job import PooledJob
from treadle.jobkit.job import AnyJob, AnyPlan, Job, Plan, StepJob
from treadle.nn.network import Network, place
from treadle.run_folder import RECIPE
from treadle.training import budget, features, folder, identity, networks
from treadle.training.features import fit_head
from treadle.training.identity import Identity
from treadle.training.overrides import Overrides
from treadle.training.preparation import Prepared, prepare
from treadle.training.probing import RunProbes


@dataclass(frozen=True)
class Setup:
    """`recipe` is fully resolved. `exam` validates, and `test` scores the split called `test_split` at the end."""

    job: AnyJob
    recipe: BaseRecipe
    identity: Identity
    plan: AnyPlan
    network: Network
    exam: Exam | None
    test: Exam | None
    metadata: ModelMetadata
    skips: Skips
    device: torch.device
    test_split: str
    train: Samples[Any]


def set_up(job: AnyJob, data: Path, asked: BaseRecipe, overrides: Overrides, device: torch.device) -> Setup:
    """Prepare a new or resumed run, and describe it in its folder. A refused one changes nothing there."""
    run, began = asked.out, time.monotonic()
    stored = None if asked.overwrite else distributed.run_on_main(lambda: _read_identity(job, run))
    if stored:
        stored.require_overrides(overrides.names(), run)
    resumes = not asked.overwrite and distributed.run_on_main(lambda: bool(Checkpoints(run).newest_first()))
    prepared = prepare(job, data, asked, device, partial(RunProbes, resumes=resumes), stored, overrides)
    draft, splits, network = prepared.draft, prepared.splits, prepared.network
    plan, teacher = prepared.plan, prepared.teacher
    if stored and job.spec_type.model_validate(stored.spec) != plan.spec:
        raise UserError(
            f"The run in {run} has another network than --network now gives. Undo that, or choose another --out."
        )
    for backbone in network.backbones():
        backbone.exempts_from_decay = not (stored and stored.decays_tokens)
    place(network, device)
    if isinstance(job, Job) and isinstance(plan, Plan):
        plan = _prepare_steps(job, overrides.applied(job, plan, device), prepared, asked, began)
    elif roles := overrides.names():
        raise UserError(f"{job.name} takes no gradient steps, and so no {' or '.join(roles)}. Leave that out.")
    recipe = draft.recipe.validated()

    defining, spec = identity.defining_options(recipe), plan.spec.model_dump(mode="json")
    automatic = [name for name in defining if asked.is_default(name)]
    minutes = asked.minutes if isinstance(asked, Recipe) else None
    new = Identity(
        job.name, defining, automatic, prepared.fingerprint, spec, prepared.sizes(), minutes, overrides.names()
    )
    meanings = {**prepared.evaluation.meanings()} if prepared.evaluation else {}
    current = replace(stored or new, recipe=defining, meanings=meanings, inherited=pack_digests(splits.rule.barred))
    current = replace(current, teacher=teacher.digest if teacher else "")
    metadata = _metadata(current, spec, splits)
    exams, train = (prepared.exam, prepared.test), splits.train
    setup = Setup(job, recipe, current, plan, network, *exams, metadata, prepared.skips, device, splits.test, train)
    distributed.run_on_main(lambda: _describe(setup, splits, resumes))
    return setup


def _prepare_steps(job: StepJob, plan: Plan[Any, Any], prepared: Prepared, asked: Any, began: float) -> Plan[Any, Any]:
    """Add cached features and the teacher to the plan, and fit the draft to the memory and the clock."""
    draft, network, context = prepared.draft, prepared.network, prepared.context
    plan = _with_features(job, plan, prepared)
    if prepared.teacher:
        plan = prepared.teacher.teaching(plan, prepared.splits.train, context.device)
    plan = budget.fit_to_memory(job, plan, network, context.cache, context.device, asked)
    draft.adopt("a whole batch does not fit in memory", plan.recipe)
    if minutes := draft.recipe.minutes:
        budget.choose_length(job, draft, plan, network, prepared.evaluation, context.device, began + 60 * minutes)
    return plan


def _with_features(job: AnyJob, plan: Plan[Any, Any], prepared: Prepared) -> Plan[Any, Any]:
    """Return the plan on cached features if it asks for them.

    A new head is fitted first, where that starts it better.
    """
    recipe, context, network = plan.recipe, prepared.context, prepared.network
    backbones = network.backbones()
    cached = recipe.cache_features == "on"
    if cached:
        plan = features.on_cached_features(plan, network, recipe.precision, context)
        if prepared.evaluation:
            features.remember_evaluation(network, prepared.evaluation, context)
    # A blank head's first gradients would distort a transformer's features. BatchNorm's statistics would outdate a fit.
    tunes_transformer = recipe.fine_tunes and len(backbones) == 1 and backbones[0].is_transformer
    if prepared.has_new_head and isinstance(job, PooledJob) and (cached or tunes_transformer):
        fit_head(job, plan, network, prepared.splits.train, context, final=cached)
    return plan


def _metadata(run: Identity, spec: dict[str, Any], splits: Splits[Any]) -> ModelMetadata:
    held_out = np.unique(splits.val.digests).tolist() if splits.held_out else []
    seen = np.unique(np.concatenate([splits.train.digests, splits.unlabelled.digests, splits.rule.barred]))
    trained_on = pack_digests(seen) if len(seen) <= MOST_TRAINING_FILES_LISTED else ""
    return ModelMetadata(run.job, spec, run.recipe, held_out, trained_on=trained_on)


def _read_identity(job: AnyJob, run: Path) -> Identity | None:
    folder.require_nothing_to_lose(run, job.run_files)
    return Identity.read(run)


def _describe(setup: Setup, splits: Splits[Any], resumes: bool) -> None:
    run = setup.recipe.out
    if not resumes:
        folder.begin(run, setup.job.run_files)
    identity.write_manifest(run, splits)
    folder.write_lists(run, splits, setup.skips)
    folder.write_groups(run, splits.grouped)
    recipe_file.write(run / RECIPE, setup.job.name, setup.recipe)
    networks.save(run, setup.network)
    setup.identity.write(run)
