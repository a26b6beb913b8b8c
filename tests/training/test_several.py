"""Several datasets in one run, several models on one dataset, and whether more labels would help."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

import treadle
from tests.support import COLOURS, TINY, flags, photo, train, write_photos
from treadle.cli.main import main
from treadle.report.verdict import Verdict
from treadle.run_folder import read_samples


def as_table(root, names, seed):
    write_photos(root / "files", 10, seed, {str(number): colour for number, colour in enumerate(names.values())})
    rows = (f"files/{number}/{index}.png,{name}" for number, name in enumerate(names) for index in range(10))
    (root / "train.csv").write_text("\n".join(["path,label", *rows]))


def test_layouts_mix_and_a_dataset_without_validation_gets_some(photos, capsys):
    as_table(Path("second"), {"Red": COLOURS["red"], "grey": (120, 120, 120)}, seed=7)
    assert main(["train", "classify", str(photos), "second", *flags(**TINY, epochs=2)]) == 0
    run = Path("runs/classify-photos+second")
    model = treadle.load(run)
    assert model.classes == ("blue", "green", "grey", "red")
    assert sorted(label for _, label in read_samples(run, "val")) == sorted([*COLOURS] * 3 + ["grey", "red"] * 2)
    assert model.evaluate([photos, "second"]).metrics["samples"] == 13
    assert f"treadle eval {run} {photos} second" in capsys.readouterr().err
    assert str(photos.parent) not in (run / "report.html").read_text()


def test_a_picture_that_one_dataset_validates_on_is_not_trained_on_from_another(photos):
    shutil.copytree(photos / "val", "second")
    write_photos(Path("second/red"), 0)
    found = treadle.check("classify", [photos, "second"], **TINY)
    assert (found.splits, len(found.leaks)) == ({"train": 24, "val": 9}, 9)


def test_boxes_are_joined_by_the_names_of_their_classes():
    rng = np.random.default_rng(0)
    for folder in ("yolo/images", "yolo/labels", "coco"):
        Path(folder).mkdir(parents=True)
    for folder in ("yolo/images", "coco"):
        photo(rng, COLOURS["red"], (64, 64)).save(f"{folder}/a.png")
    Path("yolo/classes.txt").write_text("cat\ndog")
    Path("yolo/labels/a.txt").write_text("0 .5 .5 .4 .4\n1 .3 .3 .2 .2\n1 .7 .7 .2 .2")
    annotations = [{"image_id": 1, "category_id": number, "bbox": [9, 9, 20, 20]} for number in (0, 1)]
    categories = [{"id": 0, "name": "Dog"}, {"id": 1, "name": "owl"}]
    content = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": annotations, "categories": categories}
    Path("coco/labels.json").write_text(json.dumps(content))
    found = treadle.check("detect", ["yolo", "coco"], **TINY, val_fraction=0)
    assert found.classes["train"] == {"cat": 1, "dog": 3, "owl": 1}


def test_masks_are_renumbered_by_the_names_of_their_classes():
    rng = np.random.default_rng(0)
    for root, names in {"a": "sky\nroad", "b": "road\ncar\nSky"}.items():
        for folder in ("images", "masks"):
            Path(root, folder).mkdir(parents=True)
        Path(root, "classes.txt").write_text(names)
        photo(rng, COLOURS["red"], (40, 40)).save(f"{root}/images/0.png")
        rows = [0] * 30 + [1] * 6 + [len(names.split()) - 1] * 3 + [255]
        Image.fromarray(np.tile(np.uint8(rows), (40, 1))).save(f"{root}/masks/0.png")
    found = treadle.check("segment", ["a", "b"], **TINY, val_fraction=0)
    assert found.classes["train"] == {"sky": 40 * 33, "road": 40 * 39, "car": 40 * 6}


def test_eval_tests_two_models_on_the_same_pictures(photos, capsys):
    good, bad = train(photos, epochs=8, out="good"), train(photos, steps=1, lr=0, out="bad")
    assert main(["eval", "bad", "good", str(photos), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    (test,) = printed["against_the_first"]
    assert [printed["models"][name]["top1"] for name in ("bad", "good")] == [bad.metrics["top1"], good.metrics["top1"]]
    assert (test["difference"], test["p_value"]) == pytest.approx((6 / 9, binomtest(0, 6).pvalue))
    assert main(["eval", "bad", "good/best.safetensors", str(photos)]) == 0
    assert "0.6667 higher, which is more than noise" in capsys.readouterr().out
    assert main(["eval", "bad", "good"]) == 2


def test_what_either_model_trained_on_is_left_out_of_their_comparison(photos, capsys):
    shutil.copytree(photos / "train", "leaky")
    shutil.copy(photos / "val/red/0.png", "leaky/red/seen.png")
    train(photos, out="clean"), train("leaky", val_fraction=0, out="seen")
    assert main(["eval", "seen", "clean", str(photos), "--json"]) == 0
    assert [metrics["samples"] for metrics in json.loads(capsys.readouterr().out)["models"].values()] == [8, 8]


def outlook(run):
    return Verdict.read(run.folder, run.metrics).outlook


def test_a_frozen_run_says_whether_more_labels_would_help(photos):
    frozen = {"tune_backbone": "none", "size": 32}
    assert "unlikely to help" in outlook(train(photos, **frozen))
    assert "unlikely to help" in Path("run/report.html").read_text()
    assert "are likely to help" in outlook(train("digits", **frozen, val_fraction=0.9, out="few"))
    assert "on training samples" in outlook(
        train("digits", "detect", **frozen, steps=1, val_fraction=0.02, out="boxes")
    )
    assert not outlook(train(photos, out="tuned"))
