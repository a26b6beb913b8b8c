"""A classifier's input, and a step's samples and their augmentation: drawn on the host, and applied on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from treadle.config.recipe import CroppingRecipe
from treadle.data.arrays import Floats, Rows
from treadle.data.augment import geometry
from treadle.data.augment.colour import GREY, as_floats, random_colours, recolour
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.sources.images import Size
from treadle.engine.batch_loader import Batch, slice_batch
from treadle.engine.randomness import generator
from treadle.jobkit.classification.recipe import ClassificationRecipe
from treadle.jobkit.foundation import shorter_side
from treadle.jobkit.spec import Preprocessing


def small_side(samples: Samples[str]) -> int:
    """Return the input of a network of cells. Those were made for 32 px, and shrink an image only four times."""
    return min(32, max(8, round(shorter_side(samples) / 4) * 4))


def preprocessing_for(recipe: CroppingRecipe, train: Samples[Any], context: DataContext) -> Preprocessing:
    """Describe the input of a classifier, which sees the whole picture."""
    inputs = Preprocessing.of(recipe.backbone, recipe.size, train)
    framing = {"central_share": recipe.central_share} if context.continues_old_run else {"whole": True}
    return inputs.model_copy(update=framing)


def aspects_to_restore(samples: Samples[Any], inputs: Preprocessing) -> Floats:
    """Give the shape that augmentation takes each picture to have. One that is seen whole keeps the input's."""
    return np.full(len(samples), np.divide(*inputs.size)) if inputs.whole else np.divide(*samples.sizes.T)


@dataclass(frozen=True)
class ClassBatches:
    """Parameters are drawn for the global batch and then sliced, so they do not depend on the processes.

    `rows`, `labels`, `maps`, `colours` and `shares` have a second dimension over a sample's views: itself and,
    when mixing, its partner.
    """

    recipe: ClassificationRecipe
    order: Callable[[int], Rows]
    labels: Rows
    aspects: Floats
    stream: str = ""
    whole: bool = False

    def __call__(self, step: int, part: slice) -> Batch:
        recipe, rows = self.recipe, self.order(step)
        rng = generator(recipe.seed, f"{self.stream}augmentation", step)
        maps = geometry.random_crops(rng, self.aspects[rows], recipe.size, recipe.crop, whole=self.whole)
        maps = geometry.flip_randomly(rng, maps, recipe.flip)
        positions = np.arange(len(rows))
        mixes = recipe.mixup or recipe.cutmix
        views = np.stack([positions, np.roll(positions, 1)] if mixes else [positions], axis=1)
        drawn = {
            "rows": rows[views],
            "labels": self.labels[rows][views],
            "maps": maps[views],
            "colours": random_colours(rng, len(rows), recipe.color)[views],
            **(self._mixing(rng, len(rows)) if mixes else {"shares": np.ones(views.shape)}),
        }
        if recipe.cutout:
            drawn["cutout"] = geometry.random_boxes(rng, np.full((len(rows), 2), recipe.cutout), recipe.size)
        return slice_batch(drawn, part)

    def _mixing(self, rng: np.random.Generator, samples: int) -> dict[str, np.ndarray]:
        """Draw how each sample is mixed. With both mixup and CutMix on, each sample gets one of them."""
        mixup, cutmix, size = self.recipe.mixup, self.recipe.cutmix, self.recipe.size
        pastes = rng.random(samples) < (0.5 if mixup and cutmix else bool(cutmix))
        alpha = np.where(pastes, cutmix, mixup)
        partner = rng.beta(alpha, alpha)
        boxes = geometry.random_boxes(rng, np.sqrt(partner * pastes)[:, None] * size, size)
        # A box may be cut at the edge, and the label follows what was really pasted.
        partner = np.where(pastes, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / np.prod(size), partner)
        return {
            "shares": np.stack([1 - partner, partner], axis=1),
            "blend": partner * ~pastes,
            "paste": boxes,
        }


def augment(size: Size, classes: int, batch: Batch) -> Batch:
    """Make `images`, and as `targets` each one's share of every class."""
    pixels = batch["pixels"]
    grid = geometry.sampling_grid(batch["maps"].flatten(0, 1), size)
    views = recolour(geometry.warp(as_floats(pixels.flatten(0, 1)), grid), batch["colours"].flatten(0, 1))
    images, *partners = views.unflatten(0, pixels.shape[:2]).unbind(1)
    if partners:
        blended = images.lerp(partners[0], batch["blend"].view(-1, 1, 1, 1))
        images = torch.where(geometry.inside(batch["paste"], size), partners[0], blended)
    if "cutout" in batch:
        images = images.masked_fill(geometry.inside(batch["cutout"], size), GREY)
    one_hot = batch["labels"][:, :, None] == torch.arange(classes, device=pixels.device)
    return {"images": images, "targets": (one_hot * batch["shares"][:, :, None]).sum(1)}
