"""Every file ends up used, skipped or unused, and a dataset of which too little was understood is refused."""

import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.support import DATA, boxes, coco, for_training, labels, lines, new_context, pictures, put, read
from tests.jobs.detect import datasets
from tests.support import TINY, flags
from treadle import UserError
from treadle.cli.main import main
from treadle.data.formats import coco as coco_format
from treadle.data.formats import records
from treadle.data.holding_out import HoldOut
from treadle.jobkit.datasets import RunData
from treadle.jobkit.division import divide
from treadle.jobs import Dataset, Sample, registry

PETS = [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in range(3)]
EXTRAS = ["loose.png", "cat/notes.txt", "cat/clip.mp4", "docs/a.json", "docs/b.json", "docs/c.xml", "scan.dcm"]


@given(extras=st.sets(st.sampled_from(EXTRAS)), damaged=st.sets(st.sampled_from(PETS), max_size=2))
def test_each_file_is_used_or_skipped_or_unused(extras, damaged):
    shutil.rmtree(DATA, ignore_errors=True)
    for name in (*PETS, *extras):
        put(name, None if name.endswith(".png") and name not in damaged else "{}")
    splits = for_training("classify", context := new_context())
    assert sorted([*splits.train.names(), *splits.val.names()]) == sorted(set(PETS) - damaged)
    assert set(context.skips.reasons) == {DATA / name for name in damaged}
    assert sum(own.number for own in context.skips.unused) == len(extras)


def test_check_shows_the_unused_by_folder_and_kind(capsys):
    pictures(*(f"{split}/{name}" for split in ("train", "val", "test") for name in PETS), "new/1.png", "new/2.png")
    put("new/scan.xml", "<scan/>")
    put("README.txt", "Pets")
    assert main(["check", "classify", "data", *flags(**TINY)]) == 0
    out, err = capsys.readouterr()
    assert all(own in text for own in ("2 pictures in data/new", "data/new/scan.xml") for text in (out, err))
    assert main(["check", "classify", "data", "--json", *flags(**TINY)]) == 0
    assert {(own["folder"], own["kind"], own["number"]) for own in json.loads(capsys.readouterr().out)["unused"]} == {
        ("data/new", "picture", 2),
        ("data/new", ".xml file", 1),
        ("data/test/cat", "sample", 3),
        ("data/test/dog", "sample", 3),
    }


def test_most_pictures_unused_is_refused_with_a_way_out():
    pictures(*(f"images/{number}.png" for number in range(5)))
    put("a.json", coco(("0.png", (0, 1, 1, 9, 9)), ("1.png", (1, 1, 1, 9, 9))))
    with pytest.raises(UserError, match=r"3 pictures in data/images.*--layout coco"):
        read("detect")
    assert len(read("detect", layout="coco")[""]) == len(read("detect", DATA / "a.json")[""]) == 2


@pytest.mark.parametrize("folder", ["test", "unlabeled2017", "depth", "seg_pred"])
def test_pictures_that_come_without_labels_are_no_reason_to_refuse(folder):
    pictures("images/a.png", *(f"{folder}/{number}.png" for number in range(5)))
    put("a.json", coco(("a.png", (0, 1, 1, 9, 9))))
    assert list(boxes()[""]) == ["images/a.png"]


def test_most_samples_in_a_split_that_is_not_taken_is_refused():
    pictures(*(f"{top}/{name}" for top in ("train", "batch_b", "batch_c") for name in PETS))
    with pytest.raises(UserError, match=r"outside the split train, in batch_b, batch_c.*--train-split"):
        for_training("classify")
    assert {own.label for own in for_training("classify", layout="folders").train} == {"train", "batch_b", "batch_c"}
    assert len(for_training("classify", train_split="train", val_fraction=0).train) == len(PETS)


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("truth.json", {"shot_a.png": "cat", "shot_b.png": "dog"}, "truth.json names pictures that are unused"),
        ("catalog.json", {"shot_a.png": "cat", "shot_b.png": "dog"}, "catalog.json names pictures that are unused"),
        ("badges.json", {"shot_a.png": "cat", "shot_b.png": "dog"}, "badges.json names pictures that are unused"),
        ("val/shot_a.xml", "<label>cat</label>", "shot_a.xml seems to annotate shot_a.png"),
        ("val_ground_truth.txt", "0\n1\n", "val_ground_truth.txt seems to label data/val"),
        ("labels.json", dict.fromkeys(PETS, "old"), "labels.json seems to give the pictures other labels"),
        ("splits.json", {"val": ["cat/0.png", "dog/1.png"]}, "splits.json seems to split"),
        ("train_test_split.txt", lines(*(f"{n} {n % 2}" for n in range(6))), "split.txt seems to split"),
    ],
)
def test_an_unread_file_that_labels_or_splits_is_refused(name, content, problem):
    pictures(*PETS, "val/shot_a.png", "val/shot_b.png")
    put(name, content)
    with pytest.raises(UserError, match=f"{problem}.*--layout folders"):
        read("classify")


