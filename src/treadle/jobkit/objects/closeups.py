"""The windows on which a `RegionHead` trains, drawn on the host."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from treadle.data.augment.geometry import Floats
from treadle.data.sources.store import Rows
from treadle.engine.batch_loader import Batch, sliced
from treadle.jobkit.objects.windows import windows_around

FEWEST, MOST = 3, 16
# About the error of a detected box, in its own sides.
SHIFT, LOG_GROWTH = 0.05, 0.1
UNIT_BOX = np.array([0, 0, 1, 1])[:, None, None]


class Placed(NamedTuple):
    """Each sample's objects in the output's pixels, padded with the label -1.

    `boxes` are cut to `limits`, the part of the output that shows their picture. `wholes` are not, and run backwards
    where the picture is mirrored. `objects` are their rows in the dataset's table. Coordinates run along
    the first axis, because NumPy is slow over a short last one.
    """

    boxes: Floats
    wholes: Floats
    limits: Floats
    labels: Rows
    objects: Rows


@dataclass(frozen=True)
class Closeups:
    """`details` has a row for each object, which describes it across the window around its true box, from 0 to 1.
    Its type is one that every device has.

    Every sample has `count` windows, so that shapes are static. They go round its objects from a random one.
    """

    details: np.ndarray
    count: int

    @classmethod
    def of(cls, details: np.ndarray, objects_per_sample: float) -> Self:
        return cls(details, min(MOST, max(FEWEST, math.ceil(2 * objects_per_sample))))

    def draw(self, rng: np.random.Generator, samples: int) -> Floats:
        """For each window, two shifts and two growths, and where the round starts."""
        errors = rng.normal(0, (SHIFT, SHIFT, LOG_GROWTH, LOG_GROWTH), (samples, self.count, 4))
        return np.dstack([errors, rng.random((samples, 1)).repeat(self.count, axis=1)])

    def targets(self, drawn: Floats, placed: Placed) -> Batch:
        """`views` are the `windows` in the coordinates of their `details`, and `limits` in the windows' own."""
        is_shown = placed.labels >= 0
        shown = is_shown.sum(axis=1, keepdims=True)
        turns = ((drawn[..., 4] * shown).astype(np.int64) + np.arange(self.count)) % shown.clip(min=1)
        firsts = np.arange(0, is_shown.size, is_shown.shape[1])[:, None]
        picks = np.argsort(~is_shown, kind="stable").take(firsts + turns) + firsts
        boxes, wholes, limits = (part.reshape(4, -1).take(picks, 1) for part in placed[:3])
        # A sample without objects has windows too, which count for nothing.
        boxes, wholes = (np.where(shown, corners, UNIT_BOX) for corners in (boxes, wholes))

        errors, sides = drawn.transpose(2, 0, 1).copy(), boxes[2:] - boxes[:2]
        centres, halves = boxes[:2] + (0.5 + errors[:2]) * sides, sides * np.exp(errors[2:4]) / 2
        windows = windows_around(in_rows(np.concatenate([centres - halves, centres + halves])))
        targets = {
            "windows": windows,
            "weights": (np.minimum(shown, self.count) / self.count).repeat(self.count, axis=1),
            "views": shares_of(windows, windows_around(in_rows(wholes))),
            "limits": shares_of(in_rows(limits), windows),
        }
        # Packed masks stay bytes: as int64 they would be most of the batch.
        details = self.details.take(placed.objects.take(picks), 0)
        return sliced(targets, slice(None)) | {"details": torch.from_numpy(details)}


def in_rows(corners: Floats) -> Floats:
    """A view with the four coordinates last."""
    return corners.transpose(1, 2, 0)


def shares_of(corners: Floats, windows: Floats) -> Floats:
    """The corners in coordinates that run from 0 to 1 across their windows."""
    firsts = windows[..., [0, 1, 0, 1]]
    return (corners - firsts) / (windows[..., [2, 3, 2, 3]] - firsts)
