"""COCO's average precision of keypoints, and the share of points that are near enough."""

import math
from typing import ClassVar, cast

import numpy as np

from treadle.data.arrays import Flags
from treadle.data.structures import pairs
from treadle.data.structures.boxes import Objects
from treadle.data.structures.keypoints import Skeleton
from treadle.data.structures.pairs import Pairs
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.prediction import Boxes

# Of the longer side of the object's true box.
NEAR_ENOUGH = 0.1
# COCO's sigmas average 0.067 of a mask's side, which is about this share of a box's.
USUAL_SIGMA = 0.05
# In sigmas and sides of the object. Points that are all farther apart give a similarity below a half.
REACH = 2.4


class KeypointMatching(Matching):
    detail, most_details = "keypoint_", 20
    meanings: ClassVar = {
        "keypoint_map": "COCO's mean average precision of keypoints, over similarities (OKS) from 0.5 to 0.95.",
        "keypoint_map50": "The same at a similarity of 0.5 alone.",
        "pck": "The share of labelled points that are found within a tenth of their box's longer side.",
    } | Matching.meanings

    def _sigma(self, points: int) -> float:
        return USUAL_SIGMA

    def lack_detail(self, truth: Objects) -> Flags:
        return np.count_nonzero(truth.keypoints()[..., 2], axis=1) == 0

    def detail_pairs(self, truth: Objects, found: Boxes, crowds: Flags) -> Pairs:
        """Compute COCO's similarity of keypoints (OKS). Where no area is stated, that of the box serves."""
        skeleton, points, boxes = cast(Skeleton, truth.skeleton), truth.keypoints(), truth.corners()
        sigmas = np.array(skeleton.sigmas or [self._sigma(len(skeleton.names))] * len(skeleton.names))
        sides, stated = boxes[:, 2:] - boxes[:, :2], np.array(truth.areas or [math.nan] * len(boxes))
        areas = np.where(stated > 0, stated, sides.prod(axis=1))
        # Of an object without labelled points, each may lie anywhere within a box's length of its box.
        is_bare = self.lack_detail(truth)[:, None]
        counted, places = (points[..., 2] > 0) | is_bare, points[..., :2].astype(np.float64)
        low = np.where(is_bare[..., None], (boxes[:, :2] - sides)[:, None], places)
        high = np.where(is_bare[..., None], (boxes[:, 2:] + sides)[:, None], places)
        reach = REACH * sigmas.max() * np.sqrt(areas)[:, None]
        first = low.min(axis=1, where=counted[..., None], initial=np.inf) - reach
        last = high.max(axis=1, where=counted[..., None], initial=-np.inf) + reach
        said = cast(np.ndarray, found.keypoints)[..., :2]
        rows, columns = pairs.touching(pairs.extents(said), np.hstack([first, last]))
        gaps = said[rows] - said[rows].clip(low[columns], high[columns])
        similarities = np.exp(-np.square(gaps).sum(axis=2) / (8 * sigmas**2 * (areas[columns, None] + np.spacing(1))))
        return Pairs(rows, columns, (similarities * counted[columns]).sum(axis=1) / counted[columns].sum(axis=1))

    def more_metrics(self) -> dict[str, float]:
        """Compute the share of points that are near enough.

        Each object is judged by the best box that found it. The points of a missed one are all wrong.
        """
        near = labelled = 0
        for truth, found, matches in zip(self.truths, self.found, self.matches, strict=True):
            points, corners, rows = truth.keypoints(), truth.corners(), matches.nearest[matches.hits]
            errors = np.linalg.norm(
                cast(np.ndarray, found.keypoints)[matches.hits, :, :2] - points[rows, :, :2], axis=2
            )
            allowed = NEAR_ENOUGH * (corners[rows, 2:] - corners[rows, :2]).max(axis=1, keepdims=True)
            near += int(((errors <= allowed) & (points[rows, :, 2] > 0)).sum())
            labelled += int((points[matches.wanted, :, 2] > 0).sum())
        return {"pck": near / labelled}


class OldRunMatching(KeypointMatching):
    """Scores as a run of release 0.2.0 began to, or its later epochs could never beat its earlier ones."""

    def _sigma(self, points: int) -> float:
        return 1 / points
