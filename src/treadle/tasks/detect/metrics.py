"""Average precision, by COCO's definition and by Pascal VOC's two."""

from collections.abc import Mapping, Sequence

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from treadle.data.augment.geometry import Floats
from treadle.data.structures.boxes import Objects
from treadle.engine.evaluation import Scores
from treadle.tasks.detect.predictor import Boxes

COCO_MOST_PER_CLASS = 100
VOC_OVERLAP = 0.5
MEANS = {"map": "ap", "map50": "ap50", "voc_map": "voc_ap", "voc07_map": "voc07_ap"}


def box_scores(truths: Sequence[Objects], found: Sequence[Boxes], classes: Sequence[str]) -> Scores:
    """Difficult objects and crowds need not be found. A class with no other object has no AP, and is left out."""
    precisions = coco_precisions(truths, found, classes)
    per_class = {}
    for number, name in enumerate(classes):
        hits, objects = _voc_hits(truths, found, number, name)
        if objects:
            area, eleven_points = _voc_precisions(hits, objects)
            ap, ap50 = float(precisions[:, :, number].mean()), float(precisions[0, :, number].mean())
            per_class[name] = {"ap": ap, "ap50": ap50, "voc_ap": area, "voc07_ap": eleven_points, "objects": objects}
    means = {mean: float(np.mean([metrics[each] for metrics in per_class.values()])) for mean, each in MEANS.items()}
    return Scores({**means, "samples": len(truths)}, per_class)


def errors(truth: Objects, found: Boxes, classes: Sequence[str]) -> tuple[int, int]:
    """How many of an image's objects were missed, and how many of its detections are false."""
    names = {box.label for box in truth.boxes} | {classes[label] for label in found.labels}
    outcomes = [_voc_hits([truth], [found], classes.index(name), name) for name in names]
    return sum(objects - int(hits.sum()) for hits, objects in outcomes), sum(int((~hits).sum()) for hits, _ in outcomes)


def coco_precisions(truths: Sequence[Objects], found: Sequence[Boxes], classes: Sequence[str]) -> Floats:
    """Precision by overlap threshold, recall and class."""
    numbers = {name: number for number, name in enumerate(classes)}

    def dataset(rows: Sequence[tuple[int, int, Sequence[float], Mapping[str, float]]]) -> COCO:
        annotations = [
            {"id": index, "image_id": image, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            | {"area": (x2 - x1) * (y2 - y1), **extra}
            for index, (image, label, (x1, y1, x2, y2), extra) in enumerate(rows, 1)
        ]
        images, categories = ([{"id": number} for number in range(len(items))] for items in (truths, classes))
        return COCO({"images": images, "categories": categories, "annotations": annotations})

    true_rows = [
        (image, numbers[box.label], box[1:5], {"iscrowd": int(box.crowd or box.difficult)})
        for image, objects in enumerate(truths)
        for box in objects.boxes
    ]
    found_rows = [
        (image, label, corners, {"iscrowd": 0, "score": score})
        for image, boxes in enumerate(found)
        for corners, label, score in zip(
            boxes.corners.tolist(), boxes.labels.tolist(), boxes.scores.tolist(), strict=True
        )
    ]
    evaluator = COCOeval_faster(
        dataset(true_rows), dataset(found_rows), "bbox", ranges={"any": [0, 1e10]}, print_function=lambda *_: None
    )
    evaluator.params.maxDets = [COCO_MOST_PER_CLASS]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][:, :, :, 0, 0]


def _voc_hits(
    truths: Sequence[Objects], found: Sequence[Boxes], label: int, name: str
) -> tuple[NDArray[np.bool_], int]:
    """Whether each counted detection of a class is right, best first, and how many objects there are to find."""
    scores, hits, objects = [], [], 0
    for truth, boxes in zip(truths, found, strict=True):
        own = Objects(tuple(box for box in truth.boxes if box.label == name))
        optional = np.array([box.difficult or box.crowd for box in own.boxes], bool)
        objects += int((~optional).sum())
        score, corners = boxes.scores[boxes.labels == label], boxes.corners[boxes.labels == label]
        hit, counted = np.zeros(len(score), bool), np.ones(len(score), bool)
        if own.boxes and len(score):
            overlap = _inclusive_iou(corners[:, None], own.corners())
            nearest, near = overlap.argmax(axis=1), overlap.max(axis=1) >= VOC_OVERLAP
            counted = ~(near & optional[nearest])
            # Detections are in order of score, so the first on each object is its hit and the rest are false.
            hit[np.flatnonzero(near)[np.unique(nearest[near], return_index=True)[1]]] = True
        scores.append(score[counted])
        hits.append(hit[counted])
    return np.concatenate(hits)[np.argsort(-np.concatenate(scores), kind="stable")], objects


def _inclusive_iou(first: Floats, second: Floats) -> Floats:
    """VOC's corners are both inside the box, so each side is one pixel longer than their difference."""
    low, high = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    shared = (high - low + 1).clip(min=0).prod(axis=-1)
    return shared / (sum((box[..., 2:] - box[..., :2] + 1).prod(axis=-1) for box in (first, second)) - shared)


def _voc_precisions(hits: NDArray[np.bool_], objects: int) -> tuple[float, float]:
    """The area under the precision's envelope, and its mean at eleven recalls."""
    right = hits.cumsum()
    envelope = np.maximum.accumulate((right / np.arange(1, len(hits) + 1))[::-1])[::-1]
    # Compared in integers: a grid of floats misses recalls of exactly 0.3, 0.6 and 0.7.
    points = [envelope[10 * right >= tenths * objects].max(initial=0) for tenths in range(11)]
    return float(envelope[hits].sum() / objects), float(np.mean(points))
