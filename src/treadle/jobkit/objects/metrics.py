"""Average precision, by COCO's definition and by Pascal VOC's two, and what is found at given thresholds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.structures.boxes import Objects
from treadle.engine.evaluation import Scores
from treadle.jobkit.objects.prediction import Boxes
from treadle.jobkit.resampling import Bootstrap, mean_ap_bootstrap
from treadle.jobkit.thresholds import Candidates

ANY_AREA = [0, 1e10]

IouType = Literal["bbox", "segm", "keypoints"]
CocoAnnotation = tuple[int, int, Mapping[str, Any]]
"""An object or a detection: the numbers of its picture and class, and the other fields of its COCO annotation."""

VOC_OVERLAP = 0.5


class CocoMatching:
    """COCO's evaluator, run once. `precisions` is by overlap threshold, recall and class; -1 for an absent class.

    `pictures` has the fields of each beyond its id, which for masks are its `width` and `height`.
    """

    def __init__(
        self,
        kind: IouType,
        truths: Iterable[CocoAnnotation],
        found: Iterable[CocoAnnotation],
        pictures: Sequence[Mapping[str, int]],
        classes: int,
        most: int,
        sigmas: list[float] | None = None,
    ) -> None:
        sides = (_dataset(entries, pictures, classes) for entries in (truths, found))
        evaluator = COCOeval_faster(*sides, kind, kpt_oks_sigmas=sigmas, separate_eval=True, print_function=_nothing)
        evaluator.params.maxDets, evaluator.params.areaRng, evaluator.params.areaRngLbl = [most], [ANY_AREA], ["all"]
        evaluator.params.catIds = list(range(classes))  # For keypoints it would leave out the absent ones.
        evaluator.evaluate()
        evaluator.accumulate()
        self.precisions: Floats = evaluator.eval["precision"][:, :, :, 0, 0]
        self._pictures, self._by_class_and_picture = len(pictures), evaluator._evalImgs_cpp

    def bootstrap(self) -> Bootstrap:
        """Make the bootstrap of the mean AP, from the evaluator's own matches.

        It shows them only in the state that it would pickle.
        """
        thresholds, _, classes = self.precisions.shape
        objects, pictures, labels = np.zeros((self._pictures, classes), np.int64), list[int](), list[int]()
        scores, hits, ignored = list[float](), [np.zeros((thresholds, 0), bool)], [np.zeros((thresholds, 0), bool)]
        for place, evaluated in enumerate(self._by_class_and_picture):
            label, picture = divmod(place, self._pictures)
            matches, _, own_scores, optional, uncounted, *_ = evaluated.__getstate__()
            objects[picture, label] = optional.count(False)
            if own_scores:
                scores += own_scores
                pictures += [picture] * len(own_scores)
                labels += [label] * len(own_scores)
                hits.append(np.array(matches, bool).reshape(thresholds, -1))
                ignored.append(np.array(uncounted, bool).reshape(thresholds, -1))
        detections = np.array(pictures, np.int64), np.array(labels, np.int64), np.array(scores)
        return mean_ap_bootstrap(*detections, np.hstack(hits), np.hstack(ignored), objects)


def _dataset(entries: Iterable[CocoAnnotation], pictures: Sequence[Mapping[str, int]], classes: int) -> COCO:
    annotations = [
        {"id": number, "image_id": picture, "category_id": label, "iscrowd": 0, **fields}
        for number, (picture, label, fields) in enumerate(entries, 1)
    ]
    images = [{"id": number, **fields} for number, fields in enumerate(pictures)]
    return COCO({"images": images, "categories": [{"id": n} for n in range(classes)], "annotations": annotations})


def _nothing(*_: object) -> None:
    """Ignore a message. The evaluator's progress is of no interest."""


class Outcome(NamedTuple):
    """One image's `missed` objects and `false` detections, by their places.

    `pairs` has rows of a true and a predicted class, where the number after the last class stands for nothing.
    """

    missed: list[int]
    false: list[int]
    pairs: Rows

    @property
    def errors(self) -> int:
        return len(self.missed) + len(self.false)


class Matches(NamedTuple):
    """For each of an image's detections, whether it is a hit, whether it counts at all, and its nearest object.

    For each of its objects, the class and whether it must be found.
    """

    hits: Flags
    counted: Flags
    nearest: Rows
    labels: Rows
    wanted: Flags


