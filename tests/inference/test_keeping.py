"""Nothing of the user's is lost, and nothing about their machine is given away."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import treadle
from tests.scenes import save, texture
from tests.support import COLOURS, TINY, photo, train, write_photos
from treadle.cli.main import main
from treadle.data.sources import videos


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def detector():
    rng = np.random.default_rng(0)
    for number in range(6):
        save(photo(rng, (99, 99, 99)), f"boxes/{number}.png").with_suffix(".txt").write_text("0 0.5 0.5 0.4 0.4")
    return treadle.load(train("boxes", "detect", steps=1, size=64, max_detections=2))


@pytest.mark.parametrize("correction", ["0 0.1 0.1 0.1 0.1\n", ""])
def test_a_refusal_changes_nothing(detector, correction):
    rng = np.random.default_rng(1)
    for name in "ab":
        save(photo(rng, (9, 9, 9)), f"first/{name}.png")
    for name in "0ab":
        save(photo(rng, (200, 9, 9)), f"second/{name}.png")
    detector.predict("boxes/0.png", format="yolo", out="labels", threshold=1)
    detector.predict("first", format="yolo", out="labels", threshold=0)
    Path("labels/labels/train/b.txt").write_text(correction)
    before = contents("labels")
    with pytest.raises(treadle.UserError, match=r"b\.txt exists"):
        detector.predict("second", format="yolo", out="labels", threshold=0)
    assert contents("labels") == before
    with pytest.raises(treadle.UserError, match="no such class"):
        detector.predict("second", format="csv", classes="none", out="new")
    assert not Path("new").exists()


@pytest.mark.parametrize("out", ["boxes", "boxes/drawn", "boxes/deep/er"])
@pytest.mark.parametrize("form", [None, "yolo"])
def test_outputs_among_the_inputs_are_not_read_back(detector, out, form):
    first, second = ([own.path for own in detector.predict("boxes", out=out, format=form)] for _ in range(2))
    assert first == second == sorted(Path("boxes").glob("?.png"))
    if not (form and out == "boxes"):  # Labels in the folder that DATA names are that dataset.
        found = treadle.check("detect", "boxes", **TINY)
        assert (sum(found.splits.values()), found.unused) == (6, [])


def test_a_run_folder_among_the_classes_is_no_class():
    data = write_photos(Path("data"), 5)
    for _ in range(2):
        treadle.audit("classify", data, **TINY, out="data/run")
        assert set(treadle.check("classify", data, **TINY, out="data/run").classes["train"]) == set(COLOURS)
    model = treadle.load(train(data, out="data/run"))
    assert (model.classes, len(model.predict(data))) == (tuple(COLOURS), 15)


def test_an_export_does_not_outlive_its_model(photos):
    (exported,) = treadle.load(train(photos, epochs=1)).export()
    first = exported.read_bytes()
    train(photos, epochs=1)
    assert exported.exists()
    train(photos, epochs=2)
    assert (exported.exists(), Path("run/earlier-exports/best.onnx").read_bytes()) == (False, first)

    for name in ("best.onnx", "last.int8.onnx", "shipped.onnx"):
        Path("run", name).write_bytes(first)
    Path("run/best.mine.onnx").write_text("not Treadle's")
    train(photos, epochs=1, overwrite=True)
    assert sorted(path.name for path in Path("run").glob("*.onnx")) == ["best.mine.onnx", "shipped.onnx"]


def test_files_for_sharing_hold_no_local_path(tmp_path):
    home = tmp_path / "home of alice"
    for seed, name in enumerate(["data", "val", "more"]):
        write_photos(home / name, 4, seed)
    (home / "data/red/cut.png").write_bytes(b"cut")
    (home / "list.txt").write_text("data/red/0.png")
    (backbone := home / "backbone").mkdir()
    (backbone / "config.json").write_text('{"architecture": "test_resnet", "pretrained_cfg": {}}')
    save_file(timm.create_model("test_resnet").state_dict(), backbone / "model.safetensors")
    shared = {"steps": 1, "cache_dir": home / "cache", "val_data": home / "val", "exclude": home / "list.txt"}
    first = train(home / "data", **shared, backbone=str(backbone), out=home / "a/run")
    parents = {"weights": first.folder, "teacher": first.model, "unlabelled": home / "more"}
    second = train(home / "data", **shared, **parents, backbone=None, out=home / "b/run")
    assert main(["report", str(first.folder), str(second.folder)]) == 0
    page = treadle.audit("classify", home / "data", **TINY).page
    made = [second.model, *treadle.load(second).export(), second.folder / "report.html", "comparison.html", page]
    assert [path for path in made if b"alice" in Path(path).read_bytes()] == []
    assert "red/cut.png" in (second.folder / "report.html").read_text()

    shutil.copy(first.model, "moved.safetensors")
    assert treadle.load("moved.safetensors").predict(home / "val/red/0.png")
    with pytest.raises(treadle.UserError, match=r"a folder called backbone\. Give it as --backbone"):
        train(home / "data", steps=1, weights="moved.safetensors", backbone=None)


def test_a_predicted_table_reads_back_with_its_classes_as_they_were():
    names = ["+ve", "-ve", "'=1", "@home"]
    write_photos(Path("data"), 2, classes=dict.fromkeys(names, (99, 99, 99)))
    model = treadle.load(train("data", steps=1, val_fraction=0))
    for number, name in enumerate(names):
        model.network.head.bias.data[:] = 99 * (torch.arange(4) == model.classes.index(name))
        model.predict(f"data/{name}", format="csv", out=f"out{number}")
        with Path(f"out{number}/predictions.csv").open(encoding="utf-8-sig") as file:
            assert {row["label"] for row in csv.DictReader(file)} == {f"'{name}"}
    rows = [
        Path(f"out{number}/predictions.csv").read_text("utf-8-sig").splitlines()[bool(number) :] for number in range(4)
    ]
    Path("out0/all.csv").write_text("\n".join(line for own in rows for line in own))
    assert set(treadle.check("classify", "out0/all.csv", **TINY).classes["train"]) == set(names)


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_predicted_table_of_videos_trains_and_keeps_each_video_on_one_side(photos, delimiter):
    rng = np.random.default_rng(0)
    Path("clips").mkdir()
    for number in range(6):
        videos.write(Path(f"clips/{number}.mp4"), [texture(rng, (40 * frame, 99, 99), 32) for frame in range(5)])
    treadle.load(train(photos, steps=1)).predict("clips", format="csv", out="labels", every=2)
    header, *rows = csv.reader(Path("labels/predictions.csv").read_text("utf-8-sig").splitlines())
    corrected = [[path, frame, time, f"at{frame}", *rest] for path, frame, time, _, *rest in rows]
    Path("labels/predictions.csv").write_text("\n".join(map(delimiter.join, [header, *corrected])))

    run = train("labels/predictions.csv", steps=1, out="second", cache_dir="cache")
    with (run.folder / "split.csv").open() as file:
        listed = list(csv.DictReader(file))
    assert len(listed) == 18
    assert len({(Path(row["path"]).parent, row["split"]) for row in listed}) == 6
    found = treadle.check("multitask", "labels/predictions.csv", **TINY, targets="label")
    assert set(found.classes["train"]) == {"label/at0", "label/at2", "label/at4"}
    (frame,) = Path("cache").rglob("clips-3.mp4/000004.jpg")
    assert np.asarray(Image.open(frame))[..., 0].mean() == pytest.approx(160, abs=12)
