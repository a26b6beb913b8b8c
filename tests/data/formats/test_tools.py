"""The same shapes and tags, as labelme, CVAT and Label Studio export them."""

import base64
import io
from itertools import groupby

import numpy as np
import pytest
from PIL import Image

from tests.data.support import DATA, SIZE, boxes, labels, masks, new_context, pictures, put, read
from treadle import UserError

WIDTH, HEIGHT = SIZE
RECTANGLE, CORNER = (4, 3, 14, 9), [(20, 10), (30, 10), (30, 15), (25, 15), (25, 20), (20, 20)]
BLOB = np.zeros((HEIGHT, WIDTH), bool)
BLOB[22:27, 2:9], BLOB[22, 2:5] = True, False
BOXES = [("blob", 2, 22, 9, 27), ("box", *RECTANGLE), ("corner", 20, 10, 30, 20)]
MASK = BLOB.astype(np.uint8)
MASK[3:9, 4:14], MASK[10:15, 20:30], MASK[15:20, 20:25] = 2, 3, 3
TAGS = {"a": "day", "b": "night"}


def encoded(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def labelme(extra=()):
    shapes = [
        {"label": "box", "points": [RECTANGLE[2:], RECTANGLE[:2]], "shape_type": "rectangle"},
        {"label": "corner", "points": CORNER, "shape_type": "polygon"},
        {"label": "blob", "points": [[2, 22], [8, 26]], "shape_type": "mask", "mask": encoded(BLOB[22:27, 2:9])},
        {"label": "nose", "points": [[1, 1]], "shape_type": "point"},
        *extra,
    ]
    for name, tag in TAGS.items():
        about = {"imagePath": f"..\\images\\{name}.png", "imageWidth": WIDTH, "imageHeight": HEIGHT}
        put(f"json/{name}.json", {"flags": {own: own == tag for own in TAGS.values()}, "shapes": shapes, **about})


def cvat(extra=""):
    runs = ", ".join(str(len(list(run))) for _, run in groupby(BLOB[22:27, 2:9].ravel()))
    shapes = (
        '<box label="box" xtl="4" ytl="3" xbr="14" ybr="9"/><points label="nose" points="1,1"/>'
        f'<polygon label="corner" points="{";".join(f"{x},{y}" for x, y in CORNER)}"/>'
        f'<mask label="blob" rle="{runs}" left="2" top="22" width="7" height="5"/>{extra}'
    )
    images = (
        f'<image name="{name}.png" subset="default" width="40" height="30">{shapes}<tag label="{tag}"/></image>'
        for name, tag in TAGS.items()
    )
    put("annotations.xml", f"<annotations><version>1.1</version>{''.join(images)}</annotations>")


def brushed(inside):
    """A header, and then each run of RGBA values as a repeat whose length takes the widest of four widths."""
    values = (inside.ravel().repeat(4) * 255).tolist()
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    bits += "".join(f"111{len(list(run)) - 1:016b}{value:08b}" for value, run in groupby(values))
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def studio_results(extra=()):
    values = [
        {"x": 10, "y": 10, "width": 25, "height": 20, "rotation": 0, "rectanglelabels": ["box"]},
        {"points": [[x / 0.4, y / 0.3] for x, y in CORNER], "polygonlabels": ["corner"]},
        {"format": "rle", "rle": brushed(BLOB), "brushlabels": ["blob"]},
        {"x": 1, "y": 1, "width": 0.3, "keypointlabels": ["nose"]},
        *extra,
    ]
    return [{"original_width": WIDTH, "original_height": HEIGHT, "value": value} for value in values]


def label_studio(extra=()):
    tasks = []
    for name, tag in TAGS.items():
        results = [*studio_results(extra), {"from_name": "time", "value": {"choices": [tag]}}]
        annotations = [{"result": [], "was_cancelled": True}, {"result": results}]
        tasks.append({"data": {"image": f"/data/upload/3/0a1b2c3d-{name}.png"}, "annotations": annotations})
    put("project.json", tasks)


def label_studio_minimal():
    regions = [result | result.pop("value") for result in studio_results()]
    url = "/data/local-files/?d=images%2F{}.png"
    put(
        "min.json", [{"image": url.format(n), "annotation_id": 1, "label": regions, "time": t} for n, t in TAGS.items()]
    )


@pytest.fixture(autouse=True)
def photos():
    pictures("images/a.png", "images/b.png")


@pytest.mark.parametrize("export", [labelme, cvat, label_studio, label_studio_minimal])
def test_every_job_reads_every_tool(export):
    export()
    assert boxes(context=(context := new_context())) == {"": {"images/a.png": BOXES, "images/b.png": BOXES}}
    assert [len(paths) for fault, paths in context.skips.notes.items() if "left out" in fault] == [2]
    assert masks() == (
        ("background", "blob", "box", "corner"),
        {"images/a.png": MASK.tolist(), "images/b.png": MASK.tolist()},
    )
    assert labels() == labels("face") == {"": {"images/a.png": "day", "images/b.png": "night"}}
    assert [len(sample.target.boxes) for sample in read("track")[""]] == [3, 3]
    first, second = (sample.target.cells for sample in read("multitask")[""])
    assert first != second


@pytest.mark.parametrize(
    ("export", "extra", "corners"),
    [
        (labelme, [{"label": "x", "points": [[20, 15], [23, 19]], "shape_type": "circle"}], (15, 10, 25, 20)),
        (
            labelme,
            [{"label": "x", "points": [[n, n], [n + 2, n], [n, n + 2]], "group_id": 0} for n in (1, 9)],
            (1, 1, 11, 11),
        ),
        (cvat, '<box label="x" xtl="10" ytl="12" xbr="30" ybr="18" rotation="90"/>', (17, 5, 23, 25)),
        (cvat, '<ellipse label="x" cx="20" cy="15" rx="8" ry="4"/>', (12, 11, 28, 19)),
        (
            label_studio,
            [{"x": 50, "y": 10, "width": 25, "height": 20, "rotation": 90, "labels": ["x"]}],
            (14, 3, 20, 13),
        ),
    ],
)
def test_round_turned_and_grouped_shapes(export, extra, corners):
    export(extra)
    assert boxes()[""]["images/a.png"][3:] == [("x", *corners)]


def test_labelme_may_hold_the_picture_itself():
    pixels = np.asarray(Image.open(DATA / "images/a.png"))
    labelme()
    put("c.json", {"shapes": [], "imagePath": "gone.png", "imageData": encoded(pixels)})
    sample = read("detect")[""][0]
    assert (sample.name, np.asarray(Image.open(sample.path)).tolist()) == ("c.json/image.png", pixels.tolist())


def test_cvats_subsets_may_reuse_names():
    pictures("images/Train/x.png", "images/Validation/x.png")
    image = '<image name="x.png" subset="{0}"><box label="{0}" xtl="1" ytl="1" xbr="9" ybr="9"/></image>'
    put("annotations.xml", f"<annotations>{image.format('Train')}{image.format('Validation')}</annotations>")
    assert boxes() == {own.lower(): {f"images/{own}/x.png": [(own, 1, 1, 9, 9)]} for own in ("Train", "Validation")}


def test_label_studio_takes_no_side_between_annotators():
    first, second = ({"result": studio_results()[:length]} for length in (1, 2))
    annotations = {"a": [first, second], "b": [first, second | {"ground_truth": True}]}
    put("project.json", [{"data": {"image": f"{name}.png"}, "annotations": own} for name, own in annotations.items()])
    assert boxes(context=(context := new_context())) == {"": {"images/b.png": BOXES[1:]}}
    assert "differ" in context.skips.reasons[DATA / "images/a.png"]


@pytest.mark.parametrize(
    ("export", "extra", "message"),
    [
        (labelme, [{"label": "x"}], "a.json is not a valid labelme file: an entry lacks 'points'"),
        (cvat, '<mask label="x" rle="1, 999999999999" left="0" top="0" width="2" height="2"/>', "runs do not fill"),
        (label_studio, [{"rle": [255] * 9, "brushlabels": ["x"]}], "not of its image's size"),
    ],
)
def test_a_bad_shape_is_named(export, extra, message):
    export(extra)
    with pytest.raises(UserError, match=message):
        boxes()
