"""The parts of `segment`, put together."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from treadle.data.context import DataContext
from treadle.data.loaders import Stretched
from treadle.data.masks import Mask
from treadle.data.samples import Dataset, Sample
from treadle.data.splits import Splits
from treadle.data.store import decodable, open_store
from treadle.engine.randomness import Shuffled
from treadle.nn.network import Network
from treadle.tasks.defaults import resolve_dense_training
from treadle.tasks.job import Job, Plan
from treadle.tasks.prediction import Input, decoded
from treadle.tasks.segment import classes, defaults, layouts, pieces
from treadle.tasks.segment.batches import Batches
from treadle.tasks.segment.drawing import Segmentation, segmentation
from treadle.tasks.segment.evaluation import SegmentEvaluation
from treadle.tasks.segment.model import Segmenter, SegmenterSpec
from treadle.tasks.segment.objective import PixelLosses
from treadle.tasks.segment.predictor import Predictor
from treadle.tasks.segment.recipe import OPTIONS, Inference, SegmentRecipe
from treadle.tasks.spec import Preprocessing


class Segment(Job[SegmentRecipe, SegmenterSpec, Mask]):
    name = "segment"
    options = OPTIONS
    spec_type = SegmenterSpec

    def write_digits(self, folder: Path) -> None:
        layouts.write_digits(folder)

    def read(
        self, source: Path, recipe: SegmentRecipe, context: DataContext, split_names: Collection[str]
    ) -> Dataset[Mask]:
        return layouts.read(source, context, split_names)

    def inspect(self, samples: Sequence[Sample[Mask]], context: DataContext) -> list[Sample[Mask]]:
        return layouts.inspect(samples, context)

    def plan(
        self, recipe: SegmentRecipe, splits: Splits[Mask], context: DataContext
    ) -> Plan[SegmentRecipe, SegmenterSpec]:
        legend = classes.legend_of(splits.train + splits.val, recipe.ignore)
        numbers = classes.numbering(legend, splits.train)
        recipe = defaults.resolve_network(recipe, splits.train, context.device)
        spec = SegmenterSpec(
            backbone=recipe.backbone,
            network=recipe.network,
            classes=legend.names,
            preprocessing=Preprocessing.of(recipe.backbone, recipe.size, splits.train),
            output_stride=recipe.output_stride,
            auxiliary=recipe.aux_weight > 0,
            base_size=None if recipe.base_size == "native" else recipe.base_size,
            mask_values=legend.values,
            ignored_values=legend.ignored,
        )
        cut = list(pieces.cut(splits.train, spec.base_size, recipe.size))
        stored_size = pieces.stored_size([sample.target for sample in cut], room=np.mean(recipe.scale).item())
        loader = pieces.PieceLoader(spec.preprocessing.decoder(context.max_pixels), stored_size, tuple(numbers.items()))
        store, cut = open_store(cut, loader, context)
        pieces.forget_scenes()

        affordable = defaults.affordable_samples(recipe, context.device)
        recipe = resolve_dense_training(recipe, len(cut), affordable, legend.names, context.device)
        sizes = np.array([np.array(sample.target.size) * sample.target.scale for sample in cut])
        draw = Batches(recipe, store, Shuffled(len(cut), recipe.batch_size, recipe.seed), sizes)
        weights = classes.class_weights(recipe.class_weights, splits.train, numbers, len(legend.names))
        objective = PixelLosses(
            store,
            recipe.size,
            frozenset(recipe.loss.split("+")),
            torch.tensor(weights, device=context.device),
            recipe.aux_weight,
        )
        return Plan(recipe, spec, draw, objective, len(cut), store.workers)

    def network(self, spec: SegmenterSpec, pretrained: bool) -> Network:
        return Segmenter(spec, pretrained)

    def metrics(self, spec: SegmenterSpec) -> dict[str, bool]:
        return {"miou": False, "pixel_accuracy": False, "loss": True}

    def evaluation(
        self, spec: SegmenterSpec, samples: Sequence[Sample[Mask]], options: Inference, context: DataContext
    ) -> SegmentEvaluation:
        samples = decodable(samples, Stretched(spec.preprocessing.decoder(context.max_pixels), (1, 1)), context)
        predictor = Predictor(spec, options, context.device)
        return SegmentEvaluation(predictor, samples, classes.numbering(spec.legend, samples), context)

    def predict(
        self, network: Network, spec: SegmenterSpec, inputs: Sequence[Input], options: Inference, context: DataContext
    ) -> Iterator[Segmentation]:
        predictor = Predictor(spec, options, context.device)
        for path, image in decoded(
            inputs, spec.preprocessing.decoder(context.max_pixels), lambda image: image, context
        ):
            yield segmentation(path, predictor.mask(network, image), spec.legend)


JOB = Segment()
