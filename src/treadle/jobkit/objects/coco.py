"""COCO's average precision, of boxes, masks or keypoints alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from treadle.data.augment.geometry import Floats
from treadle.jobkit.average_precision import mean_ap_bootstrap
from treadle.jobkit.resampling import Bootstrap

ANY_AREA = [0, 1e10]

IouType = Literal["bbox", "segm", "keypoints"]
CocoAnnotation = tuple[int, int, Mapping[str, Any]]
"""An object or a detection: the numbers of its picture and class, and the other fields of its COCO annotation."""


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
        """Of the mean AP, from the evaluator's own matches. It shows them only in the state that it would pickle."""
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
    """The evaluator's progress is of no interest."""