class Matching:
    """Detections matched to objects, once for all that is said of them. Difficult ones and crowds need not be found.

    A subclass also scores a detail of each object, and names it first among the `kinds`.
    """

    kinds: ClassVar[dict[str, IouType]] = {"": "bbox"}
    """What COCO's evaluator compares, by the prefix of its metrics. The first is the main one."""
    meanings: ClassVar[dict[str, str]] = {
        "map": "COCO's mean average precision of boxes, over classes and overlaps (IoU) from 0.5 to 0.95.",
        "map50": "The same at an overlap of 0.5 alone: whether objects are found at all.",
        "voc_map": "Pascal VOC's mean average precision, at an overlap of 0.5.",
        "voc07_map": "The same, read at eleven recalls as in VOC 2007.",
    }
    most_per_class: ClassVar[dict[IouType, int]] = {"bbox": 100, "segm": 100, "keypoints": 20}
    """How many detections of a class COCO counts in a picture."""

    def __init__(self, truths: Sequence[Objects], found: Sequence[Boxes], classes: Sequence[str]) -> None:
        self.truths, self.found, self.classes = truths, found, classes
        numbers = {name: number for number, name in enumerate(classes)}
        self.matches = [_voc_matches(truth, boxes, numbers) for truth, boxes in zip(truths, found, strict=True)]
        hits, counted, _, labels, wanted = map(np.concatenate, zip(*self.matches, strict=True))
        self.candidates = Candidates(
            np.concatenate([boxes.labels for boxes in found])[counted],
            np.concatenate([boxes.scores for boxes in found])[counted],
            hits[counted],
            np.bincount(labels[wanted], minlength=len(classes)),
        )
        self._cocos = {prefix: self._coco(kind, numbers) for prefix, kind in self.kinds.items()}
        self.coco = next(iter(self._cocos.values()))

    def true_details(self, truth: Objects) -> list[dict[str, Any]]:
        """Return, for each object, the fields of its COCO annotation that hold the detail."""
        return [{}] * len(truth.boxes)

    def found_details(self, found: Boxes) -> list[dict[str, Any]]:
        return [{}] * len(found)

    def settings(self) -> dict[str, Any]:
        """Return further arguments of the detail's `CocoMatching`."""
        return {}

    def more_metrics(self) -> dict[str, float]:
        return {}

    def _coco(self, kind: IouType, numbers: Mapping[str, int]) -> CocoMatching:
        objects = (
            (image, numbers[box.label], _box_fields(*box[1:5]) | {"iscrowd": int(box.crowd or box.difficult)} | details)
            for image, truth in enumerate(self.truths)
            for box, details in zip(truth.boxes, self.true_details(truth), strict=True)
        )
        detections = (
            (image, label, _box_fields(*corners) | {"score": score} | details)
            for image, boxes in enumerate(self.found)
            for corners, label, score, details in zip(
                boxes.corners.tolist(),
                boxes.labels.tolist(),
                boxes.scores.tolist(),
                self.found_details(boxes),
                strict=True,
            )
        )
        pictures = [dict(zip(("width", "height"), truth.frame or (), strict=False)) for truth in self.truths]
        settings = {} if kind == "bbox" else self.settings()
        return CocoMatching(kind, objects, detections, pictures, len(numbers), self._most(kind), **settings)

    def _most(self, kind: IouType) -> int:
        """Keep COCO's limit, unless a picture has so many objects that it would cut off right answers."""
        densest = max(np.bincount(matches.labels).max(initial=0) for matches in self.matches)
        usual = self.most_per_class[kind]
        return usual if 2 * densest <= usual else max(usual, *map(len, self.found))

    def scores(self, thresholds: Floats) -> Scores:
        """Compute the scores.

        A class with no object to find has no AP and is left out. So is the row of one that lacks the detail.
        """
        candidates, per_class = self.candidates, {}
        order = np.argsort(-candidates.scores, kind="stable")
        hits, labels = candidates.hits[order], candidates.labels[order]
        rates = candidates.per_class(thresholds, self.classes)
        for number, (name, objects) in enumerate(zip(self.classes, candidates.wanted.tolist(), strict=True)):
            if objects:
                area, eleven_points = _voc_precisions(hits[labels == number], objects)
                precisions = self._coco_precisions(number) | {"voc_ap": area, "voc07_ap": eleven_points}
                per_class[name] = {**precisions, **rates[name], "objects": objects}
        metrics = self.more_metrics()
        for mean in self.meanings.keys() - metrics.keys():
            each = mean.replace("map", "ap")
            metrics[mean] = float(np.mean([row[each] for row in per_class.values() if each in row]))
        metrics = {name: metrics[name] for name in self.meanings} | candidates.mean_rates(thresholds)
        metrics["samples"] = len(self.found)
        columns = max(map(len, per_class.values()))
        per_class = {name: row for name, row in per_class.items() if len(row) == columns}
        return Scores(metrics, per_class, candidates.never_reported(thresholds, self.classes))

    def _coco_precisions(self, number: int) -> dict[str, float]:
        """Read each class's AP from the evaluator. A class whose objects all lack the detail has no AP of that."""
        return {
            f"{prefix}{name}": float(precisions.mean())
            for prefix, coco in self._cocos.items()
            for name, precisions in {"ap": coco.precisions[:, :, number], "ap50": coco.precisions[0, :, number]}.items()
            if precisions.min() >= 0
        }

    def outcome(self, image: int, thresholds: Floats) -> Outcome:
        """Sort one picture's boxes into right and wrong.

        A false box on a missed object of another class makes one pair with it, and other errors one with nothing.
        """
        found, matches, nothing = self.found[image], self.matches[image], len(self.classes)
        passed = matches.counted & (found.scores >= thresholds[found.labels])
        missed = np.setdiff1d(np.flatnonzero(matches.wanted), matches.nearest[passed & matches.hits])
        false = np.flatnonzero(passed & ~matches.hits)
        overlaps = _inclusive_iou(found.corners[false, None], self.truths[image].corners()[missed])
        overlaps *= found.labels[false, None] != matches.labels[missed]
        taken_for, spurious = np.full(len(missed), nothing), []
        for label, row in zip(found.labels[false], overlaps, strict=True):
            if (free := row * (taken_for == nothing)).max(initial=0) >= VOC_OVERLAP:
                taken_for[free.argmax()] = label
            else:
                spurious.append((nothing, label))
        right = [(label, label) for label in found.labels[passed & matches.hits]]
        pairs = np.array([*right, *zip(matches.labels[missed], taken_for, strict=True), *spurious], np.int64)
        return Outcome(missed.tolist(), false.tolist(), pairs.reshape(-1, 2))


