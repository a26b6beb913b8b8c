import csv
import shutil
from pathlib import Path

import pytest

import treadle
from tests.support import COLOURS, same, train, weights, write_photos
from treadle import UserError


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
