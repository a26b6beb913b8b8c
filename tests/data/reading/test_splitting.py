"""A dataset's own lists say what its splits are, and a folder's name only suggests it."""

import numpy as np
import pytest
from PIL import Image

from tests.data.support import SIZE, boxes, coco, for_training, labels, lines, new_context, pictures, put, read
from tests.jobs.detect.datasets import xml
from treadle.data.sources import videos

PETS = [f"{kind}/{kind}_{number}.png" for kind in ("cat", "dog") for number in range(3)]
HELD, REST = PETS[::3], [name for name in PETS if name not in PETS[::3]]


def names(job="classify", **options):
    return {split: list(own) for split, own in labels(job, **options).items()}


def bare(paths):
    return [name.removesuffix(".png") for name in paths]


@pytest.mark.parametrize(
    "files",
    [
        {"meta/train.txt": bare(REST), "meta/test.txt": bare(HELD)},
        {"TrainImages.txt": REST, "TestImages.txt": [name.replace("/", "\\") for name in HELD]},
        {"test.txt": [f"images/{name} {int(name < 'd')}" for name in HELD]},
        {"lists/train1.txt": REST, "lists/test1.txt": HELD, "lists/train2.txt": HELD, "lists/test2.txt": REST},
        {"train.csv": ["image", *REST], "test.csv": ["image", *HELD]},
        {"split.csv": ["file;set", *(f"{name[4:]};{'Test' if name in HELD else 'Train'}" for name in PETS)]},
    ],
)
def test_lists_divide_class_folders(files):
    pictures(*(f"images/{name}" for name in PETS))
    for name, rows in files.items():
        put(name, lines(*rows))
    assert names() == {"train": REST, "test": HELD}


def test_lists_divide_other_layouts():
    for name in "abc":
        put(f"images/{name}.png")
        put(f"masks/{name}.png", np.eye(*SIZE[::-1], dtype=np.uint8))
    put("a.json", coco(*((f"{name}.png", (0, 1, 1, 9, 9)) for name in "abc")))
    put("train.txt", "a\nc")
    put("val.txt", "b")
    expected = {"train": ["images/a.png", "images/c.png"], "val": ["images/b.png"]}
    assert names("segment") == names("detect") == expected


def test_a_log_of_numbers_is_no_list():
    pictures(*(f"{kind}/{number}.png" for number, kind in enumerate("aabb")))
    put("results_val.csv", lines("epoch,loss,top1", *(f"{epoch},0.5,0.9" for epoch in range(4))))
    assert list(names()) == [""]


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train_set", "val_set"),
        ("seg_train/seg_train", "seg_val/seg_val"),
        ("TrainData", "ValData"),
        ("train/images", "val"),
    ],
)
def test_split_folders_with_longer_names(train, val):
    pictures(*(f"{train}/{name}" for name in REST), *(f"{val}/{name}" for name in HELD))
    assert {split: sorted(own.values()) for split, own in labels().items()} == {
        "train": ["cat", "cat", "dog", "dog"],
        "val": ["cat", "dog"],
    }


@pytest.mark.parametrize(
    "paths",
    [
        ["train/steam/1.png", "train/diesel/1.png", "bus/1.png", "bus/2.png", "car/1.png"],
        ["bullet_train/a/1.png", "freight_train/b/1.png", "test_tube/c/1.png"],
        ["valid/1.png", "invalid/1.png", "expired/1.png"],
        ["control/1.png", "test/1.png"],
    ],
)
def test_a_class_may_be_named_like_a_split(paths):
    pictures(*paths)
    assert labels() == {"": {path: path.split("/")[0] for path in sorted(paths)}}


def test_unlabelled_tests_are_no_class_and_val_may_lie_beside_the_classes():
    pictures(*REST, "test/1.png")
    assert names() == {"": REST}
    pictures(*(f"val/{name}" for name in HELD))
    assert names() == {"": REST, "val": [f"val/{name}" for name in HELD]}


@pytest.mark.parametrize("subset", ["default", "test", "Batch 1"])
def test_a_lone_subset_trains(subset):
    for name in "abcde":
        put(f"JPEGImages/{name}.png")
        put(f"Annotations/{name}.xml", xml(SIZE, [("cat", 1, 1, 9, 9)]))
    put(f"ImageSets/Main/{subset}.txt", lines(*"abcde"))
    put(f"ImageSets/Main/cat_{subset}.txt", lines(*(f"{name}  1" for name in "abcde")))
    splits = for_training("detect")
    assert (len(splits.train), len(splits.val)) == (4, 1)


def test_a_kind_of_object_may_be_called_train():
    paths = [f"{kind}/1.png" for kind in ("bus", "car", "train")]
    for path in paths:
        put(path)
        put(path.replace(".png", ".xml"), xml(SIZE, [("thing", 1, 1, 9, 9)]))
    assert list(boxes()[""]) == paths
    assert list(read("detect", splits=["train"])) == ["", "train"]