def test_layouts_that_agree_are_no_tie_and_others_are(said):
    made = datasets.scenes()
    datasets.coco_roboflow(DATA, made)
    for name, split, image, own in made:
        put(f"{split}/{name}.xml", datasets.xml(image.size, own))
    as_coco = boxes()
    assert "Reading the layout coco, and not voc" in said.text
    put("train/00.xml", datasets.xml(made[0][2].size, [("red", 1, 2, 9, 9)]))
    with pytest.raises(UserError, match="Choose with --layout coco or --layout voc"):
        boxes()
    assert boxes(layout="coco") == as_coco
    assert boxes(layout="voc")["train"]["train/00.png"] == [("red", 1, 2, 9, 9)]
    with pytest.raises(UserError, match="nothing in the layout yolo"):
        boxes(layout="yolo")
    with pytest.raises(UserError, match="Did you mean coco"):
        boxes(layout="cocoa")


def test_each_split_may_have_its_own_layout():
    pictures("train/a.png", "val/b.png")
    put("train/_annotations.coco.json", coco(("a.png", (0, 1, 1, 9, 9))))
    put("val/b.xml", datasets.xml((40, 30), [("cat", 2, 2, 8, 8)]))
    assert boxes() == {"train": {"train/a.png": [("cat", 1, 1, 10, 10)]}, "val": {"val/b.png": [("cat", 2, 2, 8, 8)]}}


def test_a_table_beside_class_folders():
    pictures(*PETS)
    by_folders = labels()
    put("credits.csv", lines("image,author", *(f"{name},{'AB'[n % 2]}x" for n, name in enumerate(PETS))))
    assert labels() == by_folders
    (DATA / "credits.csv").unlink()
    put("labels.json", {name: name[:3] for name in PETS})
    assert labels() == by_folders
    put("labels.csv", lines("image,label", *(f"{name},{int(name < 'd')}" for name in PETS)))
    assert labels() == by_folders
    put("labels.csv", lines("image,label", *(f"{name},{('old', 'young')[n % 2]}" for n, name in enumerate(PETS))))
    with pytest.raises(UserError, match=r"labels.csv.*--layout folders or --layout table"):
        labels()
    assert (
        set(labels(layout="table")[""].values()) == set(labels(label_column="label")[""].values()) == {"old", "young"}
    )


def test_the_options_reach_eval_and_leave_a_run_free_to_resume(capsys):
    pictures(*PETS)
    rows = (f"{name},{('кот', 'пёс')[n % 2]}" for n, name in enumerate(PETS))
    put("labels.csv", lines("image,label", *rows), "cp1251")
    reading = flags(layout="table", encoding="cp1251")
    for steps in (1, 2):
        assert main(["train", "classify", "data", *reading, *flags(**TINY, steps=steps, out="run")]) == 0
    assert "--layout=table --encoding=cp1251" in capsys.readouterr().err
    assert main(["eval", "run", "data", "--split", "all", *reading]) == 0
    assert "пёс" in capsys.readouterr().out


def test_a_run_inside_the_dataset_is_no_part_of_it(monkeypatch):
    pictures(*PETS)
    before = labels()
    for command in ("check", "train"):
        assert main([command, "classify", "data", *flags(**TINY, steps=1, out=f"data/runs/{command}")]) == 0
    assert labels() == before


