"""The measurements that deciding asks for, made on the run's own data and device."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from treadle.config.recipe import BaseRecipe, Recipe
from treadle.data.context import DataContext
from treadle.data.splits import Splits
from treadle.engine import distributed
from treadle.engine.devices import Precision, autocast, fastest_precision
from treadle.engine.evaluation import eval_mode
from treadle.engine.randomness import seeded
from treadle.errors import first_line
from treadle.jobkit import foundation, mirroring
from treadle.jobkit.foundation import Budget
from treadle.jobkit.foundation_job import PooledJob
from treadle.jobkit.job import BACKBONE, AnyJob, AnyPlan
from treadle.messages import log
from treadle.nn import timm_models
from treadle.nn.backbone import MapBackbone
from treadle.nn.network import Network, place
from treadle.training.decide.probes import Build, Traits
from treadle.training.features import fit_head
from treadle.training.networks import new_network, starting_network

SECONDS_OUTSIDE_THE_BACKBONE = 10
# As measured on its published weights.
KERNEL_GROWTH_OF_THE_USUAL_BACKBONE = 8


@dataclass
class RunProbes:
    """The `Probes` of a run. `build` leaves the `plan` and the `network` that it goes on to train.

    Machines may differ in what they measure, so the first one's result holds for all.
    """

    job: AnyJob
    splits: Splits[Any]
    context: DataContext
    resumes: bool = False
    plan: AnyPlan = field(init=False)
    network: Network = field(init=False)
    has_new_head: bool = field(init=False)

    def can_download(self) -> bool:
        return all(distributed.all_gather(can_download()))

    def time_backbone(self, recipe: Recipe) -> Budget:
        return distributed.run_on_main(lambda: _timed_budget(recipe, self.context.device))

    def frozen_error(self, recipe: BaseRecipe) -> float | None:
        assert isinstance(self.job, PooledJob)
        plan = self.job.plan(recipe, self.splits, self.context)
        network, _ = starting_network(self.job, plan, resumes=False)
        place(network, self.context.device)
        error = fit_head(self.job, plan, network, self.splits.train, self.context, final=False)
        return distributed.run_on_main(lambda: error)

    def mirror_doubt(self, recipe: BaseRecipe) -> str | None:
        examples = self.job.mirror_examples(recipe, self.splits, self.context)
        return None if examples is None else mirroring.find_doubt(*examples) or ""

    def fastest_precision(self) -> Precision:
        return distributed.run_on_main(lambda: fastest_precision(self.context.device))

    def build(self, recipe: BaseRecipe) -> Build:
        self.context.cache.on_device.stores.clear()  # Those that the other probes opened need no room there.
        self.plan = self.job.plan(recipe, self.splits, self.context)
        return Build(self.plan.recipe, self.plan.samples, self._build_network())

    def _build_network(self) -> Traits:
        self.network, self.has_new_head = starting_network(self.job, self.plan, self.resumes)
        return Traits.of(self.network)


class WeightlessProbes(RunProbes):
    """The `Probes` of `check`, which downloads and runs no weights, and does not look at the clock."""

    def can_download(self) -> bool:
        return True

    def time_backbone(self, recipe: Recipe) -> Budget:
        return Budget.usual(self.context.device)

    def frozen_error(self, recipe: BaseRecipe) -> None:
        return None

    def _build_network(self) -> Traits:
        recipe = self.plan.recipe
        self.network, self.has_new_head = new_network(self.job, self.plan, pretrained=False), True
        traits = Traits.of(self.network)
        gives_maps = any(isinstance(backbone, MapBackbone) for backbone in self.network.backbones())
        is_known = gives_maps and recipe.tune_backbone != "none" and recipe.backbone == BACKBONE
        return replace(traits, kernel_growth=KERNEL_GROWTH_OF_THE_USUAL_BACKBONE if is_known else 1)


def can_download() -> bool:
    try:
        timm_models.weights_file(foundation.BACKBONE)
    except Exception as error:  # The hub's client raises those of its transport too.
        log.warning(f"Cannot download {foundation.BACKBONE} ({first_line(error)}).")
        return False
    return True


def _timed_budget(recipe: Recipe, device: torch.device) -> Budget:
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
