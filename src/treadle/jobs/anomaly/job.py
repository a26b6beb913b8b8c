"""The parts of `anomaly`, put together."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treadle.config.recipe import Draft
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Dataset
from treadle.data.sources.preprocessors import Stretched
from treadle.data.sources.store import decodable
from treadle.data.splits import Splits
from treadle.errors import UserError
from treadle.jobkit import foundation
from treadle.jobkit.defaults import Pace
from treadle.jobkit.foundation import Budget
from treadle.jobkit.graphs import NOISE_IN_FEATURES, Graph, on_arrays
from treadle.jobkit.job import FitJob, FitPlan
from treadle.jobkit.prediction import Compute
from treadle.jobkit.spec import Preprocessing
from treadle.jobs.anomaly import fitting, layouts
from treadle.jobs.anomaly.evaluation import AnomalyEvaluation
from treadle.jobs.anomaly.layouts import Part, are_good
from treadle.jobs.anomaly.model import PatchBank, cell_of
from treadle.jobs.anomaly.predictor import Inspector
from treadle.jobs.anomaly.recipe import OPTIONS, AnomalyEvalOptions, AnomalyRecipe
from treadle.jobs.anomaly.spec import FEWEST_ACROSS, TILE, AnomalySpec, grid_of
from treadle.messages import count, log
from treadle.nn.network import Network
from treadle.run_folder import FIGURES

FEWEST_GOOD = 2
# Fewer good pictures are better spent on the bank and the threshold than on a rough count of false alarms.
FEWEST_TO_HOLD_OUT, MOST_HELD_OUT = 100, 200
USUAL_SIDE, MOST_SIDE, MOST_SHRINKING = 336, 1344, 2.5
WORST_SHARE, MOST_WORST = 0.01, 6


class Anomaly(FitJob[AnomalyRecipe, AnomalySpec, Part]):
    name = "anomaly"
    options = OPTIONS
    spec_type = AnomalySpec
    predictor = Inspector
    run_files = (f"{FIGURES}/{fitting.FIGURES}.json",)

    def write_digits(self, folder: Path) -> None:
        layouts.write_digits(folder)

    def read(
        self, source: Path, recipe: AnomalyRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Part]:
        return layouts.read(source, context, split_names, recipe.good)

    def val_fraction(self, train: Samples[Part]) -> float:
        if len(train) < FEWEST_TO_HOLD_OUT and are_good(train).all():
            return 0
        return min(super().val_fraction(train), round(MOST_HELD_OUT / len(train), 6))

    def divide(self, splits: Splits[Part], recipe: AnomalyRecipe, context: DataContext) -> Splits[Part]:
        """Train on good pictures alone. The faulty ones join those that are held out."""
        is_good = are_good(splits.train)
        if is_good.sum() < FEWEST_GOOD:
            raise UserError(f"There is {count(int(is_good.sum()), 'good picture')} to train on. Give at least two.")
        if is_good.all():
            return splits
        faulty, splits = splits.train[~is_good], replace(splits, train=splits.train[is_good])
        if splits.val and not splits.held_out:
            log.info(f"Leaving out the {count(len(faulty), 'faulty picture')} of the training split.")
            return splits
        log.info(f"The other {count(len(faulty), 'faulty picture')} validate too, since only good ones train.")
        return replace(splits, val=Samples.joined([splits.val, faulty]) if splits.val else faulty, held_out=True)

    def default_backbone(self, recipe: AnomalyRecipe) -> str:
        return foundation.BACKBONE if recipe.pretrained else super().default_backbone(recipe)

    def decide(self, draft: Draft[AnomalyRecipe], splits: Splits[Part], budget: Budget) -> Pace:
        own, cell = math.sqrt(np.median(splits.train.sizes.prod(axis=1))), cell_of(draft.recipe.backbone)
        side = np.clip(min(own, max(USUAL_SIDE, own / MOST_SHRINKING)), foundation.LEAST_SIDE, MOST_SIDE)
        draft.choose("a small fault in these pictures still shows at that size", size=round(side / cell) * cell)
        return Pace()

    def plan(
        self, recipe: AnomalyRecipe, splits: Splits[Part], context: DataContext
    ) -> FitPlan[AnomalyRecipe, AnomalySpec]:
        inputs, cell = Preprocessing.of(recipe.backbone, recipe.size, splits.train), cell_of(recipe.backbone)
        cells = math.prod(grid_of(recipe.size, recipe.size, cell))
        chosen = fitting.choose_pictures(splits.train, cells, recipe.false_alarms)
        pictures = _decodable(chosen, inputs, context)
        if len(pictures) < FEWEST_GOOD:
            raise UserError("Only one good picture can be read. Give at least two.")
        banked = min(len(pictures), fitting.pictures_for_the_bank(cells))
        if len(chosen) < len(splits.train):
            log.info(
                f"The bank is full with {len(chosen):,} of the {len(splits.train):,} good pictures, drawn at random."
            )
        spec = AnomalySpec(
            backbone=recipe.backbone,
            network=recipe.network,
            classes=(),
            preprocessing=inputs,
            cell=cell,
            bank=min(fitting.MOST_IN_THE_BANK, banked * cells),
            worst=np.clip(round(WORST_SHARE * cells), 1, MOST_WORST),
            false_alarms=fitting.promised_share(pictures.groups, recipe.false_alarms),
        )
        return FitPlan(recipe, spec, fitting.Fit(recipe, spec, pictures, banked, context), len(pictures))

    def network(self, spec: AnomalySpec, pretrained: bool) -> Network:
        return PatchBank(spec, pretrained)

    def metrics(self, spec: AnomalySpec) -> dict[str, bool]:
        return {"auroc": False}

    def evaluation(
        self, spec: AnomalySpec, samples: Samples[Part], options: AnomalyEvalOptions, context: DataContext
    ) -> AnomalyEvaluation:
        predictor, compute_for = Inspector(spec, options, context), self.compute_for(spec, options, context)
        return AnomalyEvaluation(predictor, compute_for, _decodable(samples, spec.preprocessing, context))

    def compute(self, network: Any, spec: AnomalySpec, options: Any, device: torch.device) -> Compute:
        return Compute({"": on_arrays(network, device)})

    def graphs(self, network: Network, spec: AnomalySpec) -> list[Graph]:
        def inspect(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            heat = network(images)
            score = heat.flatten(1).topk(spec.worst).values.mean(1)
            return heat, score, score > 1

        size = spec.preprocessing.size
        sides = (min(TILE, max(FEWEST_ACROSS + 1, cells)) * spec.cell for cells in grid_of(size, size, spec.cell)[::-1])
        outputs = "heat", "score", "anomalous"
        return [Graph(inspect, {"images": (3, *sides)}, outputs, side_step=spec.cell, most_noise=NOISE_IN_FEATURES)]

    def promises(self, recipe: AnomalyRecipe, spec: AnomalySpec) -> list[tuple[str, str]]:
        lines = [("Alarms", f"expect them on at most {spec.false_alarms * 100:.2g}% of good pictures like these")]
        if spec.false_alarms > recipe.false_alarms:
            needed = math.ceil(1 / recipe.false_alarms - 1)
            problem = f"To promise {recipe.false_alarms * 100:.2g}% takes {needed:,} good pictures"
            lines.append(
                ("", f"{problem} that are no near copies of each other. There are {round(1 / spec.false_alarms) - 1}.")
            )
        return lines

    def next_command(self, recipe: AnomalyRecipe, data: Path) -> list[str]:
        if recipe.val_fraction == 0:
            return ["predict", str(recipe.out), "PICTURES", "--out", "inspected"]
        return super().next_command(recipe, data)


def _decodable(samples: Samples[Part], inputs: Preprocessing, context: DataContext) -> Samples[Part]:
    return decodable(samples, Stretched(inputs.decoder(context.max_pixels), (1, 1)), context)


JOB = Anomaly()
