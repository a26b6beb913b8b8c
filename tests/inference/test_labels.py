"""`predict --format`: what it writes is read back by pycocotools, and by Treadle as a dataset."""

import csv
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import ExifTags, Image
from pycocotools.coco import COCO

import treadle
from tests.frozen.runs import RUNS, write_data
from tests.jobkit.objects import shapes
from tests.support import photo, train, write_photos
from treadle import UserError
from treadle.data.holding_out import HoldOut
from treadle.data.sources import videos
from treadle.data.structures import outlines
from treadle.jobkit import division
from treadle.jobkit.datasets import RunData
from treadle.jobs import registry

pytestmark = pytest.mark.xdist_group("labels")
ALL = {"threshold": 0}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    models = {}

    def model_of(task):
        if task not in models:
            write_data(task, data := tmp_path_factory.mktemp(task) / "data")
            # Untrained, a detector finds a box around each cell.
            options = RUNS[task][1] | {"steps": 1, "lr": 0, "val_fraction": 0}
            models[task] = treadle.load(treadle.train(task, data, **options, out=data.parent / "run"))
        return models[task]

    return model_of


@pytest.fixture
def new():
    """Pictures with one name, one that is stored sideways, one that labelling tools do not show, and a video."""
    rng, folder = np.random.default_rng(0), Path("new")
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    (folder / "día 2").mkdir(parents=True)
    for name, settings in {"a.jpg": {}, "a.png": {}, "día 2/a.jpg": {"exif": exif}, "b.tiff": {}}.items():
        photo(rng, (200, 90, 40), (80, 60)).save(folder / name, **settings)
    videos.write(folder / "c.avi", [photo(rng, (40, 90, 200), (48, 40)) for _ in range(2)], lossless=True)
    return folder


def read_back(task, folder, context):
    """The samples that training would take."""
    job = registry.job_named(task)
    splits, _ = division.divide(
        RunData.read(job, Path(folder), job.options.train.parse({"val_fraction": 0}), context), HoldOut()
    )
    assert (context.skips.reasons, context.skips.unused) == ({}, [])
    return {sample.path.resolve(): sample for sample in splits.train}


def written(model, inputs, **options):
    """Each prediction by its picture in the dataset."""
    return {Path(line["picture"]).resolve(): own for own, line in model.stream([inputs], {"out": "out", **options})}


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_boxes_come_back_as_they_were_predicted(model_of, format, new, context):
    predictions = written(model_of("detect"), new, format=format, **ALL)
    samples = read_back("detect", "out", context)
    assert samples.keys() == predictions.keys()
    assert len(samples) == 6
    assert any(own.boxes for own in predictions.values())
    for path, prediction in predictions.items():
        truth = samples[path].target
        assert Image.open(path).size == (prediction.width, prediction.height)
        ours = sorted(zip(prediction.labels, prediction.xyxy.round().tolist(), strict=True))
        assert sorted(zip((box.label for box in truth.boxes), truth.corners().round().tolist(), strict=True)) == ours
    assert (new / "a.jpg").read_bytes() == Path("out/images/train/a.jpg").read_bytes()


def test_pycocotools_reads_the_boxes(model_of, new):
    predictions = written(model_of("detect"), new, format="coco", **ALL)
    coco = COCO("out/annotations/instances_train.json")
    for image, (path, prediction) in zip(coco.imgs.values(), predictions.items(), strict=True):
        objects = coco.imgToAnns[image["id"]]
        assert (image["file_name"], image["width"]) == (path.name, prediction.width)
        assert [coco.cats[own["category_id"]]["name"] for own in objects] == prediction.labels
        assert np.reshape([own["bbox"] for own in objects], (-1, 4)) == pytest.approx(prediction.xywh, abs=0.01)


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_picture_with_nothing_in_it_is_kept(model_of, format, new, context):
    predictions = written(model_of("detect"), new, format=format, threshold=1)
    assert [sample.target.boxes for sample in read_back("detect", "out", context).values()] == [()] * len(predictions)


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_segmenters_regions_are_outlines(model_of, format, new, context):
    model = model_of("segment")
    prediction = next(iter(written(model, new / "a.png", format=format).values()))
    assert len(read_back("segment", "out", context)) == 1
    assert set(treadle.check("segment", "out", val_fraction=0).classes["train"]) >= prediction.shares.keys()
    if format == "coco":
        coco = COCO("out/annotations/instances_train.json")
        for name in prediction.shares.keys() - {"background"}:
            drawn = np.any(
                [coco.annToMask(own) for own in coco.loadAnns(coco.getAnnIds(catIds=coco.getCatIds([name])))], 0
            )
            assert (drawn == (prediction.mask == model.classes.index(name))).mean() > 0.97


@pytest.fixture(scope="module")
def ells(tmp_path_factory):
    shapes.write(data := tmp_path_factory.mktemp("ells") / "data")
    return data


@pytest.fixture(scope="module")
def finder_of(ells):
    """Models that have learnt enough to give real outlines and sure keypoints."""
    options = {"size": "96x64", "steps": 60, "max_detections": 8, "mosaic": 0, "flip": "none", "val_fraction": 0}
    return cache(lambda task: treadle.load(train(ells, task, **options, out=ells.parent / task)))


