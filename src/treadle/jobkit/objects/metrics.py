"""Average precision, by COCO's definition and by Pascal VOC's two, and what is found at given thresholds."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.structures import pairs
from treadle.data.structures.boxes import Objects
from treadle.data.structures.pairs import Pairs
from treadle.engine.evaluation import Scores
from treadle.jobkit.objects.coco import CocoMatching, Compared
from treadle.jobkit.objects.prediction import Boxes
from treadle.jobkit.thresholds import Candidates

VOC_OVERLAP = 0.5
MOST_PER_CLASS = 100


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

    A subclass also scores a `detail` of each object, and that is its main metric.
    """

    detail: ClassVar[str] = ""
    """The prefix of the detail's metrics."""
    most_details: ClassVar[int] = MOST_PER_CLASS
    """How many detections of a class COCO counts in a picture, for the detail."""
    meanings: ClassVar[dict[str, str]] = {
        "map": "COCO's mean average precision of boxes, over classes and overlaps (IoU) from 0.5 to 0.95.",
        "map50": "The same at an overlap of 0.5 alone: whether objects are found at all.",
        "voc_map": "Pascal VOC's mean average precision, at an overlap of 0.5.",
        "voc07_map": "The same, read at eleven recalls as in VOC 2007.",
    }

    def __init__(self, truths: Sequence[Objects], found: Sequence[Boxes], classes: Sequence[str]) -> None:
        self.truths, self.found, self.classes = truths, found, classes
        numbers = {name: number for number, name in enumerate(classes)}
        self._near = list(map(self.nearness, truths, found))
        self.matches = [_voc_matches(*picture, numbers) for picture in zip(truths, found, self._near, strict=True)]
        hits, counted, _, labels, wanted = map(np.concatenate, zip(*self.matches, strict=True))
        self.candidates = Candidates(
            np.concatenate([boxes.labels for boxes in found])[counted],
            np.concatenate([boxes.scores for boxes in found])[counted],
            hits[counted],
            np.bincount(labels[wanted], minlength=len(classes)),
        )
        crowds = [~matches.wanted for matches in self.matches]
        self._cocos = {"": self._coco(list(map(_box_pairs, truths, found, crowds)), crowds, MOST_PER_CLASS)}
        if self.detail:
            optional = [crowd | self.lack_detail(truth) for truth, crowd in zip(truths, crowds, strict=True)]
            near = list(map(self.detail_pairs, truths, found, crowds))
            self._cocos = {self.detail: self._coco(near, optional, self.most_details), **self._cocos}
        self.coco = next(iter(self._cocos.values()))

    def nearness(self, truth: Objects, found: Boxes) -> Pairs:
        """Compute the overlaps that decide whether a detection is right. VOC's corners are both inside their box."""
        return pairs.of_boxes(*(boxes + np.array([0, 0, 1, 1]) for boxes in (found.corners, truth.corners())))

    def detail_pairs(self, truth: Objects, found: Boxes, crowds: Flags) -> Pairs:
        """Compute how alike the details of detections and objects are. Pairs below 0.5 may be left out."""
        raise NotImplementedError

    def lack_detail(self, truth: Objects) -> Flags:
        return np.zeros(len(truth.boxes), bool)

    def outlines(self, picture: int) -> tuple[Floats, Floats]:
        """Return what to draw of a picture's objects, and of its detections."""
        return self.truths[picture].corners(), self.found[picture].corners

    def more_metrics(self) -> dict[str, float]:
        return {}

    def _coco(self, near: list[Pairs], optional: list[Flags], usual_most: int) -> CocoMatching:
        """Keep COCO's limit, unless a picture has so many objects that it would cut off right answers."""
        densest = max(np.bincount(matches.labels).max(initial=0) for matches in self.matches)
        most = usual_most if 2 * densest <= usual_most else max(usual_most, *map(len, self.found))
        pictures = [
            Compared(found, own, matches.labels, ~matches.wanted, flags)
            for found, own, matches, flags in zip(self.found, near, self.matches, optional, strict=True)
        ]
        return CocoMatching(pictures, len(self.classes), most)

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
        near = self._near[image]
        near = near.where(np.isin(near.first, false) & np.isin(near.second, missed) & (near.overlap >= VOC_OVERLAP))
        near = near.where(found.labels[near.first] != matches.labels[near.second])
        taken_for, spurious = dict.fromkeys(missed.tolist(), nothing), dict.fromkeys(false.tolist())
        for box, truth, _ in zip(*near.where(np.lexsort((-near.overlap, near.first))), strict=True):
            if box in spurious and taken_for[truth] == nothing:
                taken_for[truth] = found.labels[box]
                del spurious[box]
        rows = [(label, label) for label in found.labels[passed & matches.hits]]
        rows += [(matches.labels[truth], label) for truth, label in taken_for.items()]
        rows += [(nothing, found.labels[box]) for box in spurious]
        return Outcome(missed.tolist(), false.tolist(), np.array(rows, np.int64).reshape(-1, 2))


def _box_pairs(truth: Objects, found: Boxes, crowds: Flags) -> Pairs:
    return pairs.of_boxes(found.corners, truth.corners(), crowds)


def _voc_matches(truth: Objects, found: Boxes, near: Pairs, numbers: dict[str, int]) -> Matches:
    labels = np.array([numbers[box.label] for box in truth.boxes], np.int64)
    optional = np.array([box.difficult or box.crowd for box in truth.boxes], bool)
    near = near.where((found.labels[near.first] == labels[near.second]) & (near.overlap >= VOC_OVERLAP))
    near = near.where(np.lexsort((-near.overlap, near.first)))
    near = near.where(np.unique(near.first, return_index=True)[1])
    hit, counted, nearest = (np.full(len(found.labels), start) for start in (False, True, 0))
    nearest[near.first], counted[near.first] = near.second, ~optional[near.second]
    # Detections are in order of score, so the first on each object is its hit and the rest are false.
    hit[near.first[np.unique(near.second, return_index=True)[1]]] = True
    return Matches(hit & counted, counted, nearest, labels, ~optional)


def _voc_precisions(hits: Flags, objects: int) -> tuple[float, float]:
    """Compute the area under the precision's envelope, and its mean at eleven recalls."""
    right = hits.cumsum()
    envelope = np.maximum.accumulate((right / np.arange(1, len(hits) + 1))[::-1])[::-1]
    # Compared in integers: a grid of floats misses recalls of exactly 0.3, 0.6 and 0.7.
    points = [envelope[10 * right >= tenths * objects].max(initial=0) for tenths in range(11)]
    return float(envelope[hits].sum() / objects), float(np.mean(points))
