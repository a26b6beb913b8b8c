import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from pycocotools.cocoeval import Params

from tests.data.support import DATA, SIZE, coco, lines, new_context, pictures, put
from treadle import UserError
from treadle.data.formats import detection
from treadle.data.listing import Samples
from treadle.data.structures import keypoints
from treadle.data.structures.boxes import ObjectTable
from treadle.data.structures.keypoints import PERSON, Skeleton
from treadle.data.structures.settling import settle_keypoints
from treadle.data.toy import digits

NAMES = ["nose", "left_ear", "right_ear"]


def read(context=None):
    context = context or new_context()
    splits = detection.read_keypoints(DATA, context, ()).splits
    return settle_keypoints(Samples.joined([*splits.values()]), context)


def table(context=None):
    return ObjectTable.of(read(context))


def write_coco(*annotations, categories=({"keypoints": NAMES},), name="annotations.json", picture="a.png"):
    put(picture)
    content = coco((picture, *((0, number, 1, 20, 20) for number in range(len(annotations)))))
    content["categories"] = [{"id": number, "name": f"c{number}"} | own for number, own in enumerate(categories)]
    for entry, own in zip(content["annotations"], annotations, strict=True):
        entry |= own if isinstance(own, dict) else {"keypoints": own}
    put(name, content)


def write_yolo(config, *rows):
    put("images/train/a.png")
    put("labels/train/a.txt", lines(*(f"0 0.5 0.5 0.5 0.4 {row}" for row in rows)))
    put("data.yaml", f"train: images/train\nnames: [cow]\n{config}")


def test_cocos_points_areas_and_skeleton_survive_the_remembered_listing():
    category = {"keypoints": NAMES, "skeleton": [[1, 2], [1, 3]], "sigmas": [0.1, 0.2, 0.2]}
    first = {"keypoints": [3, 4.5, 2, 5, 6, 1, 7, 8, 0], "area": 12.5}
    write_coco(first, [0, 0, 2, -1, -1, 1, None, None, 2], {"iscrowd": 1}, categories=[category])
    for found in (table(), table()):
        assert found.keypoints().tolist() == [[[3, 4.5, 2], [5, 6, 1], [0, 0, 0]], [[0] * 3] * 3, [[0] * 3] * 3]
        np.testing.assert_array_equal(found.areas, [12.5, np.nan, np.nan])
        assert found.crowd.tolist() == [False, False, True]
        assert found.skeleton == Skeleton(names=NAMES, flip=(0, 2, 1), edges=((0, 1), (0, 2)), sigmas=(0.1, 0.2, 0.2))
    assert Skeleton.model_validate_json(found.skeleton.model_dump_json()) == found.skeleton


def test_the_listing_is_not_read_a_second_time(monkeypatch):
    write_coco([1, 2, 2] * 3)
    first = table().skeleton
    monkeypatch.setattr("treadle.data.reading.recognition.choose", None)
    assert table().skeleton == first


@pytest.mark.parametrize(
    ("config", "row"),
    [
        ("kpt_shape: [3, 2]", "0.25 0.5 0 0 0 0.1"),
        ("kpt_shape: [3, 2]", "0.25 0.5 -1 -1 0 0.1"),
        ("kpt_shape: [3, 3]", "0.25 0.5 2 0 0 2 0 0.1 2.000000"),
        ("", "0.25 0.5 2 0.3 0.3 0 0 0.1 2"),
    ],
)
def test_yolos_points_come_in_pixels_and_unlabelled_ones_count_for_nothing(config, row):
    write_yolo(config, row, "")
    assert table().keypoints().tolist() == [[[10, 15, 2], [0, 0, 0], [0, 3, 2]], [[0] * 3] * 3]
    assert table().skeleton == Skeleton(names=("0", "1", "2"))


def test_the_fingerprint_covers_points_and_not_how_an_unlabelled_one_is_written():
    def label(row):
        write_yolo("kpt_shape: [2, 3]", row)
        return read()[0].label

    assert label("0.5 0.5 2 0 0 0") == label("0.5 0.5 2 0.1 0.1 0") != label("0.5 0.6 2 0 0 0")


@pytest.mark.parametrize(
    ("config", "flip", "fault"),
    [
        ("flip_idx: [0, 2, 1]", (0, 2, 1), None),
        ("", None, None),
        ("flip_idx: [0, 1, 2]", None, keypoints.SWAPS_NOTHING),
        ("flip_idx: [0, 1, 1]", None, keypoints.NO_PERMUTATION),
        ("flip_idx: [1, 2, 0]", None, keypoints.NO_PERMUTATION),
        ("flip_idx: [1, 0]", None, keypoints.NO_PERMUTATION),
        (f"kpt_names: {{0: {NAMES}}}", (0, 2, 1), None),
        (f"kpt_names: {NAMES}\nflip_idx: [0, 1, 2]", (0, 2, 1), keypoints.SWAPS_NOTHING),
        (f"kpt_names: {NAMES}\nflip_idx: [1, 0, 2]", (0, 2, 1), keypoints.AGAINST_NAMES),
    ],
)
def test_only_a_flip_that_can_be_right_is_trusted(config, flip, fault):
    write_yolo(f"kpt_shape: [3, 2]\n{config}", "0.1 0.1 " * 3)
    context = new_context()
    assert table(context).skeleton.flip == flip
    assert list(context.skips.notes) == [fault] * bool(fault)