def paired(ours, theirs):
    """Each of our arrays with the nearest of theirs, since a reader may reorder a picture's objects."""
    nearest = [np.argmin([np.abs(np.float32(own) - other).sum() for other in theirs]) for own in ours]
    assert sorted(nearest) == list(range(len(theirs)))
    return [(own, theirs[place]) for own, place in zip(ours, nearest, strict=True)]


@pytest.mark.parametrize("format", ["coco", "yolo"])
@pytest.mark.slow
def test_outlines_come_back_as_they_were_predicted(finder_of, ells, format, context):
    predictions = written(finder_of("instance"), ells, format=format)
    samples = read_back("instance", "out", context)
    coco, pairs = format == "coco" and COCO("out/annotations/instances_train.json"), []
    for number, (path, prediction) in enumerate(predictions.items(), 1):
        pairs += paired(prediction.masks, list(map(outlines.pixels, samples[path].target.regions())))
        if coco:
            pairs += paired(prediction.masks, [coco.annToMask(own) > 0 for own in coco.imgToAnns[number]])
    assert len(pairs) > 10
    assert min((ours & theirs).sum() / (ours | theirs).sum() for ours, theirs in pairs) > 0.9


@pytest.mark.parametrize("format", ["coco", "yolo"])
@pytest.mark.slow
def test_keypoints_come_back_as_they_were_predicted(finder_of, ells, format, context):
    predictions = written(finder_of("pose"), ells, format=format)
    samples = read_back("pose", "out", context)
    coco, pairs = format == "coco" and COCO("out/annotations/person_keypoints_train.json"), []
    for number, (path, prediction) in enumerate(predictions.items(), 1):
        assert samples[path].target.skeleton == prediction.skeleton
        sure = [[(x, y, 2) if score >= 0.2 else (0, 0, 0) for x, y, score in own] for own in prediction.keypoints]
        pairs += paired(sure, samples[path].target.keypoints())
        if coco:
            pairs += paired(sure, [np.reshape(own["keypoints"], (3, 3)) for own in coco.imgToAnns[number]])
    ours, theirs = np.swapaxes(pairs, 0, 1)
    assert theirs == pytest.approx(ours, abs=0.01)
    assert 20 < (ours[..., 2] > 0).sum() < ours[..., 2].size
    if coco:
        assert coco.cats[1] == shapes.CATEGORIES[0]
        assert all(own["num_keypoints"] == sum(own["keypoints"][2::3]) / 2 for own in coco.anns.values())
    else:
        assert yaml.safe_load(Path("out/data.yaml").read_text())["flip_idx"] == [1, 0, 2]


def test_corrected_labels_are_not_replaced(model_of, new):
    for _ in range(2):
        written(model_of("detect"), new, format="yolo")
    (corrected := Path("out/labels/train/b.txt")).write_text("0 0.5 0.5 0.1 0.1\n")
    with pytest.raises(UserError, match=r"b\.txt exists, and Treadle did not write it"):
        written(model_of("detect"), new, format="yolo")
    assert corrected.read_text() == "0 0.5 0.5 0.1 0.1\n"


def test_a_table_of_classes_trains(classifier, context):
    predictions = classifier.predict(write_photos(Path("new"), 2), format="csv", out="out")
    samples = read_back("classify", "out/predictions.csv", context)
    assert {path: own.label for path, own in samples.items()} == {own.path.resolve(): own.label for own in predictions}


def test_a_table_has_a_column_for_each_target_and_the_moment_of_a_frame(model_of, new):
    predictions = model_of("multitask").predict(new, format="csv", out="out")
    rows = list(csv.DictReader(Path("out/predictions.csv").read_text("utf-8-sig").splitlines()))
    assert list(rows[0]) == ["path", "frame", "time", *predictions[0].targets]
    assert [(row["frame"], row["time"]) for row in rows[-3:]] == [("", ""), ("0", "0"), ("1", "0.04")]
    assert all(Path("out", row["path"]).samefile(own.path) for row, own in zip(rows, predictions, strict=True))


def test_names_stay_text_in_a_spreadsheet():
    write_photos(Path("data"), 2, classes={"=SUM(1)": (200, 0, 0), "@me": (0, 0, 200)})
    shutil.copy("data/@me/0.png", "=1+1.png")
    treadle.load(train("data", steps=1, val_fraction=0)).predict("=1+1.png", format="csv", out=".")
    _, (path, label, _) = csv.reader(Path("predictions.csv").read_text("utf-8-sig").splitlines())
    assert path == "./=1+1.png"
    assert label in ("'=SUM(1)", "'@me")


def test_a_format_that_does_not_suit_writes_nothing(classifier, new):
    for model, options, message in [
        (classifier, {"format": "coco", "out": "out"}, "try --format csv"),
        (classifier, {"format": "yolo", "out": "out"}, "try --format csv"),
        (classifier, {"format": "csv"}, "Add --out"),
    ]:
        with pytest.raises(UserError, match=message):
            model.predict(new, **options)
        assert not any(path.is_file() for path in Path("out").rglob("*"))
