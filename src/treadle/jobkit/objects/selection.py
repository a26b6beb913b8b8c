"""From a detector's many scored boxes to its final ones, in static shapes that ONNX can follow."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import nms

from treadle.jobkit.graphs import Outputs

LEAST_SCORE = 0.001
"""No detector reports a box below this, and evaluation takes all that they report."""

CANDIDATES_PER_DETECTION = 10


class Found(NamedTuple):
    """Each image's detections, best first, in the input's pixels. Rows that only pad the list score 0."""

    boxes: Tensor
    labels: Tensor
    scores: Tensor


def best_boxes(scores: Tensor, boxes: Tensor, most: int, overlap: float, least: float = 0) -> Found:
    """Select the best boxes.

    From scores of shape (batch, places, classes), and a box for each place or for each score.
    """
    classes = scores.shape[2]
    scores, picks = scores.flatten(1).topk(min(scores.shape[1] * classes, CANDIDATES_PER_DETECTION * most))
    boxes = rows_of(boxes, picks // classes) if boxes.ndim == 3 else rows_of(boxes.flatten(1, 2), picks)
    return suppress_overlaps(Found(boxes, picks % classes, scores * (scores >= max(least, LEAST_SCORE))), most, overlap)


def suppress_overlaps(found: Found, most: int, overlap: float) -> Found:
    """Keep the `most` best boxes that no better one of their label overlaps."""
    # Labels are moved apart, so that one pass serves all of them.
    extent = found.boxes.amax((1, 2), keepdim=True) - found.boxes.amin((1, 2), keepdim=True) + 1
    kept = survivors(found.boxes + found.labels[..., None] * extent, found.scores, most, overlap)
    scores, picks = (found.scores * kept).topk(min(most, found.scores.shape[1]))
    return Found(rows_of(found.boxes, picks), found.labels.gather(1, picks), scores)


def rows_of(boxes: Tensor, picks: Tensor) -> Tensor:
    return boxes.gather(1, picks[..., None].expand(-1, -1, boxes.shape[2]))


@torch.library.custom_op("treadle::survivors", mutates_args=())
def survivors(boxes: Tensor, scores: Tensor, most: int, overlap: float) -> Tensor:
    """Return 1 for the `most` best boxes of each image that score above 0 and pass non-maximum suppression, and
    else 0.
    """
    kept = torch.zeros_like(scores)
    for image, image_scores in enumerate(scores):
        scored = image_scores.nonzero()[:, 0]
        kept[image, scored[nms(boxes[image, scored], image_scores[scored], overlap)[:most]]] = 1
    return kept


survivors.register_fake(lambda boxes, scores, most, overlap: torch.empty_like(scores))


def survivors_in_onnx(boxes: Any, scores: Any, most: int, overlap: float) -> Any:
    op = import_module("onnxscript").opset18  # An extra, needed only to export.
    limits = op.Constant(value_ints=[most]), op.Constant(value_floats=[overlap]), op.Constant(value_floats=[0.0])
    selected = op.NonMaxSuppression(boxes, op.Unsqueeze(scores, op.Constant(value_ints=[1])), *limits)
    places = op.Gather(selected, op.Constant(value_ints=[0, 2]), axis=1)
    ones = op.Expand(op.Constant(value_float=1.0), op.Shape(places, end=1))
    return op.ScatterND(op.Expand(op.Constant(value_float=0.0), op.Shape(scores)), places, ones)


def same_detections(ours: Outputs, theirs: Outputs) -> bool:
    """Say whether two runtimes found the same objects.

    Rounding may reorder boxes that score alike, and so change a few of those that suppression keeps.
    """
    first, second = (
        np.concatenate([boxes / 100, labels[..., None], scores[..., None]], axis=2)
        for boxes, labels, scores, *_ in (ours, theirs)
    )
    gaps = np.abs(first[:, :, None] - second[:, None]).max(axis=3)
    matched = np.concatenate([gaps.min(axis=2)[ours[2] > 0], gaps.min(axis=1)[theirs[2] > 0]]) < 2e-3
    twins = np.arange(len(gaps))[:, None], gaps.argmin(axis=2)
    details = (
        np.isclose(detail, other[twins], 1e-2, 1e-2)[ours[2] > 0]
        for detail, other in zip(ours[3:], theirs[3:], strict=True)
        if detail.ndim > 1  # The others are flags of whole images.
    )
    return all(agreed.sum() >= 0.9 * agreed.size for agreed in (matched, *details))
