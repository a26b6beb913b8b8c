"""No guess joins a label to a picture."""

import pytest

from tests.data.support import DATA, SIZE, boxes, coco, labels, lines, new_context, pictures, put
from tests.jobs.detect.datasets import xml
from treadle import UserError

BOX, OTHER = (0, 1, 1, 9, 9), (1, 5, 5, 9, 9)


def found(**options):
    context = new_context()
    splits = boxes(context=context, **options)
    skipped = sorted(str(path.relative_to(DATA)) for path in context.skips.reasons)
    return {split: [name for name in own if own[name]] for split, own in splits.items()}, skipped


@pytest.mark.parametrize("written", ["{}.png", "C:\\old\\photos\\{}.PNG", "/mnt/images/{}.jpg", "./{}"])
def test_a_name_finds_its_picture_after_a_move_or_a_conversion(written):
    pictures("images/a.png", "images/b.1.png")
    put("a.json", coco((written.format("a"), BOX), (written.format("b.1"), BOX)))
    assert found() == ({"": ["images/a.png", "images/b.1.png"]}, [])


@pytest.mark.parametrize("folders", [("cam1", "cam2"), ("x/cam1/images", "x/cam2/images")])
def test_a_missing_picture_is_not_its_namesake_in_another_folder(folders):
    first, second = folders
    pictures(f"{first}/0.png", f"{first}/1.png", f"{second}/1.png", f"{second}/2.png")
    put("a.json", coco(*((f"{second}/{n}.png", BOX) for n in range(3))))
    assert found() == ({"": [f"{second}/1.png", f"{second}/2.png"]}, [f"{second}/0.png"])


def test_a_folder_that_is_gone_is_not_another_that_is_listed():
    pictures("cam1/0.png", "cam1/1.png")
    put("a.json", coco(("cam1/0.png", BOX), ("cam2/1.png", OTHER)))
    assert found() == ({"": ["cam1/0.png"]}, ["cam2/1.png"])


@pytest.mark.parametrize("val", [("0", "1", "2"), ("x", "y", "2")])
def test_validation_does_not_borrow_a_training_picture(val):
    pictures(*(f"train/{n}.png" for n in range(3)), *(f"val/{n}.png" for n in val[:2]))
    put("annotations/train.json", coco(*((f"{n}.png", BOX) for n in range(3))))
    put("annotations/val.json", coco(*((f"{n}.png", OTHER) for n in val)))
    splits, skipped = found()
    assert (splits["val"], skipped) == ([f"val/{n}.png" for n in val[:2]], ["annotations/2.png"])


@pytest.mark.parametrize(
    ("suffix", "content"), [("txt", "0 0.5 0.5 0.2 0.2"), ("xml", xml(SIZE, [("cat", 1, 1, 9, 9)]))]
)
def test_a_file_whose_picture_is_gone_labels_no_namesake(suffix, content):
    pictures("a/0.png", "a/1.png", "b/1.png")
    for name in ("a/1", "b/0", "b/1"):
        put(f"{name}.{suffix}", content)
    assert found() == ({"": ["a/1.png", "b/1.png"]}, [f"b/0.{suffix}"])


def test_a_name_that_fits_two_pictures_labels_neither():
    pictures("a/0.png", "b/0.png", "a/2.png")
    put("a.json", coco(("0.png", BOX)))
    put("b.json", coco(("a/2.png", BOX)))
    assert list(boxes(context=(context := new_context(layout="coco")))[""]) == ["a/2.png"]
    assert "could be data/b/0.png or data/a/0.png" in context.skips.reasons[DATA / "0.png"]


def test_the_extension_tells_two_pictures_apart():
    pictures("a.jpg", "a.png")
    put("a.json", coco(("a.png", BOX), ("a.jpg", OTHER)))
    assert boxes()[""] == {"a.jpg": [("dog", 5, 5, 14, 14)], "a.png": [("cat", 1, 1, 10, 10)]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["images"][1].update(id="0"), "a.png and b.png both have the id 0"),
        (lambda content: content["categories"][1].update(id=0), "cat and dog both have the id 0"),
        (lambda content: content["images"][1].update(file_name="a.png"), "annotates data/a.png a second time"),
    ],
)
def test_a_repeated_id_or_picture_is_refused(change, message):
    pictures("a.png", "b.png")
    change(content := coco(("a.png", BOX), ("b.png", OTHER)))
    put("a.json", content)
    with pytest.raises(UserError, match=message):
        boxes()


def test_two_text_files_for_one_picture_are_refused():
    put("images/a.png")
    put("first/a.txt", "0 0.5 0.5 0.2 0.2")
    put("second/a.txt", "1 0.5 0.5 0.2 0.2")
    with pytest.raises(UserError, match=r"both annotate data/images/a\.png"):
        boxes()


def test_a_tables_missing_picture_is_not_the_test_sets_namesake():
    pictures(*(f"train_images/{n}.png" for n in (1, 2, 3)), *(f"test_images/{n}.png" for n in range(4)))
    put("train.csv", lines("id,label", *(f"{n},{'ab'[n % 2]}" for n in range(4))))
    assert labels(context=(context := new_context())) == {
        "train": {"train_images/1.png": "b", "train_images/2.png": "a", "train_images/3.png": "b"}
    }
    assert list(context.skips.reasons.values()) == ["it is listed on line 2 of train.csv, but is missing"]
