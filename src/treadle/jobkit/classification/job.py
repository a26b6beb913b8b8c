"""Reading, feeding, scoring and predicting, for any network that maps a picture to class logits."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from treadle.data.arrays import Pixels, Rows
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.samples import Dataset
from treadle.data.sources.preprocessors import Stretched, working_size
from treadle.data.sources.store import open_for_steps, open_store
from treadle.data.splits import Splits
from treadle.engine.batch_loader import Batch
from treadle.engine.randomness import BalancedSampler, RandomSampler, SubsetSampler
from treadle.jobkit import mirroring
from treadle.jobkit.classification import layouts
from treadle.jobkit.classification.batches import ClassBatches, aspects_to_restore, augment, preprocessing_for
from treadle.jobkit.classification.evaluation import METRICS, ClassifyEvaluation
from treadle.jobkit.classification.predictor import ClassPredictor
from treadle.jobkit.classification.recipe import ClassificationEvalOptions, ClassificationRecipe
from treadle.jobkit.graphs import Graph, as_network_input, image_input, on_arrays, with_features
from treadle.jobkit.job import Job, Plan, S
from treadle.jobkit.pipeline import Pipeline
from treadle.jobkit.prediction import EVIDENCE, Compute
from treadle.jobkit.spec import Preprocessing, Spec
from treadle.jobkit.trust.familiarity import Doubting, with_flags
from treadle.nn import evidence
from treadle.nn.network import Network
from treadle.report import pictures
from treadle.report.pictures import Sketch

L = TypeVar("L", bound=ClassificationRecipe)


def sampler(recipe: ClassificationRecipe, labels: Rows, stream: str = "") -> Callable[[int], Rows]:
    if recipe.balance:
        return BalancedSampler(labels, recipe.batch_size, recipe.seed, stream)
    return RandomSampler(len(labels), recipe.batch_size, recipe.seed, f"{stream}order")


class TrainingImages(Generic[L]):
    """Samples in a store, and the ways to train on them. `samples` are those that decode."""

    def __init__(
        self, recipe: L, classes: Sequence[str], inputs: Preprocessing, samples: Samples[str], context: DataContext
    ) -> None:
        size = working_size(samples.sizes, recipe.size, recipe.room)
        stretched = Stretched(inputs.decoder(context.max_pixels), size)
        self.store, self.samples = open_for_steps(samples, stretched, context)
        self._recipe, self._classes, self._whole = recipe, len(classes), inputs.whole
        # A picture without a label gets -1, and so no share of any class.
        self._labels = layouts.class_numbers(self.samples, ("", *classes)) - 1
        self._aspects = aspects_to_restore(self.samples, inputs)

    def examples(self) -> Iterator[mirroring.Example]:
        return mirroring.whole_pictures(self.store, self._labels, self.samples.groups)

    def pipeline(self, members: Rows, stream: str = "") -> Pipeline:
        """Make batches of these rows of `samples`. Each `stream` has its own order and augmentation."""
        recipe = self._recipe
        order = sampler(recipe, self._labels[members], stream)
        batches = ClassBatches(recipe, SubsetSampler(members, order), self._labels, self._aspects, stream, self._whole)
        return Pipeline(self.store, batches, partial(augment, recipe.size, self._classes))


class ClassificationJob(Job[L, S, str]):
    predictor = ClassPredictor

    def read(self, source: Path, recipe: L, context: DataContext, split_names: Collection[str]) -> Dataset[str]:
        return layouts.read(source, context, split_names, recipe.label_column)

    def training_pictures(self, splits: Splits[str]) -> Samples[str]:
        return splits.all_training()

    def mirror_examples(self, recipe: L, splits: Splits[str], context: DataContext) -> mirroring.Examples:
        classes, inputs = layouts.classes_of(splits.train), preprocessing_for(recipe, splits.train, context)
        images = TrainingImages(recipe, classes, inputs, self.training_pictures(splits), context)
        return mirroring.Examples(classes, images.examples())

    def metrics(self, spec: S) -> dict[str, bool]:
        return METRICS

    def evaluation(
        self, spec: S, samples: Samples[str], options: ClassificationEvalOptions, context: DataContext
    ) -> ClassifyEvaluation:
        store, kept = open_store(samples, spec.preprocessing.framing(context.max_pixels), context)
        compute_for = self.compute_for(spec, options, context)
        return ClassifyEvaluation(compute_for, store, kept, spec, options, context.device)

    def compute(self, network: Any, spec: S, options: Any, device: torch.device) -> Compute:
        def probabilities(images: Tensor) -> Tensor:
            return spec.calibration().of_classes(network(images).cpu().double().softmax(1))

        def heats(pixels: Pixels, numbers: Sequence[int]) -> Sequence[np.ndarray]:
            return evidence.maps(network, as_network_input(pixels, device), list(map(evidence.for_class, numbers)))

        wants_features = getattr(options, "embeddings", False)
        function = with_features(probabilities, [network.head]) if wants_features else probabilities
        return Compute({"": on_arrays(with_flags(function, network, spec, doubting(spec)), device), EVIDENCE: heats})

    def sketches(self, plan: Plan[L, S], batch: Batch) -> Iterator[Sketch]:
        for image, shares in zip(batch["images"], batch["targets"].cpu().numpy(), strict=True):
            yield pictures.from_floats(image), " + ".join(plan.spec.classes[number] for number in shares.nonzero()[0])

    def graphs(self, network: Network, spec: S) -> list[Graph]:
        return [class_graph(lambda images: network(images).softmax(1), image_input(spec), network, spec)]


def doubting(spec: Spec) -> Doubting:
    return lambda outputs: outputs[0].amax(1) < spec.calibration().sure_from


def class_graph(
    probabilities: Callable[[Tensor], Tensor], inputs: Mapping[str, tuple[int, ...]], network: Network, spec: Spec
) -> Graph:
    def calibrated(batch: Tensor) -> Tensor:
        return spec.calibration().of_classes(probabilities(batch))

    return Graph(with_flags(calibrated, network, spec, doubting(spec)), inputs, ("probabilities", *spec.flags))
