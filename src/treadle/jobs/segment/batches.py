"""A step's pieces and their augmentation: drawn on the host, and applied on the device."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from treadle.data.augment import geometry
from treadle.data.augment.colour import GREY, as_floats, random_colours, recolour
from treadle.data.augment.geometry import Floats
from treadle.data.sources.images import Size
from treadle.data.structures.masks import IGNORED
from treadle.engine.batch_loader import Batch, sliced
from treadle.engine.randomness import generator
from treadle.engine.samplers import RandomSampler
from treadle.jobs.segment.recipe import SegmentRecipe
from treadle.nn.simple_pyramid import TOKEN_STRIDE


@dataclass(frozen=True)
class MaskBatches:
    """`sizes` has each piece's width and height at the working scale, and `unlabelled` marks those without a mask.

    With cached features, `cells` has the columns and rows of their map. A crop then starts at a cell's edge, so that
    at its usual scale it takes the features as they are, and not blurred by interpolation.
    """

    recipe: SegmentRecipe
    order: RandomSampler
    sizes: Floats
    cells: Size | None = None
    unlabelled: NDArray[np.bool_] | None = None

    def __call__(self, step: int, part: slice) -> Batch:
        recipe, rows = self.recipe, self.order(step)
        rng = generator(recipe.seed, "augmentation", step)
        turned = (rng.random(len(rows)) < 0.5) & recipe.turns
        crop = np.where(turned[:, None], recipe.size[::-1], recipe.size)
        maps = geometry.random_windows(
            rng, crop / (self.sizes[rows] * geometry.random_scales(rng, len(rows), recipe.scale))
        )
        if self.cells:
            corners = (maps[:, :, 2] - maps.diagonal(axis1=1, axis2=2) + 1) / 2 * self.cells
            maps[:, :, 2] += (corners.round() - corners) * 2 / self.cells
        if recipe.turns:
            maps = geometry.turned(maps, turned + 2 * rng.integers(2, size=len(rows)))
        drawn: dict[str, np.ndarray] = {
            "rows": rows,
            "views": rows,
            "maps": geometry.randomly_flipped(rng, maps, recipe.flip),
            "colours": random_colours(rng, len(rows), recipe.color),
        }
        if self.unlabelled is not None:
            drawn["unlabelled"] = self.unlabelled[rows]
        return sliced(drawn, part)


def augment(size: Size, batch: Batch) -> Batch:
    """`images`, their `labels`, and which pixels are `counted`. The others get class 0, so that shapes stay static."""
    pixels, grid = batch["pixels"], geometry.sampling_grid(batch["maps"], size)
    outside = geometry.outside(grid)
    images = recolour(geometry.warp(as_floats(pixels[..., :3]), grid), batch["colours"])
    labels = geometry.warp(pixels[:, None, :, :, 3].float(), grid, "nearest").long()
    counted = (labels != IGNORED) & ~outside
    augmented = {"images": images.masked_fill(outside, GREY), "labels": labels * counted, "counted": counted}
    if "unlabelled" in batch:
        augmented["unlabelled"] = batch["unlabelled"].bool().view(-1, 1, 1, 1) & ~outside
    if "features" in batch:  # Cached for the whole piece, and moved as its pixels are.
        cells = geometry.sampling_grid(batch["maps"], (size[0] // TOKEN_STRIDE, size[1] // TOKEN_STRIDE))
        augmented["features"] = geometry.warp(batch["features"], cells)
    return augmented
