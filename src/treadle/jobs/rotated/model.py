"""The network of `rotated`, what it learns from, and its loss."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from treadle.data.arrays import Floats
from treadle.data.structures import rectangles
from treadle.data.structures.boxes import ObjectTable
from treadle.engine.batch_loader import Batch, slice_batch
from treadle.jobkit.objects.batches import Placed, in_rows
from treadle.jobkit.objects.model import MOST_LOG_GROWTH, USUAL_BOX_IN_STRIDES, OneStage
from treadle.jobkit.objects.objective import OneStageLosses
from treadle.jobkit.objects.selection import LEAST_SCORE, rows_of
from treadle.jobs.rotated import geometry
from treadle.jobs.rotated.geometry import HEADING, STRETCH, Frames

NMS_OVERLAP = 0.3
CANDIDATES_PER_DETECTION, RIVALS = 4, 8
MOST_STRETCH = 5
STRETCH_WEIGHT, HEADING_WEIGHT = 0.1, 0.15


class RotatedDetector(OneStage):
    numbers_in_a_box = geometry.NUMBERS

    def decode(self, located: Tensor, centres: Tensor, stride: int) -> Tensor:
        shift, growth, stretch, heading = located.split([2, 1, 2, 2], -1)
        log_side = growth.clamp(-MOST_LOG_GROWTH, MOST_LOG_GROWTH) + math.log(stride * USUAL_BOX_IN_STRIDES)
        return torch.cat([centres + shift * stride, log_side, stretch.clamp(-MOST_STRETCH, MOST_STRETCH), heading], -1)

    def detect(self, images: Tensor, overlap: float | None = None, least: float = 0) -> tuple[Tensor, ...]:
        proposals, most = self(images), self.spec.max_detections
        _, cells, classes = proposals.logits.shape
        scores, picks = (
            proposals.logits.sigmoid().flatten(1).topk(min(cells * classes, CANDIDATES_PER_DETECTION * most))
        )
        boxes, labels = rows_of(proposals.boxes, picks // classes), picks % classes
        scores = scores * (scores >= max(least, LEAST_SCORE)) * ~are_repeats(boxes, labels, overlap or NMS_OVERLAP)
        scores, picks = scores.topk(min(most, scores.shape[1]))
        corners = torch.stack(Frames.of(rows_of(boxes, picks)).corners(), -1)
        return torch.cat([corners.amin(2), corners.amax(2)], 2), labels.gather(1, picks), scores, corners


def are_repeats(boxes: Tensor, labels: Tensor, overlap: float) -> Tensor:
    """Mark the boxes that a better one of their class overlaps. They are in order, the best first.

    Each is compared with the few better ones that are most like it, so that the shapes are fixed and the work small.
    """
    places = torch.arange(boxes.shape[1], device=boxes.device)
    side = boxes[..., 2:3].exp()
    traits = torch.cat([boxes[..., :2], side, side * boxes[..., STRETCH] / 4], 2)
    distances = traits.square().sum(2)[:, None] - 2 * traits @ traits.mT
    is_rival = (places[:, None] > places) & (labels[..., None] == labels[:, None])
    distances, nearest = distances.masked_fill(~is_rival, torch.inf).topk(min(RIVALS, boxes.shape[1]), largest=False)
    rivals = rows_of(boxes, nearest.flatten(1)).unflatten(1, nearest.shape[1:])
    shared = geometry.overlaps(Frames.of(boxes[:, :, None]), Frames.of(rivals))
    return ((shared > overlap) & (distances < torch.inf)).float().amax(2) > 0


@dataclass(frozen=True)
class Corners:
    """Each object's corners as `shares` of its upright box, so that they follow wherever that goes."""

    shares: Floats

    @classmethod
    def of(cls, table: ObjectTable) -> "Corners":
        low, high = np.split(table.corners[:, None], 2, axis=2)
        return cls((rectangles.read(table.each(table.outlines)) - low) / (high - low))

    def draw(self, rng: np.random.Generator, samples: int) -> Floats:
        return np.zeros(samples)

    def targets(self, drawn: Floats, placed: Placed) -> Batch:
        shares = self.shares[placed.objects]
        shares = np.where(placed.swapped[..., None, None], shares[..., ::-1], shares)
        low, high = np.split(in_rows(placed.wholes)[:, :, None], 2, axis=3)
        return slice_batch({"corners": low + shares * (high - low)}, slice(None))


class Turned(NamedTuple):
    boxes: Tensor

    def overlaps(self, proposed: Tensor) -> Tensor:
        return geometry.overlaps(Frames.of(proposed), Frames.of(self.boxes[:, :, None]))

    def losses(self, proposed: Tensor, objects: Tensor) -> Tensor:
        wanted = rows_of(self.boxes, objects)
        errors = (proposed - wanted).abs()
        turning = STRETCH_WEIGHT * errors[..., STRETCH].sum(2) + HEADING_WEIGHT * errors[..., HEADING].sum(2)
        return 1 - geometry.overlaps(Frames.of(proposed), Frames.of(wanted)) + turning


class RotatedLosses(OneStageLosses):
    """The detector's losses, by the exact overlap of turned boxes, and a loss on their stretch and heading."""

    def shapes(self, batch: Batch, boxes: Tensor) -> Turned:
        return Turned(geometry.from_corners(batch["corners"].to(boxes)))
