"""COCO's average precision of keypoints, and the share of points that are near enough."""

import math
from typing import Any, ClassVar, cast

import numpy as np

from treadle.data.structures.boxes import Objects
from treadle.data.structures.keypoints import Skeleton
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.prediction import Boxes

# Of the longer side of the object's true box.
NEAR_ENOUGH = 0.1
# COCO's sigmas average 0.067 of a mask's side, which is about this share of a box's.
USUAL_SIGMA = 0.05


class KeypointMatching(Matching):
    kinds: ClassVar = {"keypoint_": "keypoints", **Matching.kinds}
    meanings: ClassVar = {
        "keypoint_map": "COCO's mean average precision of keypoints, over similarities (OKS) from 0.5 to 0.95.",
        "keypoint_map50": "The same at a similarity of 0.5 alone.",
        "pck": "The share of labelled points that are found within a tenth of their box's longer side.",
    } | Matching.meanings

    def settings(self) -> dict[str, Any]:
        skeleton = cast(Skeleton, self.truths[0].skeleton)
        points = len(skeleton.names)
        return {"sigmas": list(skeleton.sigmas or [self._sigma(points)] * points)}

    def _sigma(self, points: int) -> float:
        return USUAL_SIGMA

    def true_details(self, truth: Objects) -> list[dict[str, Any]]:
        """Return each object's keypoints as COCO has them. Where no area is stated, that of the box stays."""
        areas = truth.areas or [math.nan] * len(truth.boxes)
        return [
            {"keypoints": points.ravel().tolist(), "num_keypoints": np.count_nonzero(points[:, 2])}
            | ({"area": area} if area > 0 else {})
            for points, area in zip(truth.keypoints(), areas, strict=True)
        ]

    def found_details(self, found: Boxes) -> list[dict[str, Any]]:
        return [{"keypoints": points.ravel().tolist()} for points in cast(np.ndarray, found.keypoints)]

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
