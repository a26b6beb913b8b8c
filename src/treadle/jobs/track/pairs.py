"""Templates and search crops: squares around a target, whose box here is its centre's x and y, width and height."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from treadle.data.arrays import Floats, Pixels, Rows
from treadle.data.augment import geometry
from treadle.data.augment.colour import GREY, as_floats, random_colours, recolour
from treadle.data.formats.sequences import Track
from treadle.data.listing import Samples
from treadle.data.samples import Sample
from treadle.data.sources.clips import FrameFolder
from treadle.data.sources.images import Decoder
from treadle.data.sources.store import Preprocessor
from treadle.engine.batch_loader import Batch, slice_batch
from treadle.engine.randomness import RandomSampler, generator
from treadle.jobs.track.model import TrackerSpec
from treadle.jobs.track.recipe import TrackRecipe

CONTEXT = 0.5
STORED_SIDES = 3
"""A stored crop spans this many templates, which leaves room to shift and scale a search crop."""

MOST_FRAMES_PER_SEQUENCE = 100

MOST_FRAMES_APART = 100
# For the template and the search crop: the most shift as a share of its side, and the most change of scale.
SHIFTS, SCALES = np.array([[0.02], [0.2]]), np.array([[1.05], [1.25]])
MOST_STRETCH = 1.15
# A patch's template as a share of the object's own, and the most that its width and height differ.
PATCH_SCALES, PATCH_ELONGATION = (0.6, 1.2), 3.5


def centre_box(corner_boxes: Floats) -> Floats:
    """Give a box by its centre, from x, y, width and height."""
    return np.concatenate([corner_boxes[..., :2] + corner_boxes[..., 2:] / 2, corner_boxes[..., 2:]], axis=-1)


def template_side(sizes: Floats) -> Floats:
    """Return the side of the square that holds targets of these widths and heights with their context."""
    width, height = sizes[..., 0], sizes[..., 1]  # NumPy is slow to reduce over a short last axis.
    context = CONTEXT * (width + height)
    return np.sqrt((width + context) * (height + context))


def crop_square(image: Image.Image, centre: Floats, side: float, pixels: int) -> Pixels:
    """Cut the square of `side` around `centre`, at so many `pixels` a side and grey beyond the image."""
    corner = centre - side / 2
    left, top = np.floor(corner).astype(int).tolist()
    canvas = Image.new("RGB", (math.ceil(side) + 1,) * 2, (round(255 * GREY),) * 3)
    canvas.paste(image, (-left, -top))
    x, y = (corner - (left, top)).tolist()
    return np.array(canvas.resize((pixels, pixels), Image.Resampling.BILINEAR, (x, y, x + side, y + side)))


class Sighting(NamedTuple):
    """An object in one frame. Its `number` is the same in all frames of a sequence."""

    number: int
    frame: int
    box: tuple[float, ...]


def sightings(samples: Sequence[Sample[Track]]) -> Iterator[Sample[Sighting]]:
    number = 0
    for sample in samples:
        track, size = sample.target, (sample.facts.width, sample.facts.height)
        paths = [] if track.still else FrameFolder(sample.path).files()[track.first :]
        step = 1 if track.still else math.ceil(len(track.present) / MOST_FRAMES_PER_SEQUENCE)
        for row in track.present[::step].tolist():
            box = plausible(centre_box(track.boxes[row]), size)
            seen = Sighting(number + row * track.still, row, tuple(box.tolist()))
            yield Sample(sample.name, paths[row] if paths else sample.path, seen, facts=sample.facts)
        number += len(track.boxes) if track.still else 1


def plausible(box: Floats, image_size: tuple[int, int]) -> Floats:
    """Return the box with its centre in the image, and no larger than that."""
    return box.clip((0, 0, 1, 1), image_size * 2)


@dataclass(frozen=True)
class Surroundings(Preprocessor):
    decoder: Decoder
    pixels: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels, self.pixels, 3

    def identity(self, samples: Samples[Sighting]) -> Iterable[object]:
        return (sample.target for sample in samples)

    def load(self, sample: Sample[Sighting]) -> Pixels:
        box = np.array(sample.target.box)
        return crop_square(
            self.decoder(sample.path), box[:2], STORED_SIDES * float(template_side(box[2:])), self.pixels
        )


class Sightings:
    """In arrays, and in units of each stored crop, which runs from -1 to 1 with its object in the middle."""

    def __init__(self, samples: Samples[Sighting]) -> None:
        self.objects, frames, boxes = map(np.array, zip(*(sample.target for sample in samples), strict=True))
        half = STORED_SIDES * template_side(boxes[:, 2:])[:, None] / 2
        self.sizes = boxes[:, 2:] / half
        # The region in which a patch may be centred: near the object, and in its image.
        self.patch_starts = (-boxes[:, :2] / half).clip(-0.5, 0.5)
        self.patch_spans = ((samples.sizes - boxes[:, :2]) / half).clip(-0.5, 0.5) - self.patch_starts
        times = self.objects * (frames.max() + 2 * MOST_FRAMES_APART) + frames
        self.first_near = np.searchsorted(times, times - MOST_FRAMES_APART)
        self.end_of_near = np.searchsorted(times, times + MOST_FRAMES_APART, side="right")


@dataclass(frozen=True)
class PairBatches:
    """The second dimension of `rows`, `maps` and `colours` has the template and then the search crop.

    `boxes` are in the search crop's pixels from its centre, and `shapes` are the target's size in the template.
    """

    recipe: TrackRecipe
    spec: TrackerSpec
    order: RandomSampler
    sightings: Sightings

    def __call__(self, step: int, part: slice) -> Batch:
        recipe, seen, drawn_rows = self.recipe, self.sightings, self.order(step)
        rng, pairs = generator(recipe.seed, "augmentation", step), len(drawn_rows)
        rows = np.empty((pairs, 2), np.int64)
        is_patch = rng.random(pairs) < recipe.patch_pairs
        stranger = rng.integers(len(seen.objects), size=pairs)
        is_negative = (rng.random(pairs) < recipe.negative_pairs) & (seen.objects[stranger] != seen.objects[drawn_rows])
        near = np.where(is_patch, drawn_rows, rng.integers(seen.first_near[drawn_rows], seen.end_of_near[drawn_rows]))
        rows[:, 0], rows[:, 1] = drawn_rows, np.where(is_negative, stranger, near)

        centres, sizes = self._patches(rng, drawn_rows)
        centres = (centres * is_patch[:, None])[:, None]
        sizes = np.where(is_patch[:, None, None], sizes[:, None], seen.sizes[rows])
        pixels = np.array([[self.spec.template_size], [self.spec.search_size]])
        halves = template_side(sizes)[..., None] / 2 * pixels / pixels[0] * SCALES ** rng.uniform(-1, 1, (pairs, 2, 1))
        halves = halves * MOST_STRETCH ** (rng.uniform(-0.5, 0.5, (pairs, 1, 1)) * [[0, 0], [1, -1]])
        shifts = rng.uniform(-2, 2, halves.shape) * SHIFTS
        # One flip for both crops, as a target keeps its handedness between frames.
        flips = geometry.flip_randomly(rng, np.ones((pairs, 1, 3)), recipe.flip)[:, :, :2]
        maps = geometry.windows((centres + shifts * halves).reshape(-1, 2), (halves * flips).reshape(-1, 2))
        boxes = np.concatenate([-shifts * flips, sizes / halves], axis=2) * pixels / 2
        drawn = {
            "rows": rows,
            "maps": maps.reshape(pairs, 2, 2, 3),
            "colours": random_colours(rng, 2 * pairs, recipe.color).reshape(pairs, 2, 3, 4),
            "shapes": boxes[:, 0, 2:],
            "boxes": boxes[:, 1],
            "present": ~is_negative,
            "lots": rng.random((pairs, self.spec.anchor_count)),
        }
        return slice_batch(drawn, part)

    def _patches(self, rng: np.random.Generator, rows: Rows) -> tuple[Floats, Floats]:
        """Draw random boxes near each object and in its image, which stand in for the many objects that few videos
        lack.
        """
        shapes = PATCH_ELONGATION ** (rng.uniform(-0.5, 0.5, (len(rows), 1)) * [1, -1])
        sides = 2 / STORED_SIDES * geometry.random_scales(rng, len(rows), PATCH_SCALES)
        centres = self.sightings.patch_starts[rows] + self.sightings.patch_spans[rows] * rng.random((len(rows), 2))
        return centres, shapes * sides / template_side(shapes)[:, None]


def augment(spec: TrackerSpec, batch: Batch) -> Batch:
    """Make `templates` and `searches`, with what was drawn about their targets."""
    crops = {}
    for view, (name, side) in enumerate({"templates": spec.template_size, "searches": spec.search_size}.items()):
        grid = geometry.sampling_grid(batch["maps"][:, view], (side, side))
        warped = geometry.warp(as_floats(batch["pixels"][:, view]), grid).masked_fill(geometry.outside(grid), GREY)
        crops[name] = recolour(warped, batch["colours"][:, view])
    return crops | {name: batch[name] for name in ("shapes", "boxes", "present", "lots")}
