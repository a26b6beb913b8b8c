import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.data.support import DATA, boxes, lines, pictures, put, read
from treadle import UserError

ROW, BOX = "0.5 0.5 0.5 0.4", (10, 9, 30, 21)


def write(config, rows=(f"0 {ROW}",), root=""):
    put(f"{root}images/train/a.png")
    put(f"{root}labels/train/a.txt", lines(*rows))
    return put("data.yaml", f"train: images/train\n{config}")


@pytest.mark.parametrize(
    ("shape", "points", "kept"),
    [
        ("kpt_shape: [2, 2]", "0.4 0.5 0 0", [0.4, 0.5, 2, 0, 0, 0]),
        ("kpt_shape: [2, 3]", "0.4 0.5 1 0.6 0.5 1", [0.4, 0.5, 1, 0.6, 0.5, 1]),
        ("", "0.4 0.5 2 0 0 0", [0.4, 0.5, 2, 0, 0, 0]),
    ],
)
def test_keypoints_are_no_polygon(shape, points, kept):
    write(f"names: [cow]\n{shape}", [f"0 {ROW} {points}"])
    assert boxes()["train"]["images/train/a.png"] == [("cow", *BOX)]
    assert np.frombuffer(read("detect")["train"][0].target.points[0], np.float32) == pytest.approx(kept)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("names: [a]\nkpt_shape: [3, 3]", "line 1: `kpt_shape` asks for"),
        ("names: [a]\nkpt_shape: 17", "`kpt_shape` should be"),
        ("names: [[a], [b]]", "`names` should be"),
    ],
)
def test_a_bad_configuration_is_named(config, message):
    write(config, [f"0 {ROW} 0.1 0.1"])
    with pytest.raises(UserError, match=message):
        boxes()


@pytest.mark.parametrize(
    "names",
    [
        "[no, 010, 1.10, null]",
        "{0: no, 1: 010, 2: 1.10, 3: null}",
        "no, 010, 1.10, null",
        "\n- no\n- 010\n- 1.10\n- null",
    ],
)
def test_names_stay_as_written(names):
    write(f"names: {names}", [f"{number} {ROW}" for number in range(4)])
    assert [box[0] for box in boxes()["train"]["images/train/a.png"]] == ["010", "1.10", "no", "null"]


@pytest.mark.parametrize("path", ["../elsewhere", "{}/elsewhere", "elsewhere"])
@pytest.mark.parametrize("source", ["data", "data/data.yaml"])
def test_path_says_where_the_splits_are(path, source):
    write(f"names: [cow]\npath: {path.format(Path.cwd())}", root="../elsewhere/")
    assert boxes(Path(source)) == {"train": {"../elsewhere/images/train/a.png": [("cow", *BOX)]}}


def test_path_outranks_other_pictures_beside_the_file_but_not_a_copy():
    config = write(f"names: [cow]\npath: {Path.cwd()}/first")
    shutil.copytree(DATA, "first")
    assert list(boxes(config)["train"]) == ["images/train/a.png"]
    for folder, suffix in (("images", "png"), ("labels", "txt")):
        Path(f"first/{folder}/train/a.{suffix}").rename(f"first/{folder}/train/b.{suffix}")
    assert list(boxes(config)["train"]) == ["../first/images/train/b.png"]


@pytest.mark.parametrize("listing", ["{}/classes.txt", "{}/labels/classes.txt", "{}/data.yaml"])
def test_a_list_of_classes_holds_for_its_own_folder(listing):
    for folder, names in (("monday", ["cat", "dog"]), ("friday", ["dog", "cat"])):
        put(f"{folder}/images/a.png")
        put(f"{folder}/labels/a.txt", f"0 {ROW}")
        put(listing.format(folder), f"names: {names}" if "yaml" in listing else lines(*names))
    assert boxes() == {"": {"friday/images/a.png": [("dog", *BOX)], "monday/images/a.png": [("cat", *BOX)]}}


def test_a_folder_without_a_list_takes_neither_of_two():
    pictures("a/1.png", "b/2.png", "c/3.png")
    for name in ("a/1", "b/2", "c/3"):
        put(f"{name}.txt", f"0 {ROW}")
    put("a/classes.txt", "cat")
    assert {own[0][0] for own in boxes()[""].values()} == {"cat"}
    put("b/classes.txt", "dog")
    with pytest.raises(UserError, match="data/c has no list of classes"):
        boxes()
