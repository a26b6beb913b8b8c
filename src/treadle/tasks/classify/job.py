"""The parts of `classify`, put together."""

import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from treadle.data import digits
from treadle.data.context import DataContext
from treadle.data.loaders import Centred, Stretched, working_size
from treadle.data.samples import Dataset, Sample
from treadle.data.splits import Splits
from treadle.data.store import open_store
from treadle.engine.randomness import Balanced, Shuffled
from treadle.nn.network import Network
from treadle.tasks.classify import defaults, layouts
from treadle.tasks.classify.batches import Batches
from treadle.tasks.classify.evaluation import (
    Classification,
    ClassifyEvaluation,
    Guess,
    log_probabilities,
    ranked,
)
from treadle.tasks.classify.model import Classifier, ClassifierSpec
from treadle.tasks.classify.objective import CrossEntropy
from treadle.tasks.classify.recipe import OPTIONS, ClassifyPredictOptions, ClassifyRecipe
from treadle.tasks.job import Job, Plan
from treadle.tasks.prediction import Input, decoded, in_batches
from treadle.tasks.recipe import EvalOptions
from treadle.tasks.spec import Preprocessing


class Classify(Job[ClassifyRecipe, ClassifierSpec, str]):
    name = "classify"
    options = OPTIONS
    spec_type = ClassifierSpec

    def write_digits(self, folder: Path) -> None:
        digits.write_class_folders(folder)

    def read(
        self, source: Path, recipe: ClassifyRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[str]:
        return layouts.read(source, recipe.label_column, split_names, context.skips)

    def plan(
        self, recipe: ClassifyRecipe, splits: Splits[str], context: DataContext
    ) -> Plan[ClassifyRecipe, ClassifierSpec]:
        classes = layouts.classes_of(splits.train)
        recipe = defaults.resolve(recipe, splits.train, classes, context.device)
        inputs = Preprocessing.of(recipe.backbone, recipe.size, splits.train)
        spec = ClassifierSpec(
            backbone=recipe.backbone,
            network=recipe.network,
            classes=classes,
            preprocessing=inputs,
            dropout=recipe.dropout,
        )
        # The average crop then has a stored pixel for each pixel of the input.
        room = math.sqrt(2 / (1 + recipe.crop))
        stored_size = working_size([sample.facts for sample in splits.train], recipe.size, room)
        store, train = open_store(splits.train, Stretched(inputs.decoder(context.max_pixels), stored_size), context)
        labels = layouts.class_numbers(train, classes)
        aspects = np.array([sample.facts.width / sample.facts.height for sample in train])
        order = (
            Balanced(labels, recipe.batch_size, recipe.seed)
            if recipe.balance
            else Shuffled(len(train), recipe.batch_size, recipe.seed)
        )
        objective = CrossEntropy(store, recipe.size, len(classes), recipe.label_smoothing)
        return Plan(recipe, spec, Batches(recipe, store, order, labels, aspects), objective, len(train), store.workers)

    def network(self, spec: ClassifierSpec, pretrained: bool) -> Network:
        return Classifier(spec, pretrained)

    def metrics(self, spec: ClassifierSpec) -> dict[str, bool]:
        return {"top1": False, "top5": False, "macro_f1": False, "loss": True}

    def evaluation(
        self, spec: ClassifierSpec, samples: Sequence[Sample[str]], options: EvalOptions, context: DataContext
    ) -> ClassifyEvaluation:
        store, kept = open_store(samples, _centred(spec, context), context)
        labels = layouts.class_numbers(kept, spec.classes)
        return ClassifyEvaluation(store, labels, spec.classes, options.eval_batch_size, context.device)

    def predict(
        self,
        network: Network,
        spec: ClassifierSpec,
        inputs: Sequence[Input],
        options: ClassifyPredictOptions,
        context: DataContext,
    ) -> Iterator[Classification]:
        loader = _centred(spec, context)
        pictures = decoded(inputs, loader.decoder, loader.fit, context, at_least=loader.size)
        for batch in in_batches(pictures, options.eval_batch_size):
            pixels = torch.from_numpy(np.stack([picture for _, picture in batch])).to(context.device)
            for (path, _), scores in zip(batch, log_probabilities(network, pixels), strict=True):
                top = [Guess(spec.classes[i], math.exp(scores[i])) for i in ranked(scores, options.top_k or 1)]
                yield Classification(path, top[0].label, top[0].score, top if options.top_k else None)


def _centred(spec: ClassifierSpec, context: DataContext) -> Centred:
    return Centred(spec.preprocessing.decoder(context.max_pixels), spec.preprocessing.size)


JOB = Classify()
