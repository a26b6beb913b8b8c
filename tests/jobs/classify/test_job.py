import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import treadle
from tests.support import COLOURS, history, same, train, weights, write_photos
from treadle import UserError


def test_a_class_absent_from_validation_shifts_no_label(photos):
    shutil.rmtree(photos / "val/blue")
    (photos / "val/red").rename(photos / "val/RED")
    (photos / "train/aardvark").mkdir()
    run = train(photos, epochs=12)
    model = treadle.load(run)
    assert (model.classes, run.metrics["top1"], run.metrics["samples"]) == (tuple(COLOURS), 1, 6)
    assert [p.label for p in model.predict(photos / "val/green")] == ["green"] * 3


def test_a_class_that_only_validation_has_is_named(photos):
    (photos / "val/red").rename(photos / "val/reds")
    with pytest.raises(UserError, match=r"class reds.*Did you mean red"):
        train(photos)


def test_a_table_trains_the_same_weights_as_its_folders(photos):
    folders = train(photos, out="folders")
    for split in ("train", "val"):
        rows = [(path.relative_to(photos), path.parent.name) for path in photos.glob(f"{split}/*/*")]
        with (photos / f"{split}.csv").open("w") as file:
            csv.writer(file, delimiter=";").writerows([("image", "species"), *rows])
    assert same(weights(train(photos, out="table")), weights(folders))


def test_damaged_images_are_skipped_counted_and_named(photos, said):
    (photos / "train/red/empty.jpg").touch()
    cut = photos / "val/red/0.png"
    cut.write_bytes(cut.read_bytes()[:900])
    assert train(photos).metrics["samples"] == 8
    assert all(part in said.text for part in ("empty.jpg", "val/red/0.png", "2 files skipped", "24 train and 8 val"))
    assert len(Path("run/skipped.csv").read_text().splitlines()) == 3


def test_balance_evens_out_what_training_sees(tmp_path):
    data = write_photos(write_photos(tmp_path / "skewed", 2), 30, classes={"red": COLOURS["red"]})
    # With no learning the first class is always guessed, so top-1 is its share of the batches.
    shares = [
        history(
            train(data, out=f"{balance}", balance=balance, lr=0, steps=17, epoch_steps=17, batch_size=6, val_fraction=0)
        )
        for balance in (False, True)
    ]
    assert [records[0]["train/top1"] for records in shares] == pytest.approx([2 / 34, 1 / 3])


def test_brightness_survives_twelve_bit_storage(tmp_path):
    rng = np.random.default_rng(0)
    for name, level in (("dim", 900), ("bright", 3600)):
        (tmp_path / "scans" / name).mkdir(parents=True)
        for index in range(10):
            Image.fromarray(rng.integers(level, size=(32, 32), dtype=np.uint16)).save(f"scans/{name}/{index}.png")
    assert train("scans", epochs=15).metrics["top1"] == 1


def test_flips_are_off_where_they_would_change_the_class(tmp_path):
    write_photos(tmp_path / "signs", 4, classes={"turn_left": COLOURS["red"], "turn_right": COLOURS["blue"]})
    train("signs", steps=1)
    assert yaml.safe_load(Path("run/recipe.yaml").read_text())["flip"] == "none"


@pytest.mark.parametrize("backbone", ["test_vit", "test_efficientnet", "test_convnext", "mobilenetv3_small_050"])
def test_other_families_of_backbone_train_at_a_size_that_is_not_square(photos, backbone):
    run = train(photos, backbone=backbone, size="64x32", steps=2)
    assert treadle.load(run).evaluate(photos).metrics == run.metrics


def test_predictions_are_what_evaluation_scores(photos):
    run = train(photos)
    predictions = treadle.load(run).predict(photos / "val", top_k=9)
    truths = [next(guess.score for guess in p.top if guess.label == p.path.parent.name) for p in predictions]
    assert -np.log(truths).mean() == pytest.approx(run.metrics["loss"])
    assert np.mean([p.label == p.path.parent.name for p in predictions]) == run.metrics["top1"]


def test_paths_images_and_arrays_predict_alike(photos):
    path = photos / "val/red/0.png"
    predictions = treadle.load(train(photos)).predict([str(path), Image.open(path)], np.asarray(Image.open(path)))
    assert [p.path for p in predictions] == [path, None, None]
    assert [p.score for p in predictions] == pytest.approx([predictions[0].score] * 3)
