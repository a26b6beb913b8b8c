"""`predict` replaces only what it wrote."""

import shutil
import sys
from pathlib import Path

import pytest

import treadle
from tests.support import train
from treadle import UserError
from treadle.cli.main import main
from treadle.data.sources.cache import Cache
from treadle.data.toy import digits


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_true_masks_and_corrected_ones_are_kept():
    model = treadle.load(train("digits", "segment", size=64, steps=1, eval_every=0))
    scenes = digits.write_once(Cache(None, 0), "segment", None)
    pictures = sorted((scenes / "images").rglob("*.png"))[:3]
    Path("masks").mkdir()
    shutil.copy(next((scenes / "masks").rglob(pictures[1].name)), "masks")
    before = contents("masks")
    with pytest.raises(UserError, match=f"masks/{pictures[1].name} exists, and Treadle did not write it.*--overwrite"):
        model.predict(pictures, out="masks")
    assert contents("masks") == before

    model.predict(pictures, out="masks", overwrite=True)
    for again in (pictures[:1], pictures):
        model.predict(again, out="masks")
    (corrected := Path("masks", pictures[0].name)).write_text("corrected")
    with pytest.raises(UserError, match="did not write it"):
        model.predict(pictures, out="masks")
    assert corrected.read_text() == "corrected"


@pytest.mark.parametrize("name", ["predictions.jsonl", "embeddings.npy"])
def test_so_is_a_file_that_has_the_name_of_a_jobs_own(photos, name):
    model = treadle.load(train(photos, "face", steps=1, eval_every=0))
    (theirs := Path("out", name)).parent.mkdir()
    theirs.write_text("mine")
    with pytest.raises(UserError, match="did not write it"):
        model.predict(photos / "val", out="out")
    assert contents("out") == {theirs: b"mine"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("buffering", [1, -1])
def test_a_full_disk_under_standard_output_is_one_line(photos, monkeypatch, capsys, buffering):
    train(photos, steps=1)
    capsys.readouterr()
    with Path("/dev/full").open("w", buffering) as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert main(["predict", "run", str(photos / "val")]) == 2
    assert capsys.readouterr().err.startswith("Error: Cannot write the output: No space left on device.")
