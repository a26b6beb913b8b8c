"""Where a detector contradicts the annotations, for `audit`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from faster_coco_eval.core import mask as run_lengths
from PIL import Image

from treadle.data.arrays import Floats
from treadle.data.structures import outlines
from treadle.data.structures.boxes import Objects
from treadle.data.structures.keypoints import Skeleton
from treadle.data.structures.outlines import Region
from treadle.jobkit.doubts import Doubt
from treadle.jobkit.objects.prediction import Detection
from treadle.report import pictures
from treadle.report.pictures import PREDICTION, TRUTH, Colour, Sketch

LEAST_SCORE = 0.3
# Boxes with this IoU are of one object. A box with less than the second is of none that is labelled.
SAME_OBJECT, OTHER_OBJECT = 0.5, 0.3
# A box that lies this far within a labelled one of its class is a part of that object, or one of a crowd.
PART = 0.7
LEAST_MASK_IOU = 0.5
# A keypoint is doubted from the first distance, and fully at the second. Both are shares of the box's longer side.
STRAY, FAR = 0.15, 0.4
# Models often take one leg for another, so a point that only changed places with others counts for this much.
MIXED_UP = 0.5
SURROUNDINGS, CLOSE_UP = 3, 1.2


class Marks(NamedTuple):
    caption: str
    boxes: Floats
    region: Region | None = None
    points: Floats | None = None
    edges: Sequence[tuple[int, int]] = ()


def doubts(row: int, truth: Objects, found: Detection, classes: Sequence[str]) -> Iterator[Doubt]:
    """Find objects that look unlabelled, wrong classes, and outlines or keypoints that disagree.

    `found` has the best boxes first.
    """
    corners, labels = truth.corners(), np.array([box.label for box in truth.boxes], str)
    crowd = np.array([box.crowd for box in truth.boxes], bool)
    ious, within = _overlaps(boxes := found.xyxy.astype(np.float64), corners)
    masks: Sequence[Region] = getattr(found, "runs", ())
    regions = truth.regions() if masks else []
    judged = crowd | ~np.isin(labels, classes)
    repeated = np.tril(_overlaps(boxes, boxes)[0] >= SAME_OBJECT, -1).sum(axis=1)

    for number, (box, label, score) in enumerate(zip(found.boxes, found.labels, found.scores, strict=True)):
        said = Marks(f"the model sees {label}", boxes[[number]], masks[number] if masks else None)
        if ious[number].max(initial=0) < OTHER_OBJECT:
            if not repeated[number] and not ((within[number] >= PART) & (crowd | (labels == label))).any():
                draw = partial(_draw, Marks("labelled objects", corners), said)
                yield Doubt(row, "unlabelled object", "", label, score, box, draw)
            continue
        # One of its own class comes first, since a rider and a bicycle can have nearly one box.
        nearest = int(np.argmax(ious[number] + (labels == label) * (ious[number] >= SAME_OBJECT)))
        if ious[number, nearest] < SAME_OBJECT or judged[nearest]:
            continue
        judged[nearest] = True
        labelled = corners[nearest].tolist()
        draw = partial(
            _draw, Marks(f"labelled {labels[nearest]}", corners[[nearest]], regions[nearest] if masks else None), said
        )
        if labels[nearest] != label:
            agreeing = (ious[:, nearest] >= SAME_OBJECT) & (np.array(found.labels) == labels[nearest])
            if (lead := score - float(np.max(found.scores, where=agreeing, initial=0))) >= LEAST_SCORE:
                yield Doubt(row, "wrong class", str(labels[nearest]), label, lead, labelled, draw)
        elif masks and (iou := float(run_lengths.iou([masks[number]], [regions[nearest]], [0])[0, 0])) < LEAST_MASK_IOU:
            yield Doubt(row, "mask disagrees", label, "", score * (1 - iou), labelled, draw)
        elif skeleton := getattr(found, "skeleton", None):
            theirs = np.array(cast(Any, found).keypoints[number])
            yield from _stray_keypoint(
                row, truth, nearest, said._replace(points=theirs, edges=skeleton.edges), skeleton
            )


def _stray_keypoint(row: int, truth: Objects, number: int, said: Marks, skeleton: Skeleton) -> Iterator[Doubt]:
    """Find the point of an object that is farthest from where the model is sure of it."""
    names, points, box = (
        truth.skeleton.names if truth.skeleton else (),
        truth.keypoints()[number],
        truth.corners()[number],
    )
    if said.points is None or len(names) != len(skeleton.names):
        return
    if set(names) == set(skeleton.names):
        points, names = points[[names.index(name) for name in skeleton.names]], skeleton.names
    distances = np.linalg.norm(points[:, None, :2] - said.points[:, :2], axis=2) / (box[2:] - box[:2]).max()
    errors, near = distances.diagonal(), (distances < STRAY / 2) & (points[:, 2:] > 0)
    scores = said.points[:, 2] * (errors / FAR).clip(max=1) * (errors >= STRAY) * (points[:, 2] > 0)
    scores[near.any(axis=0) & near.any(axis=1)] *= MIXED_UP
    if scores[worst := int(scores.argmax())] >= LEAST_SCORE:
        # The point in doubt gets a small box, to tell it from the others.
        around = np.array([-1, -1, 1, 1]) * STRAY / 3 * (box[2:] - box[:2]).max()
        labelled, said = (
            Marks(caption, np.stack([box, np.tile(shown[worst, :2], 2) + around]), None, shown, said.edges)
            for caption, shown in ((f"labelled point {names[worst]}", points), ("where the model sees it", said.points))
        )
        draw = partial(_draw, labelled, said, surroundings=CLOSE_UP)
        yield Doubt(row, "keypoint disagrees", names[worst], "", float(scores[worst]), box.tolist(), draw)


def _overlaps(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Compute for each pair of boxes their IoU, and the share of the first that lies within the second."""
    a, b = first[:, None], second[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(axis=2)
    area_a, area_b = ((corners[..., 2:] - corners[..., :2]).prod(axis=2).clip(min=1e-9) for corners in (a, b))
    return shared / (area_a + area_b - shared), shared / area_a


def _draw(labelled: Marks, said: Marks, picture: Image.Image, surroundings: float = SURROUNDINGS) -> list[Sketch]:
    """Draw the object's surroundings, with their annotations and with what the model sees."""
    box, size = said.boxes[0], np.array(picture.size)
    sides = np.minimum(size, surroundings * (box[2:] - box[:2]).max())
    start = ((box[:2] + box[2:] - sides) / 2).clip(0, size - sides)
    window = tuple(np.r_[np.floor(start), np.ceil(start + sides)].tolist())

    def marked(marks: Marks, colour: Colour) -> Sketch:
        shown, scale = pictures.legible(picture.crop(window))
        if marks.region:
            inside = Image.fromarray(outlines.pixels(marks.region)).crop(window).resize(shown.size)
            shown.paste(Image.blend(shown, Image.new("RGB", shown.size, colour), 0.5), mask=inside)
        if marks.points is not None:
            points = (marks.points[None, :, :2] - window[:2]) * scale
            shown = pictures.with_keypoints(shown, points, marks.points[None, :, 2] > 0, marks.edges)
        for x1, y1, x2, y2 in (marks.boxes - np.tile(window[:2], 2)) * scale:
            shown = pictures.with_box(shown, (x1, y1, x2 - x1, y2 - y1), colour)
        return shown, marks.caption

    return [marked(labelled, TRUTH), marked(said, PREDICTION)]