def _box_fields(x1: float, y1: float, x2: float, y2: float) -> dict[str, Any]:
    return {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}


def _voc_matches(truth: Objects, found: Boxes, numbers: Mapping[str, int]) -> Matches:
    labels = np.array([numbers[box.label] for box in truth.boxes], np.int64)
    optional = np.array([box.difficult or box.crowd for box in truth.boxes], bool)
    hit, counted, nearest = (np.full(len(found.labels), start) for start in (False, True, 0))
    if len(labels) and len(hit):
        overlap = _inclusive_iou(found.corners[:, None], truth.corners()) * (found.labels[:, None] == labels)
        nearest, near = overlap.argmax(axis=1), overlap.max(axis=1) >= VOC_OVERLAP
        counted = ~(near & optional[nearest])
        # Detections are in order of score, so the first on each object is its hit and the rest are false.
        hit[np.flatnonzero(near)[np.unique(nearest[near], return_index=True)[1]]] = True
    return Matches(hit & counted, counted, nearest, labels, ~optional)


def _inclusive_iou(first: Floats, second: Floats) -> Floats:
    """Compute IoU as VOC does.

    VOC's corners are both inside the box, so each side is one pixel longer than their difference.
    """
    low, high = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    shared = (high - low + 1).clip(min=0).prod(axis=-1)
    return shared / (sum((box[..., 2:] - box[..., :2] + 1).prod(axis=-1) for box in (first, second)) - shared)


def _voc_precisions(hits: Flags, objects: int) -> tuple[float, float]:
    """Compute the area under the precision's envelope, and its mean at eleven recalls."""
    right = hits.cumsum()
    envelope = np.maximum.accumulate((right / np.arange(1, len(hits) + 1))[::-1])[::-1]
    # Compared in integers: a grid of floats misses recalls of exactly 0.3, 0.6 and 0.7.
    points = [envelope[10 * right >= tenths * objects].max(initial=0) for tenths in range(11)]
    return float(envelope[hits].sum() / objects), float(np.mean(points))
