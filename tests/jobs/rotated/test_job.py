"""Boxes at any angle: their overlap, their layouts, their augmentation and their labels."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from shapely import affinity

import treadle
from tests.support import TINY, train
from treadle import UserError
from treadle.data.structures import rectangles
from treadle.data.structures.boxes import Box, Objects
from treadle.data.structures.outlines import of_pixels, of_polygons
from treadle.jobkit import datasets
from treadle.jobkit.objects.prediction import Boxes
from treadle.jobs import registry
from treadle.jobs.rotated.geometry import Frames, from_corners, overlaps
from treadle.jobs.rotated.metrics import RotatedMatching
from treadle.jobs.rotated.model import are_repeats
from treadle.training.preparation import prepare
from treadle.training.probing import WeightlessProbes

SIZE = (120, 80)
CAR = (50, 40, 60, 14, 30)


def corners(x, y, width, height, degrees):
    upright = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return np.array(affinity.rotate(upright, degrees).exterior.coords[:4])


def iou(first, second):
    first, second = shapely.Polygon(first), shapely.Polygon(second)
    return first.intersection(second).area / (first.area + second.area - first.intersection(second).area)


def encoded(*boxes):
    return from_corners(torch.tensor(np.array([corners(*box) for box in boxes]), dtype=torch.float32))


sides = st.sampled_from([4.0, 20.0]) | st.floats(2, 60)
angles = st.sampled_from([0, 45, 90, -45]) | st.floats(-360, 360)
boxes = st.tuples(st.integers(490, 510), st.integers(490, 510), sides, sides, angles)


@given(first=boxes, second=boxes)
def test_the_overlap_is_shapelys(first, second):
    ours = encoded(first, second).requires_grad_()
    shared = overlaps(Frames.of(ours[0]), Frames.of(ours))
    assert shared.tolist() == pytest.approx([1, iou(corners(*first), corners(*second))], abs=2e-3)
    shared.sum().backward()
    assert ours.grad.isfinite().all()


@given(box=boxes, start=st.integers(0, 3), way=st.sampled_from([1, -1]))
def test_a_box_has_one_form_whichever_corner_comes_first(box, start, way):
    reordered = from_corners(torch.tensor(np.roll(corners(*box)[::way], start, axis=0)))
    assert reordered.tolist() == pytest.approx(encoded(box)[0].tolist(), abs=1e-3)
    assert iou(torch.stack(Frames.of(reordered).corners(), -1), corners(*box)) > 0.999


@pytest.mark.parametrize(("box", "angle"), [(CAR, 30), ((0, 0, 4, 20, 30), -60), ((0, 0, 20, 4, 170), -10)])
def test_the_angle_is_the_longer_sides(box, angle):
    assert rectangles.angles(corners(*box)[None]) == pytest.approx([angle])


def test_suppression_tells_crossing_and_parallel_boxes_from_repeats():
    first, crossing, beside, again = (0, 0, 90, 6, 45), (0, 0, 90, 6, -45), (5, -5, 90, 6, 45), (1, 1, 88, 7, 46)
    labels = torch.tensor([[0, 0, 0, 0, 1]])
    assert are_repeats(encoded(first, crossing, beside, again, again)[None], labels, 0.3).tolist() == [
        [False, False, False, True, False]
    ]


@pytest.mark.parametrize("error", [0, 3, 8, 20])
def test_the_metric_counts_the_thresholds_that_the_turned_overlap_passes(error):
    true, said = corners(*CAR), corners(*CAR[:4], CAR[4] + error)
    truth = Objects((Box("car", *true.min(0), *true.max(0)),), SIZE, (of_polygons([true.ravel().tolist()]),))
    found = Boxes(np.r_[said.min(0), said.max(0)][None], np.zeros(1, int), np.ones(1), rectangles=said[None])
    metrics = RotatedMatching([truth], [found], ["car"]).scores(np.zeros(1)).metrics
    shared = float(overlaps(*(Frames.of(from_corners(torch.tensor(own))) for own in (true, said))))
    assert metrics["rotated_map"] == pytest.approx((shared >= np.linspace(0.5, 0.95, 10)).mean())
    assert metrics["recall"] == (shared >= 0.5)


def annotation(layout, name):
    """One file that says where CAR is."""
    (x, y, width, height, degrees), points = CAR, corners(*CAR)
    size = f"<size><width>{SIZE[0]}</width><height>{SIZE[1]}</height></size>"
    turned = f"<cx>{x}</cx><cy>{y}</cy><w>{width}</w><h>{height}</h><angle>{math.radians(degrees)}</angle>"
    upright = f'xtl="{x - width / 2}" ytl="{y - height / 2}" xbr="{x + width / 2}" ybr="{y + height / 2}"'
    left, top = 100 * corners(*CAR)[3] / SIZE
    value = {"x": left, "y": top, "width": 100 * width / SIZE[0], "height": 100 * height / SIZE[1], "rotation": degrees}
    result = {"type": "rectanglelabels", "original_width": SIZE[0], "original_height": SIZE[1]}
    result |= {"value": value | {"rectanglelabels": ["0"]}}
    many = [*points.tolist(), (points[3] * 0.7 + points[0] * 0.3).tolist(), [x, y]]
    return {
        "dota": (
            f"labelTxt/{name}.txt",
            f"imagesource:GoogleEarth\ngsd:0.1\n{' '.join(map(str, points.ravel()))} car 0",
        ),
        "yolo": (f"labels/{name}.txt", f"0 {' '.join(map(str, (points / SIZE).ravel()))}"),
        "rolabelimg": (
            f"{name}.xml",
            f"<annotation>{size}<object><name>0</name><robndbox>{turned}</robndbox></object></annotation>",
        ),
        "cvat": (
            f"{name}.xml",
            f'<annotations><version>1.1</version><image id="0" name="{name}.png" width="{SIZE[0]}" height="{SIZE[1]}">'
            f'<box label="0" {upright} rotation="{degrees}"/></image></annotations>',
        ),
        "label-studio": (
            f"{name}.json",
            json.dumps([{"data": {"image": f"{name}.png"}, "annotations": [{"result": [result]}]}]),
        ),
        "labelme": (
            f"{name}.json",
            json.dumps({"imagePath": f"images/{name}.png", "shapes": [{"label": "0", "points": many}]}),
        ),
    }[layout]


def write(layout, count=1):
    for number in range(count):
        picture = Image.new("RGB", SIZE, (0, 0, 20 * number))
        ImageDraw.Draw(picture).polygon([*map(tuple, corners(*CAR) - 0.5)], "red")
        path, text = annotation(layout, f"p{number}")
        for folder in (Path("data/images"), Path("data", path).parent):
            folder.mkdir(parents=True, exist_ok=True)
        picture.save(f"data/images/p{number}.png")
        Path("data", path).write_text(text)
    return Path("data")


def read(task, context, data="data"):
    job = registry.job_named(task)
    dataset = job.read(Path(data), job.options.train(), context, ())
    return datasets.usable(job, dataset, list(dataset.splits), context)


@pytest.mark.parametrize("layout", ["dota", "yolo", "rolabelimg", "cvat", "label-studio", "labelme"])
def test_every_layout_gives_the_same_rectangle_and_detect_the_box_around_it(layout, context):
    write(layout)
    (turned,), (upright,) = read("rotated", context), read("detect", context)
    assert iou(rectangles.read(turned.target.outlines)[0], corners(*CAR)) > 0.995
    assert upright.target.corners()[0] == pytest.approx([*corners(*CAR).min(0), *corners(*CAR).max(0)], abs=0.02)


def test_dota_has_names_with_spaces_difficult_objects_and_odd_lines(context):
    lines = [
        "1 1 9 1 9 5 1 5 large vehicle 1",
        "1,11,9,11,9,15,1,15,ship",
        "1 2 3 ship 0",
        "",
        "5 5 6 6 7 7 8 8 flat 0",
    ]
    (write("dota", 5) / "labelTxt/p0.txt").write_text("\r\n".join(lines))
    boxes = read("rotated", context)[0].target.boxes
    assert [(box.label, box.difficult) for box in boxes] == [("large vehicle", True), ("ship", False)]
    assert len(context.skips.notes) == 2


def test_the_rectangle_around_a_mask_has_all_its_pixels():
    picture = Image.new("1", SIZE)
    ImageDraw.Draw(picture).polygon([*map(tuple, corners(*CAR) - 0.5)], 1)
    found = rectangles.around_outline(of_pixels(np.asarray(picture)), SIZE)
    assert iou(found, corners(*CAR)) > 0.8
    assert shapely.contains_xy(shapely.Polygon(found), *np.nonzero(np.asarray(picture).T) + np.float64(0.5)).all()


def test_upright_boxes_alone_are_sent_to_detect(context):
    (write("yolo") / "labels/p0.txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(UserError, match="train detect"):
        read("rotated", context)


@pytest.mark.parametrize("options", [{"flip": "both"}, {"turns": True, "mosaic": 0}, {"turns": True, "tile": 96}])
def test_corners_follow_their_pixels(options):
    job = registry.job_named("rotated")
    recipe = job.options.train.parse(TINY | {"size": 96, "color": 0, "val_fraction": 0, "flip": "none"} | options)
    plan = prepare(job, write("dota", 4), recipe.replace(out="run"), torch.device("cpu"), WeightlessProbes).plan
    seen = []
    for batch in (plan.prepare(plan.draw(step, slice(None))) for step in range(5)):
        for image, labels, own in zip(batch["images"], batch["labels"], batch["corners"], strict=True):
            red = np.argwhere(((image[0] > 0.9) & (image[1] < 0.1)).T.numpy()) + 0.5
            if (labels >= 0).sum() == 1 and len(red):
                shape = shapely.Polygon(own[labels >= 0][0])
                seen.append(
                    (shapely.contains_xy(shape.buffer(1), *red.T).mean(), *rectangles.angles(own[labels >= 0].numpy()))
                )
    inside, found = np.transpose(seen)
    assert np.median(inside) > 0.98
    assert set(found.round()) == ({30, -60} if options.get("turns") else {30, -30})


@pytest.mark.parametrize("layout", ["yolo", "coco"])
def test_predicted_labels_read_back(layout, context):
    model = treadle.load(train(write("dota", 4), "rotated", size=64, steps=1, max_detections=3, val_fraction=0))
    (found,) = model.predict("data/images/p0.png", threshold=0, format=layout, out="labels")
    again = rectangles.read(read("rotated", context, "labels")[0].target.outlines)
    assert len(found.corners) == len(found.angles) == len(again) > 0
    assert all(max(iou(own, other) for other in again) > 0.99 for own in found.corners)
