"""Files as people have them. One odd file, tag, shape or name costs that alone, and many stop the run."""

import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import treadle
from tests.data.support import (
    DATA,
    SIZE,
    boxes,
    coco,
    for_training,
    labels,
    lines,
    masks,
    new_context,
    pictures,
    put,
    read,
)
from tests.jobs.detect.datasets import xml
from tests.support import TINY, train
from treadle import UserError
from treadle.data.sources.images import Decoder
from treadle.data.structures import outlines

NAMES = [f"p{number}" for number in range(6)]
PETS = [f"{kind}/{kind}{number}" for kind in ("cat", "dog") for number in range(3)]
BOX = ("cat", 4, 6, 12, 18)
SQUARE = np.zeros(SIZE[::-1], np.uint8)
SQUARE[5:20, 8:24] = 255


def trained_names(context=None):
    return sorted(for_training("classify", context, val_fraction=0).train.names())


@pytest.mark.parametrize(("kind", "value"), [(9, 65537), (9, -6), (2, 0x36000000), (3, 0)])
def test_a_broken_orientation_leaves_the_picture_as_stored(kind, value):
    pictures(*(f"{name}.jpg" for name in PETS))
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIi", 8, 1, 0x0112, kind, 1, value) + bytes(4)
    Image.open(DATA / "cat/cat0.jpg").save(DATA / "cat/cat0.jpg", exif=exif)
    assert len(trained_names()) == len(PETS)
    assert Decoder(10**6)(DATA / "cat/cat0.jpg").size == SIZE


@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize(("kind", "white"), [("f4", 1), ("f8", 1), ("f2", 1), ("i2", 4095), ("u4", 4095)])
def test_deep_colour_tiffs(kind, white, planar):
    pixels = np.random.default_rng(0).integers(256, size=(*SIZE[::-1], 3))
    stored = (pixels / 255 * white).astype(kind)
    stored = np.moveaxis(stored, -1, 0) if planar == "separate" else stored
    tifffile.imwrite("a.tif", stored, photometric="rgb", planarconfig=planar)
    assert np.abs(np.asarray(Decoder(10**6)(Path("a.tif"))) - pixels).max() <= 1


def test_a_few_pictures_past_a_limit_are_skipped_and_many_are_refused():
    pictures(*(f"{name}.png" for name in PETS))
    tifffile.imwrite(DATA / "cat/stack.tif", np.zeros((7, 8, 8), np.uint8))
    Image.new("1", (4000, 4000)).save(DATA / "dog/huge.png")
    assert len(trained_names(context := new_context())) == len(PETS)
    assert sorted(path.name for path in context.skips.reasons) == ["huge.png", "stack.tif"]
    Image.new("1", (4000, 4001)).save(DATA / "dog/huger.png")
    with pytest.raises(UserError, match=r"stack\.tif is made of 7 bands.*2 other samples"):
        trained_names()


def as_yolo(odd):
    put("data.yaml", "names: [cat]")
    for name in NAMES:
        put(f"{name}.txt", lines("0 0.2 0.4 0.2 0.4", *["7 0.5 0.5 0.1 0.1"] * (name in odd)))


def as_voc(odd):
    for name in NAMES:
        put(f"{name}.xml", xml(SIZE, [BOX, *[("", 1, 1, 9, 9)] * (name in odd)]))


def as_coco(odd):
    put("a.json", coco(*((f"{name}.png", (0, 4, 6, 8, 12), *[(7, 1, 1, 5, 5)] * (name in odd)) for name in NAMES)))


def as_cvat(odd):
    box, stray = '<box label="cat" xtl="4" ytl="6" xbr="12" ybr="18"/>', '<polygon label="" points="1,1;9,1;5,9"/>'
    images = "".join(f'<image name="{name}.png">{box}{stray * (name in odd)}</image>' for name in NAMES)
    put("annotations.xml", f"<annotations>{images}</annotations>")


def as_labelme(odd):
    box = {"label": "cat", "points": [[4, 6], [12, 18]], "shape_type": "rectangle"}
    for name in NAMES:
        put(f"{name}.json", {"shapes": [box, *[{"label": "cat"}] * (name in odd)]})


def as_label_studio(odd):
    box = {"x": 10, "y": 20, "width": 20, "height": 40, "rectanglelabels": ["cat"]}
    results = {name: [{"value": value} for value in [box, *[box | {"x": "left"}] * (name in odd)]] for name in NAMES}
    put("a.json", [{"data": {"image": f"{name}.png"}, "annotations": [{"result": results[name]}]} for name in NAMES])


def as_table(odd):
    rows = [f"{name}.png,cat,4,6,12,18" for name in NAMES] + [f"{name}.png,cat,4,?,12,18" for name in odd]
    put("boxes.csv", lines("image,label,xmin,ymin,xmax,ymax", *rows))


