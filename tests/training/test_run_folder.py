"""No fault and no second command loses what a run folder holds, or what someone else put there."""

import json
import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import treadle
from tests import support
from tests.support import TINY, TREADLE, CrashAt, InterruptAt, checkpoints, flags, history, same, train, weights
from treadle import UserError
from treadle.report import page


def contents(folder="run"):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda folder: [path.unlink() for path in Path(folder).iterdir()]])
def test_a_run_without_its_checkpoints_is_not_started_again(photos, lose):
    train(photos)
    lose("run/checkpoints")
    before = contents()
    with pytest.raises(UserError, match=r"lost its checkpoints.*--weights run/best.safetensors.*--overwrite"):
        train(photos)
    assert contents() == before


def test_a_run_killed_between_its_first_model_and_its_first_checkpoint_starts_again(photos):
    with pytest.raises(ZeroDivisionError):
        train(photos, extensions=[CrashAt(5)])
    assert (checkpoints("run"), bool(weights("run", "best"))) == ([], True)
    assert train(photos).steps == 6


def test_overwrite_starts_afresh_and_spares_other_files(photos):
    train(photos, epochs=3)
    Path("run/notes.txt").write_text("mine")
    before = contents()
    with pytest.raises(UserError, match="no dataset"):
        train("nowhere", overwrite=True)
    assert contents() == before

    other = {"lr": 0.01, "eval_every": 0}
    expected = weights(train(photos, **other, weights="run", out="fresh"))
    assert same(weights(train(photos, **other, weights="run", overwrite=True)), expected)
    assert (checkpoints("run"), history("run")[-1]["step"], Path("run/notes.txt").read_text()) == ([6], 6, "mine")
    assert not Path("run/figures/validation.json").exists()
    assert "overwrite" not in Path("run/recipe.yaml").read_text()


@pytest.mark.parametrize("name", ["metrics.json", "run.json", "split.csv", "tensorboard/events.out.tfevents.1"])
def test_a_run_replaces_no_file_of_another_program(photos, name):
    (theirs := Path("run", name)).parent.mkdir(parents=True)
    theirs.write_text("{}")
    with pytest.raises(UserError, match=f"{name} exists, and Treadle did not write it"):
        train(photos)
    assert contents() == {theirs: b"{}"}
    assert train(photos, overwrite=True).steps == 6


def test_a_report_and_an_export_replace_only_their_own(photos):
    run, html, onnx = train(photos), Path("page.html"), Path("model.onnx")
    for path, write in (
        (html, lambda **options: page.write([run.folder], html, **options)),
        (onnx, lambda **options: treadle.load(run).export(onnx, **options)),
    ):
        path.write_text("mine")
        with pytest.raises(UserError, match="did not write it"):
            write()
        assert path.read_text() == "mine"
        write(overwrite=True)
        write()


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-1000] + bytes(1000))


def test_a_finished_run_rebuilds_what_is_damaged(photos, said):
    run = train(photos, ema=0.9)

    def outputs():
        return weights(run, "best"), weights(run), json.loads(Path("run/metrics.json").read_text())

    expected = outputs()
    for name, damage in [
        ("best.safetensors", cut),
        ("best.safetensors", zero_the_end),
        ("last.safetensors", Path.unlink),
        ("metrics.json", cut),
    ]:
        said.clear()
        damage(run.folder / name)
        assert train(photos, ema=0.9) == run
        assert said.text.count("rebuilt") == said.text.count(f"{name} was missing or damaged") == 1
        assert all(map(same, outputs()[:2], expected[:2]))
        assert outputs()[2] == expected[2]


@pytest.mark.parametrize("name", ["metrics.json", "run.json"])
def test_a_report_names_the_file_that_is_damaged(photos, name):
    cut(train(photos).folder / name)
    with pytest.raises(UserError, match=name):
        page.write([Path("run")], Path("page.html"))


def test_an_extension_that_acts_when_a_model_is_written_finds_it(photos):
    class Uploads(treadle.Extension):
        def after_epoch(self, loop):
            found.append(bool(weights("run", "best")))

        def before_save(self, loop):
            found.append(same(weights("run"), loop.updates[0].model.state_dict()))

    found = []
    train(photos, save_every=2, extensions=[Uploads()])
    assert found == [True] * 5


def test_a_hangup_as_the_run_finishes_does_not_cost_the_report(photos, monkeypatch):
    write = page.write
    monkeypatch.setattr(page, "write", lambda *given: (signal.raise_signal(signal.SIGHUP), write(*given)))
    assert (train(photos, extensions=[InterruptAt(6, signal.SIGHUP)]).folder / "report.html").exists()


@pytest.mark.slow
def test_a_run_outlives_its_terminal(photos):
    ours, theirs = pty.openpty()
    command = [*TREADLE, "train", "classify", photos, *flags(**TINY, epochs=20, out="run")]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, start_new_session=True) as process:
        os.close(theirs)
        shown = b""
        while b"left" not in shown:
            shown += os.read(ours, 4096)
        os.close(ours)
        assert process.wait(support.PATIENCE) == 0
    assert Path("run/report.html").exists()