@pytest.mark.parametrize("lists", [(), ("testing_set",), ("training_set", "testing_set")])
def test_lasot(lists):
    sequences = [f"{kind}/{kind}-{number}" for kind in ("bus", "train", "zebra") for number in (1, 2)]
    for folder in sequences:
        pictures(f"{folder}/img/1.png", f"{folder}/img/2.png")
        put(f"{folder}/groundtruth.txt", "1,1,9,9\n2,2,9,9\n")
    for name in lists:
        put(f"{name}.txt", lines(*(own.split("/")[1] for own in sequences[name == "testing_set" :: 2])))
    assert sorted(names("track").values()) == ([sequences[::2], sequences[1::2]] if lists else [sequences])


def clips(*paths):
    for path in paths:
        videos.write(put(path, b""), [Image.new("RGB", (16, 16))] * 2, lossless=True)


def test_ucf101():
    train, test = ([f"{kind}/v_{kind}_g{n}.avi" for kind in ("Dive", "Row") for n in own] for own in ((2, 3), (1,)))
    clips(*(f"UCF-101/{name}" for name in (*train, *test)))
    for fold, (first, second) in enumerate([(train, test), (test, train)], 1):
        put(f"ucfTrainTestlist/trainlist0{fold}.txt", lines(*(f"{name} {1 + (name > 'R')}" for name in first)))
        put(f"ucfTrainTestlist/testlist0{fold}.txt", lines(*second))
    assert labels("video") == {
        split: {name: name.split("/")[0] for name in own} for split, own in (("train", train), ("test", test))
    }


def test_hmdb51():
    clips(*(f"hmdb51_org/{kind}/{kind} {n}.avi" for kind in ("run", "sit") for n in range(3)))
    for kind in ("run", "sit"):
        for fold in (1, 2):
            rows = (f"{kind} {n}.avi {(n + fold) % 3} " for n in range(3))
            put(f"testTrainMulti_7030_splits/{kind}_test_split{fold}.txt", lines(*rows))
    assert names("video") == {"train": ["run/run 0.avi", "sit/sit 0.avi"], "test": ["run/run 1.avi", "sit/sit 1.avi"]}


@pytest.mark.parametrize("pattern", ["{split}/{id}_000010_000020.avi", "videos/{id}.avi", "{split}/{label}/{id}.avi"])
def test_kinetics(pattern):
    rows = {"train": [("-a_B", "air drumming"), ("x9", "ski"), ("X9", "air drumming")], "validate": [("q1", "ski")]}
    expected = {}
    for split, own in rows.items():
        expected[split] = {pattern.format(split=split, id=video, label=label): label for video, label in own}
        clips(*expected[split])
        cells = [f"{label},{video},10,20,{split}" for video, label in [*own, ("gone1", "ski")]]
        put(f"annotations/{split}.csv", lines("label,youtube_id,time_start,time_end,split", *cells))
    put("annotations/test.csv", lines("youtube_id,time_start,time_end,split", "t1,1,2,test"))
    assert labels("video") == expected


def test_a_test_list_without_labels_takes_those_of_its_folders():
    clips("a/1.avi", "a/2.avi", "b/1.avi", "b/2.avi")
    put("train.txt", "a/1.avi 0\nb/1.avi 1\n")
    put("test.txt", "a/2.avi\nb/2.avi\n")
    assert labels("video") == {"train": {"a/1.avi": "0", "b/1.avi": "1"}, "test": {"a/2.avi": "0", "b/2.avi": "1"}}


@pytest.mark.parametrize("job", ["classify", "multitask"])
@pytest.mark.parametrize("test", ["image\nc.png\n", "image,label\nc.png,\n", "image,age\nc.png,3\n"])
def test_a_test_table_without_labels_does_not_validate(job, test):
    pictures("train/a.png", "train/b.png", "test/c.png")
    put("train.csv", "image,age,label\na.png,1,cat\nb.png,2,dog\n")
    put("test.csv", test)
    put("sample_submission.csv", "image,label\nc.png,cat\n")
    assert names(job, context=(context := new_context())) == {"train": ["train/a.png", "train/b.png"]}
    assert ("data/test", "picture", 1, "c.png") in context.skips.unused


@pytest.mark.parametrize("wrapper", ["training_data", "dataset"])
def test_a_lone_folder_around_the_classes_is_no_split(wrapper):
    pictures(*(f"{wrapper}/{name}" for name in PETS))
    assert names() == {"": PETS}


def test_numbered_classes_that_begin_like_a_split():
    pictures(*(paths := [f"Test {number}/1.png" for number in (1, 2, 3)]))
    assert names() == {"": paths}


def test_ucf101s_numbers_take_their_names_where_no_folder_has_them():
    clips("a.avi", "b.avi")
    put("trainlist01.txt", "a.avi 2\nb.avi 1\n")
    put("classInd.txt", "1 Dive\n2 Row\n")
    assert labels("video") == {"train": {"a.avi": "Row", "b.avi": "Dive"}}