@pytest.mark.parametrize("write", [as_yolo, as_voc, as_coco, as_cvat, as_labelme, as_label_studio, as_table])
def test_one_odd_shape_is_left_out_and_many_are_refused(write):
    pictures(*(f"{name}.png" for name in NAMES))
    write(NAMES[2:3])
    assert boxes(context=(context := new_context())) == {"": {f"{name}.png": [BOX] for name in NAMES}}
    assert [[path.stem for path in paths] for paths in context.skips.notes.values()] == [NAMES[2:3]]
    write(NAMES[:3])
    with pytest.raises(UserError, match="2 other samples cannot be read either"):
        boxes()


@pytest.mark.parametrize(
    ("write", "broken", "content"),
    [
        (as_yolo, "p2.txt", b"\xff\0"),
        (as_voc, "p2.xml", "<annotation><object>"),
        (as_labelme, "p2.json", '{"shapes": ['),
    ],
)
def test_a_picture_whose_file_is_broken_is_skipped_and_never_background(write, broken, content):
    pictures(*(f"{name}.png" for name in NAMES))
    write(())
    put(broken, content)
    assert list(boxes(context=(context := new_context()))[""]) == [f"{name}.png" for name in NAMES if name != "p2"]
    assert broken in context.skips.reasons[DATA / "p2.png"]


def test_one_mask_of_another_size_is_skipped():
    for name in NAMES:
        put(f"images/{name}.png")
        put(f"masks/{name}.png", SQUARE[: 20 if name == "p2" else None])
    assert len(masks(context=(context := new_context()))[1]) == len(NAMES) - 1
    assert list(context.skips.reasons) == [DATA / "masks/p2.png"]


NAMINGS = [
    ("{kind}/{name}.jpg", "{kind}/{name}.png"),
    ("{kind}/{name}.png", "{kind}/{name}_mask.png"),
    ("{kind}/{name}.tif", "{kind}/{name}_cp_masks.png"),
    ("{kind}/{name}_sat.jpg", "{kind}/{name}_mask.png"),
    ("{kind}/image_{name}.jpg", "{kind}/mask_{name}.jpg"),
    ("{kind}/images/{name}.png", "{kind}/masks/{name}.png"),
    ("{kind}/{name}.jpg", "masks/{name}.png"),
]


