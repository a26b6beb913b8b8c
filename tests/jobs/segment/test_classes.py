"""A mask's classes are never merged or dropped unannounced."""

import numpy as np
import pytest
from PIL import Image

from tests.data.support import SIZE, labels, lines, masks, new_context, put
from treadle import UserError


def bands(*values):
    """A mask of upright bands of one width."""
    return np.repeat(np.array([values], np.uint8), SIZE[0] // len(values), axis=1).repeat(SIZE[1], axis=0)


def write(**by_name):
    for name, mask in by_name.items():
        put(f"images/{name}.png")
        put(f"masks/{name}.png", mask)


def test_ignored_pixels_are_counted(said):
    write(a=bands(0, 1), b=bands(0, 1, 1, 2, 2, 2, 2, 255))
    masks(ignore=None)
    assert "Ignoring 150 of the masks' pixels, 6.2%: those with the id 255" in said.text


def test_white_that_looks_like_a_class_is_refused_until_the_user_decides():
    write(a=bands(0, 1), b=bands(0, 0, 0, 0, 0, 0, 0, 255))
    with pytest.raises(UserError, match=r"looks like a class.*--ignore 256.*--ignore 255"):
        masks(ignore=None)
    assert masks(ignore=255) != masks(ignore=256)


def test_three_greys():
    write(a=bands(0, 0, 0, 128, 128, 128, 128, 255))
    assert masks()[0] == ("0", "128")
    with pytest.raises(UserError, match="--ignore 256"):
        masks(ignore=None)
    assert masks(ignore=256)[0] == ("0", "128", "255")


def with_palette(ids, *colours):
    image = Image.fromarray(ids)
    image.putpalette([level for colour in [(0, 0, 0), *colours] for level in colour])
    return image


def test_palettes_that_differ_beside_a_list_without_colours(said):
    red, green = (200, 0, 0), (0, 200, 0)
    put("classes.txt", "soil\nleaf\nweed")
    write(a=with_palette(bands(0, 1), red), b=with_palette(bands(0, 1), green))
    masks()
    assert "the id 1 is (200, 0, 0) in one and (0, 200, 0) in the other" in said.text
    write(c=with_palette(bands(0, 0, 1, 2), red, green))
    with pytest.raises(UserError, match=r"palettes of .* differ.*has no colours"):
        masks()


def test_two_classes_of_one_colour_are_refused():
    write(a=bands(0, 1))
    put("class_dict.csv", "name,r,g,b\nsky,0,0,9\nsea,0,0,9\n")
    with pytest.raises(UserError, match="gives both sky and sea the colour"):
        masks()


def test_further_masks_are_joined_and_another_version_is_named():
    put("benign/scan (1).png")
    put("benign/scan (1)_mask.png", bands(255, 0, 0, 0))
    put("benign/scan (1)_mask_1.png", bands(0, 0, 0, 255))
    second = put("old_masks/scan (1).png", bands(0, 255))
    assert masks(context=(context := new_context()))[1] == {"benign/scan (1).png": bands(1, 0, 0, 1).tolist()}
    assert context.skips.reasons[second].startswith("a second mask of data/benign/scan (1).png")


def test_a_folder_of_masks_for_each_class():
    put("images/a.png")
    put("images/b.png")
    for name, mask in {"crack/a": bands(255, 0, 0, 0), "rust/a": bands(255, 255, 0, 0), "rust/b": bands(0, 1)}.items():
        put(f"masks/{name}.png", mask)
    expected = {"images/a.png": bands(1, 2, 0, 0).tolist(), "images/b.png": bands(0, 2).tolist()}
    assert masks() == (("background", "crack", "rust"), expected)


def test_a_list_of_classes_holds_for_its_own_folder():
    for folder, names in (("a", "ground cat dog"), ("b", "ground dog")):
        put(f"{folder}/images/1.png")
        put(f"{folder}/masks/1.png", bands(0, 1))
        put(f"{folder}/classes.txt", lines(*names.split()))
    expected = {"a/images/1.png": bands(0, 1).tolist(), "b/images/1.png": bands(0, 2).tolist()}
    assert masks() == (("ground", "cat", "dog"), expected)


@pytest.mark.parametrize("has_list", [False, True])
def test_ade20ks_zero_is_unlabelled(has_list):
    put(photo := "images/training/ADE_train_00000001.jpg")
    put("annotations/training/ADE_train_00000001.png", bands(0, 1, 2, 2))
    if has_list:
        put(
            "objectInfo150.txt",
            "Idx\tRatio\tTrain\tVal\tName\n1\t0.15\t116\t11\twall\n2\t0.1\t60\t6\tbuilding, edifice\n",
        )
    names, found = masks()
    assert (names[:2], found) == (
        ("wall", "building") if has_list else ("1", "2"),
        {photo: bands(255, 0, 1, 1).tolist()},
    )


@pytest.mark.parametrize(
    ("listing", "expected"), [(None, "acd"), ("/JPEGImages/c.jpg /SegmentationClassAug/c.png", "c")]
)
def test_vocs_augmented_masks(listing, expected):
    for name in "abcde":
        put(f"JPEGImages/{name}.jpg")
    for folder, names in (("SegmentationClass", "ab"), ("SegmentationClassAug", "abcd")):
        for name in names:
            put(f"{folder}/{name}.png", bands(0, 1))
    put("ImageSets/Segmentation/train.txt", "a")
    put("ImageSets/Segmentation/val.txt", "b")
    if listing:
        put("ImageSets/SegmentationAug/train_aug.txt", listing)
    found = labels("segment", context=(context := new_context()))
    assert {split: "".join(name[-5] for name in own) for split, own in found.items()} == {"train": expected, "val": "b"}
    assert not context.skips


def test_yolo_polygons():
    put("images/a.png")
    put("labels/a.txt", "1 0.5 0 1 0 1 1 0.5 1")
    put("classes.txt", "cat\ndog")
    assert masks() == (("background", "dog"), {"images/a.png": bands(0, 1).tolist()})
