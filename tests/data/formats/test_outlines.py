import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import ExifTags, Image, ImageOps
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from tests.data.support import DATA, SIZE, coco, lines, new_context, pictures, put
from treadle import UserError
from treadle.data.formats import detection, voc
from treadle.data.listing import Samples
from treadle.data.structures import outlines
from treadle.data.structures.boxes import ObjectTable
from treadle.data.structures.settling import settle_boxes, settle_outlines

WIDTH, HEIGHT = SIZE
TRIANGLE, SQUARE = [2, 2, 14.5, 3, 6, 12.25], [20, 10, 30, 10, 30, 20, 20, 20]


def read(context=None):
    context = context or new_context()
    return {
        name: settle_outlines(own, context) for name, own in detection.read_outlines(DATA, context, ()).splits.items()
    }


def objects(context=None):
    """Each picture's objects as a class, whether it is a crowd, and pixels."""
    return {
        sample.path.stem: [
            (box.label, box.crowd, coco_mask.decode(region).astype(bool).tolist())
            for box, region in zip(sample.target.boxes, sample.target.regions(), strict=True)
        ]
        for own in read(context).values()
        for sample in own
    }


def filled(*polygons):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(list(polygons), HEIGHT, WIDTH))).astype(bool)


def write_coco(*annotations):
    """Each is a segmentation, or the fields of an annotation."""
    pictures("a.png", "empty.png")
    content = coco(("a.png", *((0, number, 1, 20, 20) for number in range(len(annotations)))), ("empty.png",))
    for number, (entry, own) in enumerate(zip(content["annotations"], annotations, strict=True)):
        entry |= {"id": number} | (own if isinstance(own, dict) and "size" not in own else {"segmentation": own})
    return put("annotations.json", content)


def id_mask(*values, dtype=np.uint8):
    """A column of ten pixels' width for each value, below a strip of background."""
    ids = np.zeros((HEIGHT, WIDTH), dtype)
    for place, value in enumerate(values):
        ids[5:, 10 * place : 10 * place + 10] = value
    return ids


def with_palette(ids):
    image = Image.fromarray(ids)
    image.putpalette([level for number in range(256) for level in voc.palette_colour(number)])
    return image


def column(place, label="object", crowd=False):
    return label, crowd, (id_mask(*[0] * place, 1) == 1).tolist()


def test_cocos_polygons_and_runs_are_pycocotools_masks():
    packed = coco_mask.encode(np.asfortranarray(filled(TRIANGLE), np.uint8))
    path = write_coco(
        [TRIANGLE, SQUARE],
        {"size": packed["size"], "counts": packed["counts"].decode()},
        {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [35, 70, 1095]}, "iscrowd": 1, "area": 70},
        [[30, 20, 50, 25, 35, 40]],
    )
    oracle = COCO(path)
    expected = [("cat", n == 2, oracle.annToMask(oracle.anns[n]).astype(bool).tolist()) for n in range(4)]
    assert objects() == objects() == {"a": expected, "empty": []}
    np.testing.assert_array_equal(ObjectTable.of(read()[""]).areas, [np.nan, np.nan, 70, np.nan])


def test_the_same_outline_from_any_layout_has_one_fingerprint_and_a_moved_corner_another():
    def label(settle=settle_outlines):
        context = new_context()
        return settle(detection.read_outlines(DATA, context, ()).splits[""], context)[0].label

    path = write_coco({"segmentation": [TRIANGLE], "bbox": None})
    first = label()
    path.unlink()
    put("classes.txt", "cat")
    path = put("a.txt", " ".join(map(str, [0, *np.divide(TRIANGLE, SIZE * 3)])))
    assert label() == first
    of_boxes = label(settle_boxes)
    put("a.txt", " ".join(map(str, [0, *np.divide([*TRIANGLE[:4], 7, 12.25], SIZE * 3)])))
    assert label() != first
    assert label(settle_boxes) == of_boxes


