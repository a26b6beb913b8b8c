"""The parts of `multitask`, put together."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from treadle.data.context import DataContext
from treadle.data.samples import Dataset, Sample
from treadle.data.splits import Splits
from treadle.data.store import open_store
from treadle.engine.randomness import Shuffled
from treadle.nn.network import Network
from treadle.nn.pooled import Pooled
from treadle.tasks import defaults, whole
from treadle.tasks.job import Job, Plan
from treadle.tasks.multitask import heads, layouts, targets
from treadle.tasks.multitask.cells import Entry
from treadle.tasks.multitask.evaluation import METRIC, MultitaskEvaluation, Targets, interpret, outputs_for
from treadle.tasks.multitask.objective import HeadLosses, MultitaskSpec
from treadle.tasks.multitask.recipe import OPTIONS, MultitaskPredictOptions, MultitaskRecipe
from treadle.tasks.prediction import Input, fitted_batches
from treadle.tasks.recipe import EvalOptions
from treadle.tasks.spec import Preprocessing


class Multitask(Job[MultitaskRecipe, MultitaskSpec, Entry]):
    name = "multitask"
    options = OPTIONS
    spec_type = MultitaskSpec

    def write_digits(self, folder: Path) -> None:
        layouts.write_digits(folder)

    def read(
        self, source: Path, recipe: MultitaskRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Entry]:
        return layouts.read(source, recipe.group_by, split_names)

    def plan(
        self, recipe: MultitaskRecipe, splits: Splits[Entry], context: DataContext
    ) -> Plan[MultitaskRecipe, MultitaskSpec]:
        # A held-out share may have every row of a rare label, which is no reason to refuse the table.
        known = splits.train + splits.val if splits.held_out else splits.train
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
        wanted = {"targets": targets.encoded(chosen, [sample.target for sample in train]).astype("float32")}
        draw = whole.Batches(recipe, store, Shuffled(len(train), recipe.batch_size, recipe.seed), wanted)
        return Plan(recipe, spec, draw, HeadLosses(store, spec, recipe.label_smoothing), len(train), store.workers)

    def network(self, spec: MultitaskSpec, pretrained: bool) -> Network:
        inputs = spec.preprocessing
        return Pooled(spec.backbone, inputs.size, inputs.mean, inputs.std, len(spec.classes), pretrained)

    def metrics(self, spec: MultitaskSpec) -> dict[str, bool]:
        return {"score": False} | {f"{head.name}/{METRIC[head.kind]}": head.kind == "number" for head in spec.heads}

    def evaluation(
        self, spec: MultitaskSpec, samples: Sequence[Sample[Entry]], options: EvalOptions, context: DataContext
    ) -> MultitaskEvaluation:
        store, kept = open_store(samples, whole.loader(spec, context), context)
        wanted = targets.encoded(spec.heads, [sample.target for sample in kept])
        return MultitaskEvaluation(spec.heads, store, wanted, options.eval_batch_size, context.device)

    def predict(
        self,
        network: Network,
        spec: MultitaskSpec,
        inputs: Sequence[Input],
        options: MultitaskPredictOptions,
        context: DataContext,
    ) -> Iterator[Targets]:
        for paths, pixels, _ in fitted_batches(inputs, whole.loader(spec, context), options.eval_batch_size, context):
            for path, row in zip(paths, outputs_for(network, pixels), strict=True):
                yield Targets(path, *interpret(spec.heads, row, options.threshold))


JOB = Multitask()
