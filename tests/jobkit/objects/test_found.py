import numpy as np

from treadle.data.structures import outlines
from treadle.jobkit.objects.prediction import Boxes

LOOSE = [0, 0, 40, 30]


def found(*objects):
    """From a label and the corners of a rectangular mask for each object, the surest first."""
    masks = (
        outlines.place_pixels(np.ones((y2 - y1, x2 - x1), bool), (x1, y1), (40, 30)) for _, (x1, y1, x2, y2) in objects
    )
    labels, scores = np.array([label for label, _ in objects]), np.linspace(0.9, 0.5, len(objects))
    return Boxes(np.array([LOOSE] * len(objects), float), labels, scores, masks=np.fromiter(masks, object))


def test_a_box_is_the_one_around_its_mask_unless_that_is_empty():
    assert found((0, (3, 4, 10, 20)), (0, (0, 0, 0, 0))).by_masks(0.6).corners.tolist() == [[3, 4, 10, 20], LOOSE]


def test_only_a_kept_mask_of_the_same_class_makes_another_a_repeat():
    # Neighbours in this row overlap by 8/12, and the first and the third by 6/14.
    row = [(0, (left, 0, left + 10, 10)) for left in (0, 2, 4)]
    objects = found(*row, (1, (0, 0, 10, 10)))
    assert objects.by_masks(0.6).scores.tolist() == objects.scores[[0, 2, 3]].tolist()
    assert len(objects.by_masks(0.7)) == 4