@pytest.mark.parametrize(
    ("outline", "fault"),
    [
        ([], "without an outline"),
        (None, "without an outline"),
        ([[1, 2, 3, 4]], "without an outline"),
        ([[1, 2, 3, 4, 5, 6, 7]], "odd count"),
        ([[1, 2, 3, 4, 5, 1e9]], "far outside"),
        ([[1, 2, 3, 4, 5, None]], "not a list of numbers"),
        ({"size": [3, 4], "counts": [6, 6]}, "size is not"),
        ({"size": [HEIGHT, WIDTH], "counts": [6, 6]}, "do not fit"),
        ({"size": [HEIGHT, WIDTH], "counts": "!!!"}, "do not fit"),
        ({"size": [HEIGHT, WIDTH], "counts": "zzzzzzzz"}, "do not fit"),
    ],
)
def test_an_object_without_a_sound_outline_is_counted_and_neither_object_nor_background(outline, fault):
    write_coco(SQUARE, outline)
    for context in (new_context(), new_context()):
        sound, other = objects(context)["a"]
        assert sound == ("cat", False, filled(SQUARE).tolist())
        assert other == ("cat", True, filled([1, 1, 21, 1, 21, 21, 1, 21]).tolist())
        assert [fault in said for _, said in context.skips.rows()] == [True]


def test_boxes_alone_are_refused_and_give_way_to_masks():
    write_coco([])
    with pytest.raises(UserError, match="COCO annotations in data have no outlines"):
        read()
    put("masks/a.png", id_mask(1, 2))
    put("masks/empty.png", id_mask())
    assert objects() == {"a": [column(0), column(1)], "empty": []}


@pytest.mark.parametrize("turn", [5, 6, 7, 8])
def test_outlines_drawn_before_the_exif_turn_are_turned_with_the_photo(turn):
    def upright(pixels):
        image = Image.fromarray(pixels)
        image.getexif()[ExifTags.Base.Orientation] = turn
        return np.asarray(ImageOps.exif_transpose(image)).tolist()

    packed = coco_mask.encode(np.asfortranarray(filled(TRIANGLE), np.uint8))
    runs = {"size": packed["size"], "counts": packed["counts"].decode()}
    write_coco({"segmentation": [SQUARE], "bbox": [20, 10, 10, 10]}, {"segmentation": runs, "bbox": None})
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = turn
    Image.new("RGB", SIZE).save(DATA / "a.png", exif=exif)
    assert sorted(pixels for *_, pixels in objects()["a"]) == sorted(upright(filled(own)) for own in (SQUARE, TRIANGLE))
    target = read()[""][0].target
    assert target.corners().tolist() == [list(outlines.box(region)) for region in target.regions()]


def test_a_tools_grouped_polygons_are_one_object_and_its_rectangles_are_no_outlines():
    def shape(points, kind="polygon", group=None):
        return {"label": "cat", "points": np.reshape(points, (-1, 2)).tolist(), "shape_type": kind, "group_id": group}

    put("a.png")
    shapes = [shape(TRIANGLE, group=1), shape(SQUARE, group=1), shape([20, 10, 30, 20], "rectangle")]
    put("a.json", {"shapes": shapes, "imagePath": "a.png", "imageWidth": WIDTH, "imageHeight": HEIGHT})
    assert objects()["a"] == [("cat", False, filled(TRIANGLE, SQUARE).tolist()), ("cat", True, filled(SQUARE).tolist())]


def test_a_table_has_a_row_of_runs_for_each_object():
    put("a.png")
    put("train.csv", lines("ImageId,EncodedPixels", "a.png,1 60", "a.png,301 30"))
    assert read()["train"][0].target.corners().tolist() == [[0, 0, 2, HEIGHT], [10, 0, 11, HEIGHT]]


@given(arrays(np.int32, st.tuples(st.integers(1, 6), st.integers(1, 6)), elements=st.integers(0, 3)))
def test_the_runs_of_each_id_are_pycocotools(ids):
    found = {value: outlines.compressed_runs(runs, ids.shape[::-1]) for value, runs in outlines.runs_by_value(ids)}
    assert found == {value: coco_mask.encode(np.asfortranarray(ids == value, np.uint8)) for value in np.unique(ids)}


