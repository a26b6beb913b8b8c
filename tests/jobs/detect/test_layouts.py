import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.data.test_images import STORED
from tests.jobs.detect import datasets
from tests.jobs.detect.datasets import put, xml
from treadle import UserError
from treadle.jobs.detect.job import JOB

DATA = Path("data")


def read(context, source=DATA):
    splits = JOB.read(source, None, context, []).splits
    return {name: [s.target.boxes for s in JOB.inspect(samples, context)] for name, samples in splits.items()}


def plain(images):
    return [[box[:5] for box in boxes] for boxes in images]


@pytest.mark.parametrize("layout", datasets.LAYOUTS)
def test_the_same_boxes_in_any_layout_give_the_same_dataset(context, layout):
    layout(DATA, made := datasets.scenes())
    found = read(context)
    for split in ("train", "val"):
        assert plain(found[split]) == [sorted(boxes) for _, own, _, boxes in made if own == split]
    assert not context.skips.reasons


def test_one_file_may_stand_for_its_dataset(context):
    datasets.coco(DATA, made := datasets.scenes())
    assert plain(read(context, DATA / "annotations/instances_val2017.json")[""]) == [sorted(s[3]) for s in made[4:]]


@pytest.mark.parametrize("layout", datasets.LAYOUTS)
def test_a_missing_image_is_reported(context, layout):
    layout(DATA, datasets.scenes())
    next(DATA.rglob("00.png")).unlink()
    assert len(read(context)["train"]) == 3
    assert any(path.stem.endswith("00") for path in context.skips.reasons)


def test_difficult_objects_are_marked_and_parts_are_not_objects(context):
    part = "<difficult>1</difficult><part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    put(DATA / "a.png", Image.new("RGB", (20, 20)))
    put(DATA / "a.xml", xml((0, 0), [("person", 2, 3, 9.5, 9)], part))
    assert read(context) == {"": [(("person", 2, 3, 9.5, 9, True, False),)]}


def test_bad_boxes_are_counted_and_reported(context):
    put(DATA / "a.png", Image.new("RGB", (20, 20)))
    boxes = [("a", 5, 5, 5, 5), ("a", 9, 2, 3, 8), ("a", 30, 2, 40, 9), ("a", 10, -5, 25, 9), ("a", "nan", 1, 2, 3)]
    put(DATA / "a.xml", xml((20, 20), boxes))
    assert plain(read(context)[""]) == [[("a", 10, 0, 20, 9)]]
    assert (
        str(context.skips)
        == "empty box dropped (3); box outside the image dropped (1); box cut at the image's edge (1)"
    )


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_upright", [True, False])
def test_boxes_stay_right_on_rotated_photos(context, orientation, drawn_upright):
    upright = np.zeros((30, 50), np.uint8)
    upright[4:12, 10:40] = 255
    stored, exif = Image.fromarray(STORED[orientation](upright).copy()), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    put(DATA / "a.jpg", stored, exif=exif)
    seen = Image.fromarray(upright) if drawn_upright else stored
    put(DATA / "a.xml", xml(seen.size, [("bar", *seen.getbbox())]))
    assert plain(read(context)[""]) == [[("bar", 10, 4, 40, 12)]]


COCO = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "a"}]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", "<annotation><object>", "a.xml is not valid XML"),
        ("a.xml", xml((20, 20), [("a", "", 1, 2, 3)]), "a.xml: object 1: it needs"),
        ("a.txt", "0 0.5 0.5 0.1 0.1\n0 0.5 0.5 0.1", "a.txt, line 2: expected"),
        ("a.txt", "0 10 10 5 5", "a.txt, line 1: coordinates should be shares"),
        ("a.txt", "2 0.5 0.5 0.1 0.1", "class 2 is not among"),
        ("a.json", '{"annotations": [', "a.json is not a valid COCO file"),
        ("a.json", json.dumps(COCO | {"annotations": [{"image_id": 1, "category_id": 1}]}), "lacks 'bbox'"),
        ("a.json", json.dumps(COCO | {"annotations": [{"image_id": 1, "category_id": 2}]}), "category 2"),
        ("notes.md", "", "Found no images with boxes"),
    ],
)
def test_a_bad_annotation_is_named(context, name, content, message):
    put(DATA / "a.png", Image.new("RGB", (20, 20)))
    put(DATA / "classes.txt", "a\nb")
    put(DATA / name, content)
    with pytest.raises(UserError, match=message):
        read(context)
