from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import precision_recall_fscore_support

from treadle.data.structures.boxes import Box, Objects
from treadle.jobkit.objects.metrics import Matching
from treadle.jobkit.objects.prediction import Boxes

CLASSES, ALL = "abc", np.zeros(3)


def random_case(seed):
    rng, truths, found = np.random.default_rng(seed), [], []
    for index in range(5):
        low = rng.uniform(0, 40, (rng.integers(index == 0, 7), 2))
        corners, labels = np.hstack([low, low + rng.uniform(8, 30, low.shape)]), rng.integers(2, size=len(low))
        flags = (rng.random((len(low), 2)) < 0.15 * (index > 0)).tolist()
        truths.append(
            Objects(tuple(Box(CLASSES[n], *c, *f) for n, c, f in zip(labels, corners.tolist(), flags, strict=True)))
        )
        copies = rng.integers(len(low), size=rng.integers(12)) if len(low) else np.zeros(0, int)
        guesses = np.where(rng.random(len(copies)) < 0.8, labels[copies], rng.integers(3, size=len(copies)))
        scores = np.sort(rng.random(len(copies)))[::-1]
        found.append(Boxes(corners[copies] + rng.uniform(-3.9, 3.9, (len(copies), 4)), guesses, scores))
    return truths, found


def pycocotools_map(content, results):
    truth = COCO()
    truth.dataset = {"info": {}, **content}
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[:2].tolist()


def xywh(x1, y1, x2, y2):
    return [x1, y1, x2 - x1, y2 - y1]


@given(seed=st.integers(0, 10_000))
def test_coco_map_equals_pycocotools(seed):
    truths, found = random_case(seed)
    rows = [(image, box) for image, objects in enumerate(truths) for box in objects.boxes]
    content = {
        "images": [{"id": image} for image in range(5)],
        "categories": [{"id": number} for number in range(3)],
        "annotations": [
            {"id": index, "image_id": image, "category_id": CLASSES.index(box.label), "bbox": xywh(*box[1:5])}
            | {"area": 1, "iscrowd": int(box.crowd or box.difficult)}
            for index, (image, box) in enumerate(rows, 1)
        ],
    }
    results = [
        {"image_id": image, "category_id": int(label), "bbox": xywh(*corners), "score": score}
        for image, boxes in enumerate(found)
        for corners, label, score in zip(boxes.corners, boxes.labels, boxes.scores, strict=True)
    ]
    metrics = Matching(truths, found, CLASSES).scores(ALL).metrics
    assert [metrics["map"], metrics["map50"]] == pytest.approx(pycocotools_map(content, results), abs=1e-12)


def voc_by_the_book(truths, found, label):
    def iou(a, b):
        shared = max(0, min(a[2], b[2]) - max(a[0], b[0]) + 1) * max(0, min(a[3], b[3]) - max(a[1], b[1]) + 1)
        return shared / (sum((c[2] - c[0] + 1) * (c[3] - c[1] + 1) for c in (a, b)) - shared)

    own = [[box for box in objects.boxes if box.label == CLASSES[label]] for objects in truths]
    total = sum(not (box.difficult or box.crowd) for boxes in own for box in boxes)
    detections = [
        (score, image, corners.tolist())
        for image, boxes in enumerate(found)
        for corners, number, score in zip(boxes.corners, boxes.labels, boxes.scores, strict=True)
        if number == label
    ]
    taken, curve = set(), []
    for _, image, corners in sorted(detections, reverse=True):
        best = max(own[image], key=lambda box: iou(box[1:5], corners), default=None)
        if best and iou(best[1:5], corners) >= 0.5:
            if best.difficult or best.crowd:
                continue
            taken.add((image, best))
        curve.append((Fraction(len(taken), total), len(taken) / (len(curve) + 1)))

    def precision(recall):
        return max((p for r, p in curve if r >= recall), default=0)

    area = sum(precision(Fraction(n, total)) for n in range(1, total + 1)) / total
    return area, sum(precision(Fraction(n, 10)) for n in range(11)) / 11


