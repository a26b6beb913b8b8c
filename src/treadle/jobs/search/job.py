"""The parts of `search`, put together."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from treadle.config.recipe import Draft
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.splits import Splits
from treadle.errors import UserError
from treadle.extensions.validation import LATEST
from treadle.jobkit.classification import layouts
from treadle.jobkit.classification.batches import preprocessing_for
from treadle.jobkit.classification.job import ClassificationJob, TrainingImages
from treadle.jobkit.classification.objective import CrossEntropy
from treadle.jobkit.defaults import Pace
from treadle.jobkit.foundation import Budget
from treadle.jobkit.graphs import Graph
from treadle.jobkit.job import Parts
from treadle.jobs.search import decide, methods, results
from treadle.jobs.search.methods import SearchPlan
from treadle.jobs.search.recipe import OPTIONS, SearchRecipe
from treadle.jobs.search.supernet import Supernet, SupernetSpec
from treadle.messages import log
from treadle.nn.cells import architecture


class Search(ClassificationJob[SearchRecipe, SupernetSpec]):
    name = "search"
    options = OPTIONS
    spec_type = SupernetSpec
    own_backbones = ("cells",)
    run_files = (architecture.FILE, results.CHOICES, results.DRAWING, "figures/search.json")

    def divide(self, splits: Splits[str], recipe: SearchRecipe, context: DataContext) -> Splits[str]:
        """Divide the training split into weights' and choosing samples.

        The validation split goes unseen, so that the retrained network's score on it is honest.
        """
        choosing = splits.rule.marks(splits.train, recipe.choice_fraction, stream="choose")
        if not choosing.any():
            raise UserError("The training split is too small to divide. Give each class several images.")
        log.info(f"The search divides the training split, and leaves {len(splits.val):,} validation samples unseen.")
        train, val = splits.train[~choosing], splits.train[choosing]
        return replace(splits, train=train, val=val, held_out=True, test="", tested=val[:0])

    def decide(self, draft: Draft[SearchRecipe], splits: Splits[str], budget: Budget) -> Pace:
        return decide.decide(draft, splits.train, budget.device)

    def training_pictures(self, splits: Splits[str]) -> Samples[str]:
        return Samples.of(chain(splits.train, splits.val))

    def plan(self, recipe: SearchRecipe, splits: Splits[str], context: DataContext) -> SearchPlan:
        classes = layouts.classes_of(splits.train)
        spec = SupernetSpec(
            backbone=recipe.backbone,
            network=recipe.network,
            classes=classes,
            preprocessing=preprocessing_for(recipe, splits.train, context),
            space=recipe.space,
            cells=recipe.cells,
            channels=recipe.channels,
            mixed=recipe.method == "darts",
        )
        images = TrainingImages(recipe, spec.classes, spec.preprocessing, self.training_pictures(splits), context)
        chooses = np.isin(images.samples.digests, splits.val.digests)
        rows = np.flatnonzero(~chooses), np.flatnonzero(chooses)
        training, choosing = images.pipeline(rows[0]), images.pipeline(rows[1], stream="choice/")
        objective = CrossEntropy(aux_weight=0, label_smoothing=recipe.label_smoothing)
        for_search = {"choosing": choosing.draw, "grouped": not splits.rule.ungrouped}
        return SearchPlan.of(recipe, spec, training, objective, len(rows[0]), **for_search)

    def network(self, spec: SupernetSpec, pretrained: bool) -> Supernet:
        return Supernet(spec)

    def parts(self, recipe: SearchRecipe, plan: Any, network: Any, device: torch.device) -> Parts:
        return methods.parts(recipe, plan, network, device)

    def metrics(self, spec: SupernetSpec) -> dict[str, bool]:
        return {LATEST: False}

    def next_command(self, recipe: SearchRecipe, data: Path) -> list[str]:
        same_split = ["--val-fraction", str(recipe.val_fraction)] if recipe.val_fraction else []
        same_split += ["--group-by", recipe.group_by] if recipe.group_by else []
        return ["train", "classify", str(data), "--network", str(recipe.out / architecture.FILE), *same_split]

    def graphs(self, network: Any, spec: SupernetSpec) -> list[Graph]:
        network.path = network.decisions.cells(network.choice.tolist())  # A graph cannot read it from a tensor.
        return super().graphs(network, spec)


JOB = Search()
