"""Reading, feeding, scoring and predicting, for any network that maps a picture to class logits."""

import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from treadle.data import digits
from treadle.data.context import DataContext
from treadle.data.loaders import Centred, Stretched, working_size
from treadle.data.samples import Dataset, Sample
from treadle.data.store import open_store
from treadle.engine.randomness import Among, Balanced, Shuffled
from treadle.nn.network import Network
from treadle.tasks.job import Job, S
from treadle.tasks.labelled import layouts
from treadle.tasks.labelled.batches import Batches
from treadle.tasks.labelled.evaluation import Classification, ClassifyEvaluation, Guess, log_probabilities, ranked
from treadle.tasks.labelled.objective import CrossEntropy
from treadle.tasks.labelled.recipe import LabelledPredictOptions, LabelledRecipe
from treadle.tasks.prediction import Input, fitted_batches
from treadle.tasks.recipe import EvalOptions
from treadle.tasks.spec import Spec

L = TypeVar("L", bound=LabelledRecipe)


def central_share(recipe: LabelledRecipe) -> float:
    """The side of the crop to predict from: between the whole picture and the average crop of training."""
    return round(((1 + recipe.crop) / 2) ** 0.25, 2)


class TrainingImages:
    """Samples in a store, and the ways to train on them. `samples` are those that decode."""

    def __init__(
        self, recipe: LabelledRecipe, spec: Spec, samples: Sequence[Sample[str]], context: DataContext
    ) -> None:
        # The average crop then has a stored pixel for each pixel of the input.
        room = math.sqrt(2 / (1 + recipe.crop))
        size = working_size([sample.facts for sample in samples], recipe.size, room)
        loader = Stretched(spec.preprocessing.decoder(context.max_pixels), size)
        self.store, self.samples = open_store(samples, loader, context)
        self._recipe, self._classes = recipe, len(spec.classes)
        self._labels = layouts.class_numbers(self.samples, spec.classes)
        self._aspects = np.array([sample.facts.width / sample.facts.height for sample in self.samples])

    def draw(self, rows: Sequence[int], stream: str = "") -> Batches:
        """Batches of these rows of `samples`. Each `stream` has its own order and augmentation."""
        members, recipe = np.array(rows), self._recipe
        order = (
            Balanced(self._labels[members], recipe.batch_size, recipe.seed, stream)
            if recipe.balance
            else Shuffled(len(members), recipe.batch_size, recipe.seed, f"{stream}order")
        )
        return Batches(recipe, self.store, Among(members, order), self._labels, self._aspects, stream)

    def objective(self, aux_weight: float = 0) -> CrossEntropy:
        return CrossEntropy(self.store, self._recipe.size, self._classes, self._recipe.label_smoothing, aux_weight)


class LabelledJob(Job[L, S, str]):
    def write_digits(self, folder: Path) -> None:
        digits.write_class_folders(folder)

    def read(self, source: Path, recipe: L, context: DataContext, split_names: Collection[str]) -> Dataset[str]:
        return layouts.read(source, recipe.label_column, split_names, context.skips)

    def metrics(self, spec: S) -> dict[str, bool]:
        return {"top1": False, "top5": False, "macro_f1": False, "loss": True}

    def evaluation(
        self, spec: S, samples: Sequence[Sample[str]], options: EvalOptions, context: DataContext
    ) -> ClassifyEvaluation:
        store, kept = open_store(samples, _centred(spec, context), context)
        labels = layouts.class_numbers(kept, spec.classes)
        return ClassifyEvaluation(store, labels, spec.classes, options.eval_batch_size, context.device)

    def predict(
        self, network: Network, spec: S, inputs: Sequence[Input], options: LabelledPredictOptions, context: DataContext
    ) -> Iterator[Classification]:
        for paths, pixels, _ in fitted_batches(inputs, _centred(spec, context), options.eval_batch_size, context):
            for path, scores in zip(paths, log_probabilities(network, pixels), strict=True):
                top = [Guess(spec.classes[i], math.exp(scores[i])) for i in ranked(scores, options.top_k or 1)]
                yield Classification(path, top[0].label, top[0].score, top if options.top_k else None)


def _centred(spec: Spec, context: DataContext) -> Centred:
    inputs = spec.preprocessing
    return Centred(inputs.decoder(context.max_pixels), inputs.size, inputs.central_share)
