"""The parts of `track`, put together."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from treadle.config.inference import EvalOptions
from treadle.config.recipe import Draft
from treadle.data.arrays import Pixels
from treadle.data.context import DataContext
from treadle.data.formats.sequences import Track
from treadle.data.listing import Samples
from treadle.data.samples import Dataset, Sample
from treadle.data.sources.clips import FrameFolder
from treadle.data.sources.preprocessors import Stretched
from treadle.data.sources.store import decodable, open_store
from treadle.data.splits import Splits
from treadle.data.toy import digits
from treadle.engine.batch_loader import Batch
from treadle.engine.evaluation import eval_mode
from treadle.engine.randomness import RandomSampler
from treadle.errors import UserError
from treadle.jobkit.defaults import Pace
from treadle.jobkit.foundation import Budget
from treadle.jobkit.graphs import Graph, on_arrays
from treadle.jobkit.job import Job, Plan
from treadle.jobkit.pipeline import Pipeline, Transform, apply_transform
from treadle.jobkit.prediction import Compute
from treadle.jobkit.spec import Preprocessing
from treadle.jobs.track import decide, layouts
from treadle.jobs.track.evaluation import OnePass
from treadle.jobs.track.model import ProposalLosses, SiamRPN, TrackerSpec, anchors_of
from treadle.jobs.track.pairs import PairBatches, Sightings, Surroundings, augment, sightings
from treadle.jobs.track.predictor import Tracker
from treadle.jobs.track.recipe import OPTIONS, TrackRecipe
from treadle.messages import log
from treadle.report import pictures
from treadle.report.pictures import Sketch, with_box

# A stored crop's side over the search crop's. Targets are mostly smaller than the template, so little is lost.
STORED_SCALE = 1.25


@dataclass(frozen=True)
class _EveryFrame(Stretched):
    """Decodes a whole sequence, to learn before a run whether a frame is damaged."""

    def load(self, sample: Sample[Any]) -> Pixels:
        clip = FrameFolder(sample.path)
        return [*map(self.fit, clip.frames(range(len(clip)), self.decoder, self.size))][-1]


class Tracking(Job[TrackRecipe, TrackerSpec, Track]):
    name = "track"
    options = OPTIONS
    spec_type = TrackerSpec
    predictor = Tracker
    takes_clips = True

    def write_digits(self, folder: Path) -> None:
        digits.write_sequences(folder)

    def read(
        self, source: Path, recipe: TrackRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Track]:
        return layouts.read(source, context, split_names)

    def inspect(self, samples: Samples[Track], context: DataContext) -> Iterator[Sample[Track]]:
        return layouts.inspect(samples, context)

    def divide(self, splits: Splits[Track], recipe: TrackRecipe, context: DataContext) -> Splits[Track]:
        if splits.val and splits.val[0].target.still:
            log.warning("Still pictures cannot be tracked, so the model will not be evaluated. Give --val-data.")
            train = chain(splits.train, splits.val if splits.held_out else ())
            splits = replace(splits, train=Samples.of(train), val=splits.val[:0], held_out=False)
        if recipe.stills:
            splits = replace(
                splits, train=Samples.of(chain(splits.train, layouts.training_stills(recipe.stills, context)))
            )
        return splits

    def decide(self, draft: Draft[TrackRecipe], splits: Splits[Track], budget: Budget) -> Pace:
        return decide.decide(draft, splits.train, budget.device)

    def plan(self, recipe: TrackRecipe, splits: Splits[Track], context: DataContext) -> Plan[TrackRecipe, TrackerSpec]:
        side = decide.search_size(recipe)
        inputs = Preprocessing.of(recipe.backbone, (side, side), splits.train)
        preprocessor = Surroundings(inputs.decoder(context.max_pixels), math.ceil(side * STORED_SCALE))
        store, kept = open_store(Samples.of(sightings(splits.train)), preprocessor, context)
        seen = Sightings(kept)
        frozen = recipe.tune_backbone == "none"
        spec = TrackerSpec(
            backbone=recipe.backbone, network=recipe.network, classes=(), preprocessing=inputs, frozen=frozen
        )
        pairs = PairBatches(recipe, spec, RandomSampler(len(kept), recipe.batch_size, recipe.seed), seen)
        objective = ProposalLosses(anchors_of(spec).to(context.device), recipe.box_weight)
        return Plan.of(recipe, spec, Pipeline(store, pairs, partial(augment, spec)), objective, len(kept))

    def transform_batch(self, spec: TrackerSpec, transform: Transform, batch: Batch) -> Batch:
        return batch | {name: apply_transform(batch[name], transform) for name in ("templates", "searches")}

    def network(self, spec: TrackerSpec, pretrained: bool) -> SiamRPN:
        return SiamRPN(spec, pretrained)

    def metrics(self, spec: TrackerSpec) -> dict[str, bool]:
        return {"success": False, "precision": False}

    def evaluation(
        self, spec: TrackerSpec, samples: Samples[Track], options: EvalOptions, context: DataContext
    ) -> OnePass:
        if samples[0].target.still:
            raise UserError(f"Still pictures such as {samples[0].path} cannot be tracked. Give sequences.")
        decoder = spec.preprocessing.decoder(context.max_pixels)
        whole = decodable(samples, _EveryFrame(decoder, (1, 1)), context)
        return OnePass(self.compute_for(spec, options, context), spec, whole, options.eval_batch_size, context)

    def compute(self, network: Any, spec: TrackerSpec, options: Any, device: torch.device) -> Compute:
        template = on_arrays(network.kernels, device, to_host=False)
        return Compute({"template": template, "search": on_arrays(network.search, device)})

    def census(self, spec: TrackerSpec, samples: Samples[Track]) -> dict[str, int]:
        return {}

    def sketches(self, plan: Plan[TrackRecipe, TrackerSpec], batch: Batch) -> Iterator[Sketch]:
        for template, search, box, positive in zip(
            *(batch[name] for name in ("templates", "searches", "boxes", "positive")), strict=True
        ):
            x, y, width, height = box.tolist()
            corner = (plan.spec.search_size - width) / 2 + x, (plan.spec.search_size - height) / 2 + y
            picture = pictures.from_floats(search)
            picture = with_box(picture, (*corner, width, height), pictures.TRUTH) if positive.any() else picture
            yield (
                pictures.in_a_row([pictures.from_floats(template), picture]),
                "" if positive.any() else "a negative pair",
            )

    def graphs(self, network: Any, spec: TrackerSpec) -> list[Graph]:
        template, search = ((3, side, side) for side in (spec.template_size, spec.search_size))
        with eval_mode(network):
            kernels = network.kernels(torch.zeros(1, *template)).shape[1:]
        inputs = {"kernels": tuple(kernels), "shapes": (2,), "searches": search}
        return [
            Graph(network.kernels, {"templates": template}, ("kernels",), part="template"),
            Graph(network.search, inputs, ("scores", "boxes"), part="search"),
        ]


JOB = Tracking()
