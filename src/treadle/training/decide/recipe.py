"""From what was asked, the listed samples and the kind of device to a finished recipe.

Choices are made in one order, and none is undone. Each reads only values, so naming a value that would have been
chosen anyway changes nothing.
"""

from dataclasses import replace
from typing import Any

import torch

from treadle.config.recipe import Draft, Recipe
from treadle.data.splits import Splits
from treadle.jobkit import foundation
from treadle.jobkit.defaults import USUAL, Pace, epoch_steps
from treadle.jobkit.foundation import Budget
from treadle.jobkit.foundation_job import FoundationJob, PooledJob
from treadle.jobkit.job import AnyJob
from treadle.messages import log
from treadle.training import weights
from treadle.training.decide import optimiser
from treadle.training.decide.backbone import BackboneChoice, choose_caching, selecting_option
from treadle.training.decide.probes import Build, Probes
from treadle.training.overrides import NO_OVERRIDES, Overrides

HEAD_EPOCHS, HEAD_RATE = 10, 1e-4


def decide(
    job: AnyJob,
    draft: Draft[Any],
    splits: Splits[Any],
    device: torch.device,
    probes: Probes,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Fill in every `auto` option of the draft, and validate it. With --minutes, the length is left to the clock."""
    _follow_options(job, draft, device)
    budget = _budget(job, draft, splits, device, probes)
    if isinstance(job, FoundationJob):
        choice = BackboneChoice(job, splits, budget, probes)
        if draft.recipe.backbone is None:
            choice.choose_backbone(draft)
        if draft.recipe.tune_backbone is None and foundation.is_foundation(draft.recipe):
            choice.choose_tuning(draft)
    choose_caching(job, draft, overrides)
    pace = _decide_for_job(job, draft, splits, budget, overrides)
    _choose_flip(draft, probes)

    if not isinstance(draft.recipe, Recipe):  # A fit keeps the recipe that it is planned with.
        _choose_precision(draft, device, probes)
    build = probes.build(draft.recipe)
    draft.adopt("the job chose it", build.recipe)
    draft.choose("this backbone is at its best when it trains", tune_backbone="all")
    _choose_precision(draft, device, probes)
    if isinstance(draft.recipe, Recipe):
        _choose_steps(draft, build, pace, device)
    else:
        draft.choose("a fit is evaluated once", eval_every=1)
    draft.recipe = draft.recipe.validated()


def _choose_precision(draft: Draft[Any], device: torch.device, probes: Probes) -> None:
    precision = optimiser.usable_precision(draft.recipe, device, probes.fastest_precision())
    draft.choose("that is the fastest that works here", precision=precision)


def _choose_steps(draft: Draft[Any], build: Build, pace: Pace, device: torch.device) -> None:
    draft.choose("an epoch is one pass over the samples", epoch_steps=epoch_steps(draft.recipe, build.samples))
    draft.choose("a batch is cut into pieces only if it does not fit in memory", accumulate=1)
    optimiser.choose_optimiser(draft, build.traits, pace)
    if draft.recipe.minutes:
        draft.amend("--minutes decides the length", epochs=None)
    else:
        optimiser.choose_evaluations(draft, pace.evaluations)
        optimiser.choose_schedule(draft, build.traits.weights, device)


def _follow_options(job: AnyJob, draft: Draft[Any], device: torch.device) -> None:
    """Choose what the options alone settle about the backbone."""
    if draft.recipe.cache_features == "on":
        draft.choose("--cache-features on needs a frozen backbone", tune_backbone="none")
    if isinstance(draft.recipe, Recipe) and draft.recipe.layer_decay not in (None, 1):
        draft.choose("--layer-decay needs a backbone that trains", tune_backbone="all")
    weights.inherit(job.name, draft)
    if draft.recipe.backbone:
        return
    if option := selecting_option(job, draft.recipe, device):
        draft.choose(f"that is the job's backbone with {option}", backbone=job.default_backbone(draft.recipe))
    elif not isinstance(job, FoundationJob):
        draft.choose(USUAL, backbone=job.default_backbone(draft.recipe))


def _budget(job: AnyJob, draft: Draft[Any], splits: Splits[Any], device: torch.device, probes: Probes) -> Budget:
    """Give the device's usual budget, or a timed one where the foundation backbone has to fit --minutes."""
    recipe, usual = draft.recipe, Budget.usual(device)
    if not (isinstance(job, FoundationJob) and recipe.minutes):
        return usual
    if recipe.backbone:
        may_run = foundation.is_foundation(recipe)
    else:
        may_run = not job.suitability(recipe, splits, usual).obstacle
    return probes.time_backbone(recipe) if may_run else usual


def _decide_for_job(job: AnyJob, draft: Draft[Any], splits: Splits[Any], budget: Budget, overrides: Overrides) -> Pace:
    # The direct fit knows nothing of a user's criterion, which therefore needs the usual steps.
    refines_a_fit = isinstance(job, PooledJob) and draft.recipe.cache_features == "on" and not overrides.criterion
    if refines_a_fit:
        draft.amend("a head that is fitted directly takes seconds", minutes=None)
        draft.choose("the head is fitted directly, and the steps only refine it", epochs=HEAD_EPOCHS, lr=HEAD_RATE)
    draft.choose(USUAL, **draft.recipe.usual)
    pace = job.decide(draft, splits, budget)
    # Such epochs differ by little but noise, so choosing among them would only flatter the score.
    return replace(pace, evaluations=1) if refines_a_fit else pace


def _choose_flip(draft: Draft[Any], probes: Probes) -> None:
    if getattr(draft.recipe, "flip", "none") or (doubt := probes.mirror_doubt(draft.recipe)) is None:
        return
    if doubt:
        log.info(f"Not mirroring pictures, because {doubt}. If a mirror changes no class, give --flip horizontal.")
        draft.choose(doubt, flip="none")
    else:
        draft.choose("a mirror leaves every class as it is", flip="horizontal")