@pytest.mark.parametrize(
    ("job", "name", "content", "kind"),
    [
        ("detect", "via.json", {"a.png1": {"regions": [{"shape_attributes": {}}]}}, "VGG Image Annotator"),
        ("detect", "a.json", [{"image": "a.png", "annotations": [{"coordinates": {}}]}], "Create ML"),
        ("detect", "a.txt", "Car 0.00 0 -1.5 1 2 3 4 1.5 1.6 3.9 1 1 9 -1.5\n", "KITTI"),
        ("pose", "a.txt", "1 2 3 4 5 6 7 8 plane 0\n", "DOTA"),
        ("track", "annotations.xml", '<annotations><track id="0"></track></annotations>', "CVAT for video"),
        ("classify", "train.tfrecord", "x", "TFRecord"),
        ("classify", "labels.xls", "x", "Save it as .xlsx"),
        ("segment", "masks.nii", "x", "medical volume"),
    ],
)
def test_a_format_that_is_not_offered_is_named(job, name, content, kind):
    put("a.png")
    put(name, content)
    with pytest.raises(UserError, match=kind):
        read(job)


def test_a_listing_is_remembered_with_its_warnings_until_a_file_changes(monkeypatch):
    pictures("a.png", "b.png")
    put("a.json", coco(("a.png", (0, 1, 1, 9, 9)), ("b.png",), ("c.png", (1, 1, 1, 5, 5))))
    parses, parse = [], coco_format._list_images
    monkeypatch.setattr(coco_format, "_list_images", lambda *given: parses.append(given) or parse(*given))
    first = boxes()
    assert (boxes(context=(context := new_context())), len(parses)) == (first, 1)
    assert list(context.skips.reasons) == [DATA / "c.png"]
    put("c.png")
    assert list(boxes()[""]) == ["a.png", "b.png", "c.png"]
    before = (DATA / "a.json").stat()
    put("a.json", (DATA / "a.json").read_text().replace("9, 9", "8, 8"))
    os.utime(DATA / "a.json", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert boxes()[""]["a.png"] == [("cat", 1, 1, 9, 9)]
    for entry in Path("cache").rglob("*.memo"):
        content = entry.read_bytes()
        entry.write_bytes(content[:200] + bytes(50) + content[250:])
    assert (boxes()[""]["a.png"], len(parses)) == ([("cat", 1, 1, 9, 9)], 4)


def test_a_run_that_resumes_takes_the_listing_of_its_first_start(monkeypatch):
    datasets.coco(DATA, datasets.scenes())
    first = labels("detect")
    monkeypatch.setattr(coco_format, "_list_images", None)
    assert labels("detect", splits=["train", "val"]) == first


def test_a_record_files_labels_are_read_once(monkeypatch):
    from tests.data.test_recordio import write

    path = write("a.rec", {key: (key % 2, b"x") for key in range(4)})
    first = labels("face", path)
    monkeypatch.setattr(records, "read", None)
    assert labels("face", path) == first


def test_an_outside_jobs_other_files_are_counted_and_never_refused():
    class Outside(type(registry.job_named("classify"))):
        def read(self, source, recipe, context, split_names):
            return Dataset(source, {"train": [Sample(name, source / name, None) for name in PETS[:2]]}, "own")

    pictures(*PETS)
    put("val_labels.csv", lines(*PETS))
    splits, _ = divide(
        RunData.read(job := Outside(), DATA, job.options.train.parse({"val_fraction": 0}), context := new_context()),
        HoldOut(),
    )
    assert (len(splits.train), sum(own.number for own in context.skips.unused)) == (2, 5)


def test_a_broken_layout_stops_the_reading_unless_an_earlier_one_has_sound_files(said):
    pictures("a.png")
    put("a.json", coco(("a.png", (0, 1, 1, 9, 9))))
    put("a.xml", "<annotation><object>")
    assert list(boxes()[""]) == ["a.png"]
    assert "Not reading the layout voc beside coco" in said.text
    put("a.json", '{"annotations": [')
    put("a.xml", datasets.xml((40, 30), [("cat", 2, 2, 8, 8)]))
    with pytest.raises(UserError, match=r"a\.json is not a valid COCO file.*Or give --layout voc"):
        boxes()


def test_one_folder_beside_a_table_that_names_no_picture_is_no_class():
    pictures("photos/a.png", "photos/b.png")
    put("labels.csv", lines("id,label", "x,cat", "y,dog"))
    with pytest.raises(UserError, match=r"labels\.csv has no row with an image"):
        labels()
