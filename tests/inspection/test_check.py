import json
import shutil
from pathlib import Path

import treadle
from tests.jobs.detect import datasets
from tests.support import TINY, flags, train, write_photos
from treadle.cli.main import main


def test_it_finds_what_training_would(photos, capsys):
    shutil.copy(photos / "val/red/0.png", photos / "train/red/leak.png")
    cut = photos / "train/blue/1.png"
    cut.write_bytes(cut.read_bytes()[:900])
    assert main(["check", "classify", str(photos), "--json", "--out", "run"]) == 0  # With no weights to download.
    found = json.loads(capsys.readouterr().out)
    assert found["classes"] == {"train": {"blue": 7, "green": 8, "red": 8}, "val": {"blue": 3, "green": 3, "red": 3}}
    assert (found["layout"], found["skew"], found["sizes"]["median"]) == ("class folders", 8 / 7, [40, 30])
    assert (list(found["unreadable"]), found["leaks"]) == ([str(cut)], ["train/red/leak.png"])
    assert json.loads((train(photos, steps=1).folder / "run.json").read_text())["sizes"] == found["splits"]


def test_it_finds_copies_in_every_split(photos):
    write_photos(photos / "test", 1, seed=2)
    shutil.copy(photos / "train/red/0.png", copy := photos / "test/red/copy.png")
    shutil.copy(original := photos / "val/red/0.png", relabelled := photos / "test/blue/relabelled.png")
    found = treadle.check("classify", photos, **TINY)
    assert found.leaks == ["train/red/0.png"]
    assert {fault: set(map(Path, paths)) for fault, paths in found.faults.items()} == {
        "copy of a training file in the split test": {copy},
        "the same picture has another label elsewhere": {original, relabelled},
    }


def test_it_counts_bad_boxes_and_fails_where_training_would(capsys):
    name, split, image, boxes = (made := datasets.scenes())[0]
    made[0] = (name, split, image, [*boxes, ("red", 5, 5, 5, 5)])
    datasets.voc(Path("data"), made)
    assert main(["check", "detect", "data", *flags(**TINY)]) == 0
    assert "empty box dropped, 1: data/" in capsys.readouterr().out
    for path in Path("data").rglob("*.xml"):
        path.write_text("<annotation>")
    assert main(["check", "detect", "data"]) == 2
    assert "is not valid XML" in capsys.readouterr().err


def test_it_replaces_only_its_own_sheet(photos, capsys):
    command = ["check", "classify", str(photos), *flags(**TINY, out="seen")]
    assert main(command) == main(command) == 0
    shutil.copy(photos / "val/red/0.png", "seen/samples.jpg")
    assert main(command) == 2
    assert "Treadle did not write it" in capsys.readouterr().err