@pytest.mark.parametrize(
    ("photo", "mask", "ids"),
    [
        ("PNGImages/a.png", "PedMasks/a_mask.png", id_mask(1, 2, 3)),
        ("images/a.jpg", "masks/a.png", id_mask(85, 170, 255)),
        ("images/a.jpg", "instances/a.png", id_mask(255, 300, 60000, dtype=np.uint16)),
        ("images/a.jpg", "instance_masks/a_inst.png", with_palette(id_mask(1, 2, 3, 255))),
        ("images/a.jpg", "labels/a.png", with_palette(id_mask(1, 2, 3)).convert("RGB")),
    ],
)
def test_each_id_of_a_png_is_an_object(photo, mask, ids):
    put(photo)
    put(mask, ids)
    assert objects() == {"a": [column(0), column(1), column(2)]}


def test_several_files_of_one_photo_each_give_objects_and_a_list_of_one_class_names_them():
    put("images/a.png")
    put("masks/a_mask.png", id_mask(255))
    put("masks/a_mask_1.png", id_mask(0, 255))
    put("classes.txt", lines("background", "cell"))
    assert objects() == {"a": [column(0, "cell"), column(1, "cell")]}


@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_vocs_objects_take_their_classes_from_its_other_masks(mode):
    for name in ("2007_000001", "2007_000002"):
        put(f"JPEGImages/{name}.jpg")
        put(f"SegmentationObject/{name}.png", with_palette(id_mask(1, 2, 3, 255)).convert(mode))
        put(f"SegmentationClass/{name}.png", with_palette(id_mask(8, 8, 12, 255)).convert(mode))
    put("JPEGImages/2007_000003.jpg")
    put("ImageSets/Segmentation/train.txt", "2007_000001")
    put("ImageSets/Segmentation/val.txt", "2007_000002")
    context = new_context()
    assert objects(context)["2007_000002"] == [column(0, "cat"), column(1, "cat"), column(2, "dog")]
    assert {split: len(own) for split, own in read().items()} == {"train": 1, "val": 1}
    assert not context.skips


def test_cityscapes_has_objects_and_groups_of_eight_classes():
    put("leftImg8bit/train/bonn/bonn_0_leftImg8bit.png")
    put("gtFine/train/bonn/bonn_0_gtFine_instanceIds.png", id_mask(26000, 26001, 24, 7, dtype=np.uint16))
    put("gtFine/train/bonn/bonn_0_gtFine_labelIds.png", id_mask(26, 26, 24, 7))
    assert objects() == {"bonn_0_leftImg8bit": [column(0, "car"), column(1, "car"), column(2, "person", crowd=True)]}


def test_masks_of_classes_are_not_taken_for_objects_but_name_those_beside_them():
    put("images/a.png")
    put("masks/a.png", id_mask(1, 2, 2))
    put("classes.txt", lines("background", "cat", "dog"))
    with pytest.raises(UserError, match="seem to be classes"):
        read()
    put("instances/a.png", id_mask(5, 6, 7))
    assert objects() == {"a": [column(0, "cat"), column(1, "dog"), column(2, "dog")]}


def test_a_damaged_mask_skips_its_photo_and_a_changed_one_is_read_again():
    pictures("images/a.png", "images/b.png")
    put("masks/a.png", id_mask(1, 2))
    put("masks/b.png", b"no picture")
    context = new_context()
    assert list(objects(context)) == ["a"]
    assert "its mask cannot be read" in context.skips.reasons[DATA / "images/b.png"]
    put("masks/b.png", id_mask(1))
    assert objects()["b"] == [column(0)]


def test_splits_that_are_joined_keep_their_outlines():
    write_coco([TRIANGLE])
    context = new_context()
    listed = detection.read_outlines(DATA, context, ()).splits[""]
    joined = settle_outlines(Samples.joined([listed[1:], listed[:1]]), context)
    assert joined[1].label == read()[""][0].label
