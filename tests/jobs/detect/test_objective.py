from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou, generalized_box_iou

from treadle.data.samples import Facts, Sample
from treadle.data.sources.store import Store
from treadle.data.structures.boxes import Box, Objects, ObjectTable
from treadle.engine.randomness import RandomSampler
from treadle.jobkit.objects.batches import BoxBatches, BoxTable, augment
from treadle.jobkit.objects.chips import Chips
from treadle.jobkit.objects.model import OneStage
from treadle.jobkit.objects.objective import OneStageLosses, assign, overlaps
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.jobs.detect.recipe import DetectRecipe

BOXES = [[Box("a", 4, 8, 24, 40), Box("b", 36, 20, 60, 36)], [Box("b", 8, 4, 56, 20)], []]


class Painted(Store):
    """Pictures that are stored at 64 by 48 but are really twice as high. Class a is pure red, and b green."""

    def fetch(self, rows):
        pixels = torch.zeros(3, 48, 64, 3, dtype=torch.uint8)
        for image, boxes in enumerate(BOXES):
            for box in boxes:
                pixels[image, box.y1 : box.y2, box.x1 : box.x2, "ab".index(box.label)] = 255
        return pixels[rows]


def drawn(step, part=slice(6), **options):
    recipe = DetectRecipe.parse(
        {"size": "96x128", "scale": "0.6,1.6", "flip": "both", "color": 0, "mosaic": 0.5, **options}
    )
    samples = [Sample("", Path(), Objects(tuple(boxes)), facts=Facts(0, 64, 48)) for boxes in BOXES]
    chips = Chips.whole(np.tile([64, 48], (3, 1)), recipe)
    tables = (BoxTable(ObjectTable.of(samples), chips, "ab", crowds) for crowds in (False, True))
    batch = BoxBatches(recipe, RandomSampler(3, 6, 0), Chips.whole(np.tile([64, 96], (3, 1)), recipe), *tables)(
        step, part
    )
    return augment(recipe.size, batch | {"pixels": Painted().fetch(batch["rows"].numpy())})


@given(step=st.integers(0, 1000), mosaic=st.sampled_from([0, 0.5, 1]))
def test_boxes_stay_on_their_objects_through_every_augmentation(step, mosaic):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("treadle.jobkit.objects.batches.LEAST_VISIBLE_SHARE", 0)
        batch = drawn(step, mosaic=mosaic)
    x, y = torch.arange(96) + 0.5, torch.arange(128)[:, None] + 0.5
    for image, boxes, labels in zip(batch["images"], batch["boxes"], batch["labels"], strict=True):
        for label in (0, 1):
            inner, outer = (torch.zeros(128, 96, dtype=torch.bool) for _ in range(2))
            for x1, y1, x2, y2 in boxes[labels == label]:
                for region, margin in ((inner, -2.5), (outer, 0.01)):
                    region |= (x > x1 - margin) & (x < x2 + margin) & (y > y1 - margin) & (y < y2 + margin)
            painted = image[label] > 0.51
            assert painted[inner].all()
            assert outer[painted].all()


@given(step=st.integers(0, 1000), cut=st.integers(1, 5))
def test_parts_of_a_batch_add_up_to_the_whole(step, cut):
    parts = [drawn(step, part) for part in (slice(cut), slice(cut, 6))]
    for name, whole in drawn(step).items():
        assert torch.equal(torch.cat([part[name] for part in parts]), whole)


def random_boxes(seed, count, largest=40):
    low, sides = torch.rand(2, count, 2, generator=torch.Generator().manual_seed(seed))
    return torch.cat([low * 24, low * 24 + 1 + sides * largest], 1)


@given(seed=st.integers(0, 1000))
def test_overlaps_equal_torchvisions(seed):
    first, second = random_boxes(seed, 12).split(6)
    expected = box_iou(first, second), generalized_box_iou(first, second)
    torch.testing.assert_close(overlaps(first[:, None], second), expected)


@pytest.fixture(scope="module")
def detector():
    preprocessing = {"size": (64, 64), "mean": (0.5,), "std": (0.2,)}
    settings = {"backbone": "test_resnet", "network": "onestage", "strides": (8, 16, 32), "max_detections": 9}
    torch.manual_seed(0)
    return OneStage(DetectorSpec(**settings, classes=("a", "b"), preprocessing=preprocessing), False).eval()


def test_every_object_of_a_crowded_image_gets_a_cell_however_small(detector):
    low = torch.cartesian_prod(torch.arange(1.0, 64, 8), torch.arange(1.0, 64, 8))
    boxes = torch.cat([torch.cat([low, low + 2], 1), torch.tensor([[0, 0, 64, 64], [9, 9, 30, 30]])])[None]
    real = torch.arange(66)[None] < 65
    objects, quality = assign(detector(torch.rand(1, 3, 64, 64)), boxes, torch.zeros(1, 66).long(), real)
    assert objects[quality > 0].unique().tolist() == list(range(65))


def loss_of(detector, boxes, labels, **crowds):
    objective = OneStageLosses()
    batch = {"images": torch.full((len(boxes), 3, 64, 64), 0.3), "boxes": boxes, "labels": labels, **crowds}
    return objective(detector, batch, objective.counts(batch))["loss"]


def test_padding_changes_nothing_and_an_empty_image_trains_as_a_negative(detector):
    boxes, labels = random_boxes(0, 3)[None], torch.tensor([[0, 1, 0]])
    padded = torch.cat([torch.zeros(1, 2, 4), boxes], 1), torch.tensor([[-1, -1, 0, 1, 0]])
    torch.testing.assert_close(loss_of(detector, *padded), loss_of(detector, boxes, labels))
    loss = loss_of(detector, torch.zeros(1, 2, 4), torch.full((1, 2), -1))
    gradients = torch.autograd.grad(loss, list(detector.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert (dict(zip(dict(detector.named_parameters()), gradients, strict=True))["classify.bias"] > 0).all()


def test_a_crowd_is_no_negative_for_its_own_class(detector):
    crowd = {"crowd_boxes": torch.tensor([[[0.0, 0, 64, 64]]]), "crowd_labels": torch.tensor([[1]])}
    loss = loss_of(detector, torch.zeros(1, 1, 4), torch.full((1, 1), -1), **crowd)
    assert (torch.autograd.grad(loss, detector.classify.bias)[0] > 0).tolist() == [True, False]