@pytest.mark.parametrize(
    ("names", "flip"),
    [
        ("L_Eye, R_Eye, Nose, tail", (1, 0, 2, 3)),
        ("LShoulder, neck, RShoulder", (2, 1, 0)),
        ("earLeft, Ear right", (1, 0)),
        ("paw_fl, paw_fr, lb_paw, rb_paw", (1, 0, 3, 2)),
        ("top-left, top-right, bottom-right, bottom-left", (1, 0, 3, 2)),
        ("left_eye, right_eye, left_hoof", None),
        ("head, tail, rear, leg", None),
    ],
)
def test_names_say_how_to_flip(names, flip):
    assert Skeleton.stated(names.split(", "), pytest.fail).flip == flip


def test_only_cocos_seventeen_points_get_its_sigmas():
    def stated(names, flip=()):
        return Skeleton.stated(names, pytest.fail, flip)

    assert PERSON.sigmas == pytest.approx(Params("keypoints").kpt_oks_sigmas)
    assert PERSON.flip == (0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15)
    assert stated(keypoints.number_points(17), PERSON.flip) == stated(PERSON.names) == PERSON
    assert stated(keypoints.number_points(17)) == Skeleton(names=keypoints.number_points(17), sigmas=PERSON.sigmas)
    assert stated(keypoints.number_points(17), (1, 0, *range(2, 17))).sigmas is None
    assert stated([f"joint {number}" for number in range(17)]).sigmas is None


def test_categories_share_the_points_of_one_name():
    categories = [{"keypoints": ["nose", "tail"], "skeleton": [[0, 1]]}, {"keypoints": ["beak", "tail"]}, {}]
    bird = {"category_id": 1, "keypoints": [5, 6, 7, 8]}
    write_coco([1, 2, 2, 3, 4, 1], bird, {"category_id": 2}, categories=categories)
    assert table().skeleton == Skeleton(names=("nose", "tail", "beak"), edges=((0, 1),))
    assert table().keypoints()[:2].tolist() == [[[1, 2, 2], [3, 4, 1], [0, 0, 0]], [[0, 0, 0], [7, 8, 2], [5, 6, 2]]]


def test_cocos_file_of_keypoints_is_taken_and_its_instances_are_not():
    write_coco([1, 2, 2] * 3, name="annotations/person_keypoints_train2017.json", picture="train2017/a.png")
    write_coco({}, {}, name="annotations/instances_train2017.json", picture="train2017/a.png", categories=[{}])
    assert table().keypoints().shape == (1, 3, 3)


def test_an_object_without_a_box_takes_that_of_its_labelled_points():
    write_coco({"keypoints": [3, 4, 2, 9, 8, 1, 0, 0, 0], "bbox": None})
    assert table().corners.tolist() == [[3, 4, 9, 8]]


@pytest.mark.parametrize("turn", [5, 6, 7, 8])
def test_points_marked_before_the_exif_turn_are_turned_with_the_photo(turn):
    write_coco([3.5, 7.5, 2] * 3)
    image, exif = Image.new("L", SIZE), Image.Exif()
    exif[ExifTags.Base.Orientation] = turn
    image.putpixel((3, 7), 255)
    image.save(DATA / "a.png", exif=exif)
    with Image.open(DATA / "a.png") as saved:
        [(y, x)] = np.argwhere(np.asarray(ImageOps.exif_transpose(saved)))
    assert table().keypoints()[0, 0].tolist() == [x + 0.5, y + 0.5, 2]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: write_coco([1, 2, 2, 3]), "has 3 keypoints, and an entry 4 numbers"),
        (lambda: write_coco(["a"] * 9), "not a valid COCO file"),
        (lambda: write_coco({}), "have no keypoints"),
        (lambda: write_yolo("", "0.1 0.2 0.3 0.4"), "states with `kpt_shape`"),
        (lambda: write_yolo("kpt_shape: [1, 3]", "25 12 2"), "far outside"),
        (lambda: write_yolo("kpt_shape: [1, 2]\nflip_idx: [a]", "0.1 0.1"), "`flip_idx` should be a list of numbers"),
        (lambda: pictures("a.png"), "Found no objects with keypoints"),
    ],
)
def test_bad_keypoints_are_named(write, message):
    write()
    with pytest.raises(UserError, match=message):
        read()


def test_splits_with_different_points_are_refused():
    for split, names in (("train", NAMES), ("val", NAMES[::-1])):
        write_coco([1, 2, 2] * 3, categories=[{"keypoints": names}], name=f"{split}.json", picture=f"{split}/a.png")
    with pytest.raises(UserError, match="same keypoints, in the same order"):
        read()


def test_a_mirrored_digit_has_the_points_that_the_flip_says():
    ink, flip = next(digits.scenes()).inks[0][1], Skeleton.stated(digits.POINTS, pytest.fail).flip
    points, mirrored = (np.reshape(digits._quarters(own), (-1, 3)) for own in (ink, ink[:, ::-1]))
    points[:, 0] = digits.SIDE - points[:, 0]
    assert mirrored == pytest.approx(points[list(flip)], abs=0.011)
