import csv
import json
import shutil
from pathlib import Path

import pytest

import treadle
from tests.support import COLOURS, CrashAt, same, train, weights, write_photos
from treadle import UserError
from treadle.training.migrations import SeededHoldOut


def scored(model, data, **options):
    return treadle.load(model).evaluate(data, **options).metrics["samples"]


def test_validation_outranks_test_in_any_letter_case(photos):
    (photos / "val").rename(photos / "Valid")
    write_photos(photos / "test", 1, seed=2)
    run = train(photos, steps=1)
    assert run.metrics["samples"] == scored(run, photos) == 9
    assert [scored(run, photos, split=split) for split in ("test", "train", "all")] == [3, 24, 36]
    assert train(photos, steps=1, val_split="test", out="test").metrics["samples"] == scored("test", photos) == 3
    with pytest.raises(UserError, match=r"--split tset.*Did you mean test"):
        scored(run, photos, split="tset")


def test_a_held_out_share_is_announced_recorded_and_found_again(photos, said):
    run = train(photos / "train", val_fraction=0.25)
    rows = list(csv.DictReader(Path("run/split.csv").read_text().splitlines()))
    assert sorted(row["path"].split("/")[0] for row in rows if row["split"] == "val") == sorted([*COLOURS] * 2)
    assert len(rows) == 24
    assert "Holding out 6 of 24" in said.text

    shutil.move(run.model, "alone.safetensors")
    shutil.move(photos / "train", "moved")
    shutil.copy(photos / "val/red/0.png", "moved/red/00.png")
    assert treadle.load("alone.safetensors").evaluate("moved").metrics == run.metrics
    assert scored("alone.safetensors", "moved", split="train") == 19
    assert scored("alone.safetensors", photos / "val") == 9


def test_validation_data_from_elsewhere(photos):
    assert train(photos / "train", val_data=photos / "val").metrics == train(photos, out="together").metrics


def test_a_copy_of_a_validation_image_is_never_trained_on(photos, said):
    clean = train(photos, out="clean")
    shutil.copy(photos / "val/red/0.png", photos / "train/red/copy.png")
    assert same(weights(train(photos)), weights(clean))
    assert "train/red/copy.png" in said.text
    with pytest.raises(UserError, match="Every training file"):
        train(photos / "val", val_data=photos / "val", out="same")


@pytest.mark.parametrize("off", [{"eval_every": 0}, {"val_fraction": 0}])
def test_without_evaluation_best_is_last(photos, off):
    assert train(photos, **off).metrics == {}
    assert same(weights("run", "best"), weights("run"))


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    train(write_photos(tmp_path / "data", 5, classes={"=1+1": COLOURS["red"], "b": COLOURS["blue"]}), steps=1)
    assert Path("run/split.csv").read_text().splitlines()[1].startswith("./=1+1/")


def side(run, which):
    return {row["path"] for row in csv.DictReader(Path(run, "split.csv").open()) if row["split"] == which}


def test_the_seed_does_not_decide_the_split_but_a_stored_run_keeps_its_own(photos, monkeypatch):
    assert side(train(photos / "train", steps=1, seed=1), "val") == side(
        train(photos / "train", steps=1, out="b"), "val"
    )
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("treadle.training.preparation.HoldOut", lambda barred: SeededHoldOut(seed=0))
        drawn = side(train(photos / "train", steps=1, out="old"), "val")
    identity = json.loads(Path("old/run.json").read_text())
    del identity["seeded_split"], identity["inherited"]
    identity["format_version"] = 2
    Path("old/run.json").write_text(json.dumps(identity))
    assert side(train(photos / "train", steps=2, out="old"), "val") == drawn != side("run", "val")


def test_what_trained_an_ancestor_never_validates_and_the_size_is_inherited(photos, said):
    parent = train(photos / "train", steps=1, size=24, out="parent")
    shutil.move(parent.model, "alone.safetensors")
    write_photos(Path("other"), 5, seed=3)
    train("other", steps=1, size=None, weights="alone.safetensors", out="child")
    options = {"steps": 2, "size": None, "weights": "child", "val_fraction": 0.5, "save_every": 1}
    with pytest.raises(ZeroDivisionError):
        train(photos / "train", **options, extensions=[CrashAt(2)])
    shutil.rmtree("child")
    assert side(train(photos / "train", **options), "val") == side(parent, "val")
    assert treadle.load("run").input_size == (24, 24)

    shutil.copy(photos / "train" / min(side(parent, "train")), photos / "val/blue/seen.png")
    assert train(photos, steps=1, weights="run", out="apart").metrics["samples"] == 9
    assert "Not validating on 1 file that trained --weights: val/blue/seen.png" in said.text


def test_eval_says_when_it_scores_copies_of_training_files(photos, said):
    model = shutil.copy(train(photos, steps=1).model, "alone.safetensors")
    shutil.copytree(photos / "train/red", write_photos(photos / "test", 1, seed=2) / "red", dirs_exist_ok=True)
    assert [scored(model, photos, split=split) for split in ("val", "train")] == [9, 24]
    assert "training files" not in said.text
    scored(model, photos, split="test")
    assert "8 of 10 samples are training files or copies of them" in said.text


def test_excluded_files_are_as_if_deleted(photos):
    Path("audit.csv").write_text(f"path,problem\n{photos}/train/red/1.png,copy\n{photos}/val/red/0.png,label\n")
    excluding = train(photos, exclude="audit.csv", out="excluding")
    for name in ("train/red/1.png", "val/red/0.png"):
        (photos / name).unlink()
    assert (deleting := train(photos)).metrics == excluding.metrics
    assert same(weights(deleting), weights(excluding))
