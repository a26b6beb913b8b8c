"""Choosing the backbone, and whether to fine-tune it, where the user has left that open."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch

from treadle.config.options import flag
from treadle.config.recipe import Recipe
from treadle.data.splits import Splits
from treadle.engine import distributed
from treadle.engine.devices import autocast, fastest_precision
from treadle.engine.evaluation import eval_mode
from treadle.engine.randomness import seeded
from treadle.errors import UserError, first_line
from treadle.jobkit import foundation
from treadle.jobkit.foundation import Budget, Routes
from treadle.jobkit.foundation_job import FoundationJob
from treadle.jobkit.job import AnyJob
from treadle.messages import log, silenced
from treadle.nn import dinov2, timm_models
from treadle.training.overrides import Overrides

Probe = Callable[[Recipe], float]
"""From a frozen recipe to the error of a head on its features."""
SECONDS_OUTSIDE_THE_BACKBONE = 10


def is_open(job: AnyJob, asked: Recipe) -> bool:
    return isinstance(job, FoundationJob) and asked.pretrained and not asked.names(*asked.pinning)


def choose(
    job: FoundationJob[Any, Any, Any],
    recipe: Recipe,
    splits: Splits[Any],
    overrides: Overrides,
    device: torch.device,
    probe: Probe | None,
) -> Recipe:
    """The recipe with the foundation backbone, or as it is for the job's usual one.

    Without a `probe` nothing is downloaded or computed, and frozen features are taken to be good enough.
    """
    routes = job.foundation_routes(recipe, splits, Budget.usual(device))
    if recipe.minutes and probe and routes != foundation.TOO_SMALL:
        routes = job.foundation_routes(recipe, splits, distributed.run_on_main(lambda: _timed_budget(recipe, device)))
    routes = _if_downloadable(routes, recipe, device) if probe else routes
    tune, reason = _decide(job, recipe, routes, overrides, device, probe)
    if tune is None or (options := routes.tuned if tune == "all" else routes.frozen) is None:
        other = f"--backbone {foundation.BACKBONE} takes the foundation model"
        log.info(f"Chose {job.default_backbone(recipe)}, because {reason or routes.why_not}. {other} instead.")
        return recipe.prefer(**routes.usual)
    how, other = ("fine-tuned", "none keeps it frozen") if tune == "all" else ("frozen", "all fine-tunes")
    log.info(f"Chose {foundation.BACKBONE}, {how}, because {reason}. --tune-backbone {other} instead.")
    return _on_route(recipe, tune, options)


def with_caching(job: AnyJob, recipe: Recipe, overrides: Overrides) -> Recipe:
    """The recipe with `cache_features` resolved, and with no augmentation that cached features could not follow."""
    if recipe.cache_features == "on":
        recipe = recipe.resolve(tune_backbone="none")
    if recipe.tune_backbone != "none" or recipe.cache_features == "off":
        return recipe.resolve(cache_features="off")
    obstacle = _needs_pictures(recipe, overrides) or (
        not (isinstance(job, FoundationJob) and job.can_cache_features(recipe)) and "this job and backbone"
    )
    if obstacle and recipe.cache_features:
        raise UserError(f"--cache-features on does not work with {obstacle}. Leave one out.")
    return (
        recipe.resolve(cache_features="off") if obstacle else recipe.prefer(cache_features="on", **recipe.unaugmented)
    )


def _decide(
    job: AnyJob, recipe: Recipe, routes: Routes, overrides: Overrides, device: torch.device, probe: Probe | None
) -> tuple[str | None, str]:
    """`tune_backbone`, or None for the usual backbone, and the reason where `routes` has none."""
    if routes.frozen is None and routes.tuned is None:
        return None, ""
    asked = recipe.tune_backbone or ("none" if recipe.cache_features == "on" else "all" if recipe.layer_decay else None)
    if asked or device.type == "cuda":
        offered = (routes.frozen if asked == "none" else routes.tuned) is not None
        return asked or "all", ("you asked for that" if asked else "a GPU can afford it") if offered else ""
    if routes.frozen is None:
        return None, ""
    needs_steps = _needs_pictures(recipe, overrides) or (overrides.criterion and "criterion")
    if needs_steps or recipe.cache_features == "off":
        return None, f"{needs_steps or '--cache-features off'} needs more steps than a transformer can take here"
    if routes.tune_above < 0:
        return "all", "--minutes leaves time for that"
    frozen = with_caching(job, _on_route(recipe, "none", routes.frozen), overrides)
    error = probe(frozen) if probe and routes.tune_above < math.inf else None
    if error is None:
        return "none", "on this data and device fine-tuning would add little for its time"
    error = distributed.run_on_main(lambda: error)
    reason = f"a head on frozen features has an error of {error:.1%} on training samples left out"
    return "all" if error > routes.tune_above else "none", reason


def _on_route(recipe: Recipe, tune: str, options: dict[str, Any]) -> Recipe:
    return recipe.prefer(backbone=foundation.BACKBONE, tune_backbone=tune, **options)


def _needs_pictures(recipe: Recipe, overrides: Overrides) -> str | None:
    """The first thing asked for that changes the pictures at every step."""
    changed = (
        name for name, value in recipe.unaugmented.items() if recipe.names(name) and getattr(recipe, name) != value
    )
    return "transform" if overrides.transform else next(map(flag, changed), None)


def _if_downloadable(routes: Routes, recipe: Recipe, device: torch.device) -> Routes:
    """A machine that is offline, and has only the usual backbone's weights, still trains."""
    needed = routes.frozen is not None or (routes.tuned is not None and (device.type == "cuda" or recipe.tune_backbone))
    if not needed or all(distributed.all_gather(can_download())):
        return routes
    return Routes(None, None, why_not=f"{foundation.BACKBONE} cannot be downloaded")


def can_download() -> bool:
    try:
        with silenced("huggingface_hub"):
            dinov2.weights_file(foundation.BACKBONE)
    except Exception as error:  # The hub's client raises those of its transport too.
        log.warning(f"Cannot download {foundation.BACKBONE} ({first_line(error)}).")
        return False
    return True


def _timed_budget(recipe: Recipe, device: torch.device) -> Budget:
    """Only --minutes looks at the clock."""
    side, pictures = foundation.USUAL_SIDE, 2 if device.type == "cpu" else 64
    with seeded(0):
        model = timm_models.look_up(foundation.BACKBONE)[0].build(img_size=side).to(device)
    times = []
    with eval_mode(model), autocast(device, recipe.precision or fastest_precision(device)):
        for _ in range(3):
            began = time.perf_counter()
            model(torch.zeros(pictures, 3, side, side, device=device)).cpu()
            times.append(time.perf_counter() - began)
    seconds = 60 * (recipe.minutes or 0) - SECONDS_OUTSIDE_THE_BACKBONE
    return Budget(device, pictures * foundation.cost(side, side) / min(times), seconds)