@pytest.mark.parametrize(("photo", "mask"), NAMINGS)
def test_masks_among_photos_are_masks_to_every_job(photo, mask):
    parts = [dict(zip(("kind", "name"), pet.split("/"), strict=True)) for pet in PETS]
    photos = [photo.format(**part) for part in parts]
    pictures(*photos)
    for part in parts:
        put(mask.format(**part), SQUARE)
    assert labels() == {"": {name: name[:3] for name in photos}}
    assert masks()[1] == dict.fromkeys(photos, (SQUARE // 255).tolist())
    assert [sample.name for sample in read("instance")[""]] == photos


def test_a_mask_is_no_unannotated_picture():
    for name in NAMES:
        put(f"{name}.jpg")
        put(f"{name}.png", SQUARE)
    as_voc(())
    assert boxes() == {"": {f"{name}.jpg": [BOX] for name in NAMES}}


def test_photos_of_masks_are_photos():
    pictures(*(names := [name for n in "ab" for name in (f"bare/{n}.jpg", f"bare/{n}_mask.jpg", f"mask/{n}.jpg")]))
    assert sorted(labels()[""]) == sorted(names)


def test_masks_with_their_own_palettes_are_read_by_colour():
    for number, name in enumerate(NAMES):
        put(f"images/{name}.png")
        mask = Image.fromarray(SQUARE // 255)
        mask.putpalette([0, 0, 0, *([255, 0, 0], [0, 0, 255])[number % 2]])
        put(f"masks/{name}.png", mask)
    classes, found = masks()
    assert classes == ("#000000", "#0000ff", "#ff0000")
    assert [np.max(mask) for mask in found.values()] == [2, 1] * 3


def test_a_class_of_crowds_is_not_counted_and_is_named(said):
    pictures(*(f"{name}.png" for name in NAMES))
    content = coco(*((f"{name}.png", (0, 1, 1, 9, 9), (1, 20, 9, 9, 9)) for name in NAMES))
    for annotation in content["annotations"]:
        annotation["iscrowd"] = annotation["category_id"]
    put("a.json", content)
    assert treadle.check("detect", DATA, val_fraction=0, **TINY).classes["train"] == {"cat": 6, "dog": 0}
    assert "All training objects of dog are crowds" in said.text


def test_a_group_joins_shapes_of_every_kind():
    put("a.png")
    shapes = (
        '<box label="x" xtl="1" ytl="1" xbr="31" ybr="21" group_id="1"/>'
        '<mask label="x" rle="0, 4" left="2" top="2" width="2" height="2" group_id="1"/>'
        '<mask label="x" rle="0, 6" left="8" top="2" width="3" height="2" group_id="1"/>'
        '<polygon label="x" points="20,10;30,10;30,20;20,20" group_id="1"/>'
    )
    put("annotations.xml", f'<annotations><image name="a.png" width="40" height="30">{shapes}</image></annotations>')
    assert boxes()[""]["a.png"] == [("x", 1, 1, 31, 21)]
    assert [outlines.area(region) for region in read("instance")[""][0].target.regions()] == [4 + 6 + 100]


def turned_photos(*rows):
    """Stored 40 wide and 30 high, and shown 30 wide and 40 high."""
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in NAMES[: len(rows)]:
        Image.open(put(f"{name}.jpg")).save(DATA / f"{name}.jpg", exif=exif)
    put("a.json", coco(*((f"{name}.jpg", (0, *row)) for name, row in zip(NAMES, rows, strict=False))))


def test_boxes_settle_which_way_up_they_were_drawn():
    either, only_upright, only_stored = (2, 4, 8, 10), (2, 28, 8, 10), (28, 4, 10, 8)
    turned_photos(either, only_upright)
    assert list(boxes()[""].values()) == [[("cat", 2, 4, 10, 14)], [("cat", 2, 28, 10, 38)]]
    turned_photos(either, only_stored)
    assert list(boxes()[""].values()) == [[("cat", 16, 2, 26, 10)], [("cat", 18, 28, 26, 38)]]
    turned_photos(either, only_stored, only_upright)
    with pytest.raises(UserError, match="drawn on different sides up"):
        boxes()


def test_spellings_of_a_class_are_one_in_every_layout():
    spellings = ["red car", "red car", "red\xa0car", "Red Car", "red\ncar ", "red\u200b  car"]
    for name, spelling in zip(NAMES, spellings, strict=True):
        put(f"{spelling}/{name}.png")
        put(f"{spelling}/{name}.xml", xml(SIZE, [(spelling, 1, 1, 9, 9)]))
    pictures("A/1.png", "a/2.png")
    assert set(labels()[""].values()) == {"red car", "A", "a"}
    assert {box[0] for found in boxes()[""].values() for box in found} == {"red car"}


@pytest.mark.parametrize("content", ["", "# To do\n"])
def test_an_empty_data_yaml_is_refused(content):
    pictures(*(f"{name}.png" for name in NAMES))
    as_yolo(())
    put("data.yaml", content)
    with pytest.raises(UserError, match=r"data\.yaml is empty"):
        boxes()


def test_data_yaml_may_list_the_pictures_or_validate_on_those_that_train():
    pictures(*(f"{name}.png" for name in NAMES))
    as_yolo(())
    put("data.yaml", "names: [cat]\ntrain: [p0.png, p1.png, p2.png, p3.png]\nval: [p4.png, p5.png]")
    assert {split: len(found) for split, found in boxes().items()} == {"train": 4, "val": 2}
    put("data.yaml", "names: [cat]\ntrain: .\nval: .")
    assert {split: len(found) for split, found in boxes().items()} == {"train": 6}


def test_tables_of_boxes_without_a_header():
    put("a.png")
    put("labels.csv", "cat,4,6,8,12,a.png,40,30")
    assert boxes() == {"": {"a.png": [BOX]}}
    put("labels.csv", "a.png,cat,4,6,8,12,1")
    with pytest.raises(UserError, match=r"labels\.csv has no header"):
        boxes()


def zipped(members):
    with zipfile.ZipFile("pets.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return "pets.zip"


@pytest.mark.parametrize("slash", ["/", "\\"])
def test_a_zip_reads_as_its_folder(slash):
    pictures(*(f"{name}.png" for name in PETS))
    members = {f"pets/{name}.png".replace("/", slash): (DATA / f"{name}.png").read_bytes() for name in PETS}
    found = treadle.check("classify", zipped(members | {"__MACOSX/pets/._a.png": b""}), val_fraction=0, **TINY)
    assert found.classes == {"train": {"cat": 3, "dog": 3}}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"../out.txt": b"x"}, "leads out of its folder"),
        ({"C:\\out.txt": b"x"}, "leads out of its folder"),
        ({"big.txt": bytes(3 * 10**6)}, "unpacks to 3 MB. Raise --cache-limit"),
    ],
)
def test_an_unsafe_zip_is_refused_before_anything_is_written(members, message):
    with pytest.raises(UserError, match=message):
        treadle.check("classify", zipped(members), cache_dir="cache", cache_limit="1MB")
    assert not list(Path().rglob("*.txt"))


def test_a_zip_that_is_cut_short():
    path = Path(zipped({"a.png": b"x"}))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match="Download it again"):
        treadle.check("classify", path)


def test_a_model_is_scored_on_data_that_spells_its_classes_otherwise():
    pictures(*(f"{name}.png" for name in NAMES))
    as_voc(())
    model = treadle.load(train(DATA, "detect", steps=1, val_fraction=0))
    put("p0.xml", xml(SIZE, [("CAT", *BOX[1:])] * 9))
    assert list(model.evaluate(DATA).per_class) == ["cat"]
