"""Choosing the backbone, whether it trains, and whether its features are cached."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from treadle.config.options import flag
from treadle.config.recipe import BaseRecipe, Draft
from treadle.data.splits import Splits
from treadle.errors import UserError
from treadle.jobkit import foundation
from treadle.jobkit.foundation import Budget, Suitability
from treadle.jobkit.foundation_job import FoundationJob
from treadle.jobkit.job import AnyJob
from treadle.messages import log
from treadle.training.decide.probes import Probes
from treadle.training.overrides import Overrides


def selecting_option(job: AnyJob, recipe: BaseRecipe, device: torch.device) -> str | None:
    """Name the option that rules out the foundation backbone by default, if there is one."""
    if not recipe.pretrained:
        return "--no-pretrained"
    is_foundation_network = isinstance(job, FoundationJob) and recipe.network in job.foundation_networks(device)
    if not (recipe.is_default("network") or is_foundation_network):
        return "--network"
    return next((flag(name) for name in recipe.parents if getattr(recipe, name)), None)


@dataclass(frozen=True)
class BackboneChoice:
    """The choices of a job that can use the foundation backbone. No other option has a say in which backbone."""

    job: FoundationJob[Any, Any, Any]
    splits: Splits[Any]
    budget: Budget
    probes: Probes

    def choose_backbone(self, draft: Draft[Any]) -> None:
        if obstacle := self._find_obstacle(draft.recipe):
            draft.choose(obstacle, backbone=self.job.default_backbone(draft.recipe))
            other = f"--backbone {foundation.BACKBONE} takes the foundation model"
            log.info(f"Chose {draft.recipe.backbone}, because {obstacle}. {other} instead.")
        else:
            draft.choose("its features serve this job better than a ResNet's", backbone=foundation.BACKBONE)

    def choose_tuning(self, draft: Draft[Any]) -> None:
        """Choose whether the foundation backbone is fine-tuned."""
        tunes, reason = self._should_tune(draft.recipe)
        draft.choose(reason, tune_backbone="all" if tunes else "none")
        how, other = ("fine-tuned", "none keeps it frozen") if tunes else ("frozen", "all fine-tunes")
        log.info(f"Chose {draft.recipe.backbone}, {how}, because {reason}. --tune-backbone {other} instead.")

    def _find_obstacle(self, recipe: BaseRecipe) -> str | None:
        suitability = self._suitability(recipe)
        if suitability.obstacle:
            return suitability.obstacle
        if not self.probes.can_download():
            return f"{foundation.BACKBONE} cannot be downloaded"
        if suitability.replace_above < math.inf:
            error = self._frozen_error(type(recipe)(backbone=foundation.BACKBONE))
            if error is not None and error > suitability.replace_above:
                return _describe_error(error)
        return None

    def _should_tune(self, recipe: BaseRecipe) -> tuple[bool, str]:
        if self.budget.device.type == "cuda":
            return True, "a GPU can afford it"
        if getattr(recipe, "teacher", None):
            return True, "a head alone has little to learn from a teacher"
        suitability = self._suitability(recipe)
        if suitability.reason_to_tune:
            return True, suitability.reason_to_tune
        if suitability.tune_above == math.inf:
            return False, "on this data and device fine-tuning would add little for its time"
        if (error := self._frozen_error(recipe)) is None:
            return False, f"training fine-tunes only if it finds an error over {suitability.tune_above:.0%} without"
        return error > suitability.tune_above, _describe_error(error)

    def _suitability(self, recipe: BaseRecipe) -> Suitability:
        return self.job.suitability(recipe, self.splits, self.budget)

    def _frozen_error(self, recipe: BaseRecipe) -> float | None:
        return self.probes.frozen_error(on_cached_features(self.job, recipe, self.splits, self.budget))


def choose_caching(job: AnyJob, draft: Draft[Any], overrides: Overrides) -> None:
    """Choose `cache_features`. Cached features take no augmentation that they could not follow."""
    if draft.recipe.tune_backbone != "none":
        draft.choose("features change as the backbone trains", cache_features="off")
    elif obstacle := _find_caching_obstacle(job, draft.recipe, overrides):
        if draft.recipe.cache_features == "on":
            raise UserError(f"--cache-features on does not work with {obstacle}. Leave one out.")
        draft.choose(f"caching does not work with {obstacle}", cache_features="off")
    draft.choose("a frozen backbone's features need computing only once", cache_features="on")
    if draft.recipe.cache_features == "on":
        draft.choose("cached features show each picture as it is", **draft.recipe.unaugmented)


def on_cached_features(job: AnyJob, recipe: BaseRecipe, splits: Splits[Any], budget: Budget) -> BaseRecipe:
    """Give the recipe that a run would have, as far as its job decides, with the backbone frozen and cached."""
    draft = Draft(recipe.replace(tune_backbone="none", cache_features="on", **recipe.unaugmented))
    job.decide(draft, splits, budget)
    return draft.recipe


def _find_caching_obstacle(job: AnyJob, recipe: BaseRecipe, overrides: Overrides) -> str | None:
    if overrides.transform:
        return "transform"
    for name, value in recipe.unaugmented.items():
        if getattr(recipe, name) not in (None, value):
            return flag(name)
    return None if isinstance(job, FoundationJob) and job.can_cache_features(recipe) else "this job and backbone"


def _describe_error(error: float) -> str:
    return f"a head on frozen features has an error of {error:.1%} on training samples left out"
