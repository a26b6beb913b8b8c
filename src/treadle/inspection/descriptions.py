"""What the audit knows of each sample: a frozen backbone's features, and a small grey picture."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from treadle.config.recipe import BaseRecipe, Draft
from treadle.data.arrays import Pixels
from treadle.data.augment.colour import as_floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.related.alignment import SIDE
from treadle.data.related.thumbnails import FRAMES_OF_A_CLIP, ThumbnailFile, Thumbnails, pictures_of
from treadle.data.samples import Sample
from treadle.data.sources.clips import files_of
from treadle.data.sources.images import Decoder
from treadle.data.sources.preprocessors import Stretched
from treadle.data.sources.store import open_store
from treadle.data.splits import Splits
from treadle.engine.randomness import seeded
from treadle.errors import UserError
from treadle.inspection.collection import Collection
from treadle.jobkit import foundation
from treadle.jobkit.doubts import AuditsWithModel
from treadle.jobkit.foundation import Budget
from treadle.jobkit.foundation_job import Pooled, PooledJob
from treadle.jobkit.job import BACKBONE, AnyJob
from treadle.jobkit.pipeline import Views
from treadle.jobkit.spec import Preprocessing, Spec
from treadle.messages import log, silenced
from treadle.nn import catalog
from treadle.nn.network import Network, place
from treadle.training import weights
from treadle.training.decide.backbone import on_cached_features
from treadle.training.decide.optimiser import usable_precision
from treadle.training.features import ViewFeatures
from treadle.training.networks import starting_network
from treadle.training.probing import can_download


@dataclass(frozen=True)
class Described:
    """`features` has a row for each sample."""

    collection: Collection
    features: Tensor
    thumbnails: Thumbnails
    decoder: Decoder


@dataclass(frozen=True)
class SpreadFrames(Stretched):
    """So many frames from along a clip. A picture stands for all of them."""

    frames: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frames, *self.size[::-1], 3

    def sources(self, sample: Sample[Any]) -> list[Path]:
        return files_of(sample.path) if self.frames > 1 else [sample.path]

    def load(self, sample: Sample[Any]) -> Pixels:
        # Twice the size, because a JPEG that is reduced as it is decoded keeps detail that another file would lose.
        pictures = pictures_of(sample.path, self.frames, self.decoder, (2 * self.size[0], 2 * self.size[1]))
        fitted = list(map(self.fit, pictures))
        return np.broadcast_to(fitted, self.shape).copy()


def frames_for(job: AnyJob) -> int:
    return FRAMES_OF_A_CLIP if job.takes_clips else 1


def describe(job: AnyJob, collection: Collection, model: Path | None, context: DataContext) -> Described:
    """Compute each sample's features and thumbnails. Samples that do not decode are left out."""
    recipe, run = _with_backbone(job, collection, model), collection.run
    log.info(f"Comparing samples by the features of {recipe.weights or recipe.backbone}.")
    decoder = Preprocessing.of(recipe.backbone, (SIDE, SIDE), run.train).decoder(context.max_pixels)
    is_usual = collection.is_labelled and recipe.is_default("network")
    if isinstance(job, PooledJob) and job.can_cache_features(recipe) and is_usual:
        recipe, network, views, kept = _as_training_sees(job, recipe, run, collection.samples, context)
    else:
        recipe, network, views, kept = _whole(recipe, frames_for(job), run, collection.samples, context)
    place(network, context.device)
    features = ViewFeatures(network, views, usable_precision(recipe, context.device), context)
    features.compute()
    whole = collection.within(kept)
    thumbnails = ThumbnailFile(job.takes_clips, context).of(kept)
    return Described(collection.where(whole), features[np.arange(len(kept))].float(), thumbnails, decoder)


def _with_backbone(job: AnyJob, collection: Collection, model: Path | None) -> BaseRecipe:
    """Choose the backbone to compare samples with.

    A `model` lends its backbone where it has no other use, or where the foundation backbone is out of reach.
    """
    recipe = collection.recipe
    if not (recipe.backbone or recipe.weights):
        suits = recipe.pretrained and foundation.shorter_side(collection.samples) >= foundation.TINY_SIDE
        if suits and (not model or isinstance(job, AuditsWithModel)) and can_download():
            return recipe.resolve(backbone=foundation.BACKBONE)
        recipe = recipe.resolve(weights=model)
    draft = Draft(recipe)
    weights.inherit(job.name, draft)
    recipe = draft.recipe.resolve(backbone=BACKBONE)
    if recipe.backbone in job.own_backbones:
        raise UserError(f"An audit cannot compare samples with a network of {recipe.backbone}. Run it without one.")
    return recipe


def _as_training_sees(
    job: PooledJob[Any, Any, Any], recipe: BaseRecipe, run: Splits[Any], samples: Samples[Any], context: DataContext
) -> tuple[BaseRecipe, Network, Views, Samples[Any]]:
    """Prepare the very inputs of a run on frozen features, which then finds them in the cache."""
    with silenced(log.name):  # It would speak of a run that is not taking place.
        plan = job.plan(on_cached_features(job, recipe, run, Budget.usual(context.device)), run, context)
        network = starting_network(job, plan, resumes=False)[0]
    return plan.recipe, network, *job.plain_views(plan.spec, samples, context)


def _whole(
    recipe: BaseRecipe, frames: int, run: Splits[Any], samples: Samples[Any], context: DataContext
) -> tuple[BaseRecipe, Network, Views, Samples[Any]]:
    """Prepare a plain backbone on whole pictures.

    A job's own input size is for finding things in pictures. Comparing whole ones takes far less.
    """
    config = catalog.describe(recipe.backbone)
    side = config.side if config.fixed_input_size and not foundation.is_foundation(recipe) else foundation.LEAST_SIDE
    recipe = recipe.replace(size=side)
    inputs = Preprocessing.of(recipe.backbone, recipe.size, run.train)
    with seeded(recipe.seed):
        spec = Spec(backbone=recipe.backbone, network="", classes=(), preprocessing=inputs)
        network = _MeanOfFrames(spec, 1, recipe.pretrained and not recipe.weights)
    if recipe.weights:
        with silenced(log.name):
            weights.load_into(network, spec, recipe.weights)
    store, kept = open_store(samples, SpreadFrames(inputs.decoder(context.max_pixels), recipe.size, frames), context)
    views = Views(store, len(kept), lambda pixels: as_floats(pixels.flatten(0, 1)).unflatten(0, (-1, frames)))
    return recipe, network, views, kept


class _MeanOfFrames(Pooled):
    def backbone_features(self, inputs: Tensor) -> Tensor:
        return super().backbone_features(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2]).mean(1)
