"""The parts of `detect`, put together."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from treadle.config.recipe import Draft
from treadle.data.context import DataContext
from treadle.data.formats import detection
from treadle.data.samples import Dataset
from treadle.data.sources.images import Size
from treadle.data.splits import Splits
from treadle.data.structures.boxes import Objects
from treadle.data.toy import digits
from treadle.engine.objective import Objective
from treadle.errors import UserError
from treadle.jobkit.defaults import Pace
from treadle.jobkit.foundation import Budget
from treadle.jobkit.objects.decide import Profile
from treadle.jobkit.objects.job import ObjectJob
from treadle.jobkit.objects.model import Detector, OneStage
from treadle.jobkit.objects.objective import OneStageLosses
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.jobs.detect.pretrained import blueprint, checkpoints, decide
from treadle.jobs.detect.pretrained.blueprint import Blueprint
from treadle.jobs.detect.pretrained.network import PretrainedDetector
from treadle.jobs.detect.recipe import OPTIONS, DetectRecipe
from treadle.jobs.detect.torchvision_heads import LibraryLosses, SingleShot, TwoStage
from treadle.nn.network import Network

NETWORKS: dict[str, type[Detector]] = {
    "onestage": OneStage,
    "joined": OneStage,
    "fasterrcnn": TwoStage,
    "ssd": SingleShot,
}


class DetectSpec(DetectorSpec):
    transformers_model: Blueprint | None = None

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.network not in NETWORKS and not self.transformers_model:
            raise ValueError(f"it does not describe the network {self.network}")
        return self

    def require_size(self, size: Size) -> None:
        if self.transformers_model:
            self.transformers_model.require_size(size)
        else:
            super().require_size(size)


class Detect(ObjectJob[DetectRecipe, DetectSpec]):
    name = "detect"
    options = OPTIONS
    spec_type = DetectSpec
    own_backbones = blueprint.TITLES

    def write_digits(self, folder: Path) -> None:
        digits.write_yolo(folder)

    def read(
        self, source: Path, recipe: DetectRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Objects]:
        return detection.read(source, context, split_names)

    def default_backbone(self, recipe: DetectRecipe) -> str:
        if recipe.is_built_in:
            return super().default_backbone(recipe)
        return checkpoints.look_up(recipe.network).blueprint.family.title

    def decide(self, draft: Draft[DetectRecipe], splits: Splits[Objects], budget: Budget) -> Pace:
        if draft.recipe.is_built_in:
            if draft.recipe.backbone in blueprint.TITLES:
                raise UserError(f"{draft.recipe.backbone} is a whole detector. Give its checkpoint as --network too.")
            return super().decide(draft, splits, budget)
        checkpoint = decide.require_checkpoint(draft.recipe, splits.train)
        draft.choose(decide.PUBLISHED, optimizer="adamw")
        decide.choose_network(draft, checkpoint, splits.train, budget.device)
        pace = super().decide(draft, splits, budget)
        decide.choose_rates(draft, checkpoint.blueprint.published)
        return pace

    def profile_for(self, recipe: DetectRecipe) -> Profile:
        return self.profile if recipe.is_built_in else decide.PROFILE

    def stretches(self, recipe: DetectRecipe) -> bool:
        return not recipe.is_built_in and checkpoints.look_up(recipe.network).blueprint.family.stretches

    def spec(self, recipe: DetectRecipe, splits: Splits[Objects], **shared: Any) -> DetectSpec:
        return DetectSpec(**shared if recipe.is_built_in else decide.spec_fields(recipe, shared))

    def objective(self, recipe: DetectRecipe, spec: DetectSpec) -> Objective:
        return OneStageLosses() if NETWORKS.get(recipe.network) is OneStage else LibraryLosses()

    def network(self, spec: DetectSpec, pretrained: bool) -> Network:
        if spec.transformers_model:
            return PretrainedDetector(spec, spec.transformers_model, pretrained)
        return NETWORKS[spec.network](spec, pretrained)


JOB = Detect()
