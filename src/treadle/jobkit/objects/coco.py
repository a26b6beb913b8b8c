"""COCO's average precision. It looks only at the pairs that overlap, so its cost follows the number of objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.structures.pairs import Pairs
from treadle.jobkit.objects.prediction import Boxes
from treadle.jobkit.resampling import Bootstrap, mean_ap_bootstrap

OVERLAPS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)


class Compared(NamedTuple):
    """One picture: what was `found`, its `pairs` with the true objects, and their classes.

    An `optional` object need not be found, and what finds it does not count. Any number may find one of the `crowds`.
    """

    found: Boxes
    pairs: Pairs
    labels: Rows
    crowds: Flags
    optional: Flags


class CocoMatching:
    """`precisions` is by overlap threshold, recall and class; -1 for an absent class.

    Of each class in a picture, only the `most` best detections count.
    """

    def __init__(self, pictures: Sequence[Compared], classes: int, most: int) -> None:
        counted = [_places_in_class(picture.found.labels) < most for picture in pictures]
        hits, ignored = zip(*map(_match, pictures, counted), strict=True)
        kept = np.concatenate(counted)
        self._hits, self._ignored = np.hstack(hits)[:, kept], np.hstack(ignored)[:, kept]
        self._pictures = np.repeat(np.arange(len(pictures)), list(map(len, counted)))[kept]
        self._labels = np.concatenate([picture.found.labels for picture in pictures])[kept]
        self._scores = np.concatenate([picture.found.scores for picture in pictures])[kept]
        self._objects = np.array([np.bincount(own.labels[~own.optional], minlength=classes) for own in pictures])
        order = np.lexsort((-self._scores, self._labels))
        by_class = np.split(order, np.searchsorted(self._labels[order], np.arange(1, classes)))
        self.precisions = np.stack(list(map(self._precisions, by_class, self._objects.sum(axis=0))), axis=2)

    def _precisions(self, ranked: Rows, objects: int) -> Floats:
        if not objects:
            return np.full((len(OVERLAPS), len(RECALLS)), -1.0)
        rows = []
        for hits, ignored in zip(self._hits[:, ranked], self._ignored[:, ranked], strict=True):
            right = hits[~ignored].cumsum()
            envelope = np.maximum.accumulate((right / np.arange(1, len(right) + 1))[::-1])[::-1]
            rows.append(np.append(envelope, 0)[np.searchsorted(right / objects, RECALLS)])
        return np.array(rows)

    def bootstrap(self) -> Bootstrap:
        return mean_ap_bootstrap(self._pictures, self._labels, self._scores, self._hits, self._ignored, self._objects)


def _places_in_class(labels: Rows) -> Rows:
    order, places = np.argsort(labels, kind="stable"), np.empty(len(labels), np.int64)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places


def _match(picture: Compared, counted: Flags) -> tuple[Flags, Flags]:
    """Mark, at each threshold, the detections that find an object, and those that find an optional one.

    The best detection chooses first, and takes the free object that it overlaps most. An optional one comes last.
    """
    pairs = picture.pairs
    pairs = pairs.where(counted[pairs.first] & (picture.found.labels[pairs.first] == picture.labels[pairs.second]))
    pairs = pairs.where(np.lexsort((-pairs.second, -pairs.overlap, picture.optional[pairs.second], pairs.first)))
    hits, ignored = np.zeros((2, len(OVERLAPS), len(counted)), bool)
    is_crowd = picture.crowds.tolist()
    for row, least in enumerate(OVERLAPS):
        near = pairs.where(pairs.overlap >= least)
        chosen: dict[int, int] = {}
        taken: set[int] = set()
        for detection, truth in zip(near.first.tolist(), near.second.tolist(), strict=True):
            if detection not in chosen and (is_crowd[truth] or truth not in taken):
                chosen[detection] = truth
                taken.add(truth)
        hits[row, list(chosen)] = True
        ignored[row, list(chosen)] = picture.optional[list(chosen.values())]
    return hits, ignored