@given(seed=st.integers(0, 10_000))
def test_voc_ap_equals_a_plain_reading_of_its_definition(seed):
    truths, found = random_case(seed)
    per_class = Matching(truths, found, CLASSES).scores(ALL).per_class
    assert per_class
    for name, figures in per_class.items():
        expected = voc_by_the_book(truths, found, CLASSES.index(name))
        assert (figures["voc_ap"], figures["voc07_ap"]) == pytest.approx(expected)


@pytest.mark.parametrize("hits", [0, 3, 6, 7])
def test_voc07_counts_a_recall_that_is_exactly_on_a_point(hits):
    truth = Objects(tuple(Box("a", 20.0 * n, 0.0, 20.0 * n + 10, 10.0) for n in range(10)))
    found = Boxes(truth.corners()[:hits], np.zeros(hits, int), np.linspace(1, 0.5, hits))
    assert Matching([truth], [found], CLASSES).scores(ALL).metrics["voc07_map"] == pytest.approx(
        (hits + 1) / 11 if hits else 0
    )


def test_errors_are_counted_among_the_detections_that_pass_a_threshold():
    truth = Objects((Box("a", 0, 0, 9, 9), Box("a", 20, 0, 29, 9), Box("b", 40, 0, 49, 9, True)))
    corners = np.array([[0, 0, 9, 9], [0, 0, 9, 9], [40, 0, 49, 9], [20, 0, 29, 9], [20, 0, 29, 9]], float)
    matching = Matching([truth], [Boxes(corners, np.array([0, 0, 1, 1, 0]), np.linspace(0.9, 0.5, 5))], CLASSES)
    outcomes = [matching.outcome(0, np.full(3, threshold)) for threshold in (0.95, 0.75, 0.55, 0)]
    assert [(own.missed, own.false) for own in outcomes] == [([0, 1], []), ([1], [1]), ([1], [1, 3]), ([], [1, 3])]
    # The b on the second a is a confusion while that is missed, and spurious once it is found.
    assert [own.pairs.tolist() for own in outcomes[2:]] == [[[0, 0], [0, 1], [3, 0]], [[0, 0], [0, 0], [3, 0], [3, 1]]]


@given(seed=st.integers(0, 10_000))
def test_the_confusion_matrix_agrees_with_precision_and_recall(seed):
    matching, thresholds = Matching(*random_case(seed), CLASSES), np.array([0.2, 0.5, 0.1])
    true, said = np.concatenate([matching.outcome(image, thresholds).pairs for image in range(5)]).T
    for name, row in matching.scores(thresholds).per_class.items():
        expected = precision_recall_fscore_support(true, said, labels=[CLASSES.index(name)], zero_division=0)
        assert [row["precision"], row["recall"], row["f1"], row["objects"]] == pytest.approx(np.ravel(expected))


@given(seed=st.integers(0, 10_000))
def test_a_resample_scores_as_repeated_pictures_do(seed):
    case, copies = random_case(seed), np.array([2, 0, 1, 3, 1])
    precisions = Matching(*([own[n] for n in np.arange(5).repeat(copies)] for own in case), CLASSES).coco.precisions
    with np.errstate(invalid="ignore"):
        resampled = Matching(*case, CLASSES).coco.bootstrap().statistic(copies[None].astype(float))
    assert resampled == pytest.approx([precisions[precisions >= 0].mean()], abs=0.01)  # COCO reads 101 recalls.


def test_a_dense_picture_is_scored_on_all_its_objects():
    corners = np.array([[x, y, x + 8, y + 8] for x in range(0, 200, 10) for y in range(0, 150, 10)], float)
    truth = Objects(tuple(Box("a", *own) for own in corners.tolist()))

    def score(found):
        boxes = Boxes(corners[:found], np.zeros(found, int), np.linspace(0.9, 0.5, found))
        return Matching([truth], [boxes], ["a"]).scores(np.zeros(1)).metrics["map"]

    assert [score(300), score(150)] == pytest.approx([1, 0.5], abs=0.01)
