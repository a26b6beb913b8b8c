"""The parts of `multitask`, put together."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from treadle.config.inference import EvalOptions
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Dataset
from treadle.data.splits import Splits
from treadle.engine.batch_loader import Batch
from treadle.jobkit import defaults, whole
from treadle.jobkit.graphs import Graph, image_input
from treadle.jobkit.job import Job, Plan
from treadle.jobkit.pooled import Pooled
from treadle.jobkit.prediction import Input
from treadle.jobkit.spec import Preprocessing
from treadle.nn.network import Network
from treadle.report import pictures
from treadle.report.pictures import Sketch
from treadle.tasks.multitask import heads, layouts, targets
from treadle.tasks.multitask.cells import Entry
from treadle.tasks.multitask.evaluation import METRIC, MultitaskEvaluation, in_own_terms, interpret, outputs_for
from treadle.tasks.multitask.objective import HeadLosses, MultitaskSpec
from treadle.tasks.multitask.prediction import Targets
from treadle.tasks.multitask.recipe import OPTIONS, MultitaskPredictOptions, MultitaskRecipe


class Multitask(Job[MultitaskRecipe, MultitaskSpec, Entry]):
    name = "multitask"
    options = OPTIONS
    spec_type = MultitaskSpec

    def write_digits(self, folder: Path) -> None:
        layouts.write_digits(folder)

    def read(
        self, source: Path, recipe: MultitaskRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Entry]:
        return layouts.read(source, context, split_names, recipe.group_by)

    def plan(
        self, recipe: MultitaskRecipe, splits: Splits[Entry], context: DataContext
    ) -> Plan[MultitaskRecipe, MultitaskSpec]:
        # A held-out share may have every row of a rare label, which is no reason to refuse the table.
        known = [*splits.train, *splits.val] if splits.held_out else splits.train
        chosen = heads.choose([sample.target for sample in known], recipe.targets, recipe.group_by)
        recipe = defaults.resolve_pooled_training(recipe, splits.train, context.device)
        recipe = recipe.resolve(color=0.0 if any(head.kind == "number" for head in chosen) else 0.2)
        spec = MultitaskSpec(
            backbone=recipe.backbone,
            network=recipe.network,
            classes=tuple(
                name for head in chosen for name in [f"{head.name}/{label}" for label in head.labels] or [head.name]
            ),
            preprocessing=Preprocessing.of(recipe.backbone, recipe.size, splits.train),
            heads=chosen,
        )
        store, train = whole.training_store(recipe, spec, splits.train, context)
        wanted = targets.encoded(chosen, [sample.target for sample in train]).astype("float32")
        pipeline = whole.pipeline(recipe, store, len(train), targets=wanted)
        return Plan.of(recipe, spec, pipeline, HeadLosses(spec, recipe.label_smoothing), len(train))

    def network(self, spec: MultitaskSpec, pretrained: bool) -> Network:
        return Pooled(spec, len(spec.classes), pretrained)

    def metrics(self, spec: MultitaskSpec) -> dict[str, bool]:
        return {"score": False} | {f"{head.name}/{METRIC[head.kind]}": head.kind == "number" for head in spec.heads}

    def evaluation(
        self, spec: MultitaskSpec, samples: Samples[Entry], options: EvalOptions, context: DataContext
    ) -> MultitaskEvaluation:
        store, kept = whole.scoring_store(spec, samples, context)
        return MultitaskEvaluation(spec.heads, store, kept, options.eval_batch_size, context.device)

    def predict(
        self,
        network: Network,
        spec: MultitaskSpec,
        inputs: Sequence[Input],
        options: MultitaskPredictOptions,
        context: DataContext,
    ) -> Iterator[Targets]:
        for paths, pixels in whole.input_batches(spec, inputs, options, context):
            for path, row in zip(paths, outputs_for(network, pixels), strict=True):
                yield Targets(path, *interpret(spec.heads, row, options.threshold))

    def census(self, spec: MultitaskSpec, samples: Samples[Entry]) -> dict[str, int]:
        encoded = targets.encoded(spec.heads, [sample.target for sample in samples])
        is_number = np.repeat([head.kind == "number" for head in spec.heads], [head.width for head in spec.heads])
        counts = np.where(is_number, ~np.isnan(encoded), encoded == 1).sum(axis=0)
        return dict(zip(spec.classes, counts.tolist(), strict=True))

    def sketches(self, plan: Plan[MultitaskRecipe, MultitaskSpec], batch: Batch) -> Iterator[Sketch]:
        rows = batch["targets"].masked_fill(~batch["known"], np.nan).cpu().numpy()
        for image, row in zip(batch["images"], rows, strict=True):
            yield pictures.from_floats(image), "\n".join(targets.as_text(plan.spec.heads, row))

    def graphs(self, network: Network, spec: MultitaskSpec) -> list[Graph]:
        names = tuple(f"targets/{head.name}" for head in spec.heads)
        return [Graph(lambda images: in_own_terms(spec.heads, network(images)), image_input(spec), names)]


JOB = Multitask()
