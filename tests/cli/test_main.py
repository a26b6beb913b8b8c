import io
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests import support
from tests.support import COLOURS, TINY, TREADLE, flags, train, write_photos
from treadle.cli.flags import LEADS
from treadle.cli.main import _parser, exit_status, main


@pytest.fixture
def command(capsys):
    def run(*words, status=0):
        capsys.readouterr()
        assert main(list(map(str, words))) == status
        return capsys.readouterr()

    return run


def test_help_does_not_import_torch():
    result = support.run([sys.executable, "-X", "importtime", "-m", "treadle", "train", "classify", "--help"])
    assert "--label-smoothing" in result.stdout
    assert not re.search(r"\| +(torch|numpy)$", result.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("own", "spins"), [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, None)]
)
def test_threads_spin_briefly_unless_the_user_has_a_setting(own, spins, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(own))
    seen = {}
    exit_status(lambda: seen.update(os.environ))
    assert seen.get("GOMP_SPINCOUNT") == spins
    assert os.environ == own


def test_training_reports_on_standard_error_in_plain_lines(photos, command):
    out, err = command("train", "classify", photos, *flags(**TINY, epochs=2), "--betas", 0.8, 0.9)
    assert out == ""
    assert re.search(r"epoch 2/2  step 6/6  loss \S+  [\d.]+ samples/s  val/top1 \S+  0:00:00 left\n", err)
    assert "24 train and 9 validation samples" in err
    assert "\x1b" not in err
    following = err.rpartition("Next   treadle ")[2].split()
    assert json.loads(command(*following, "--json").out) == json.loads(Path(following[1], "metrics.json").read_text())


@pytest.mark.slow
def test_a_terminal_gets_a_bar(photos):
    screen, terminal = pty.openpty()
    words = [*TREADLE, "train", "classify", str(photos), *flags(**TINY, epochs=2)]
    with subprocess.Popen(words, stderr=terminal, env={**os.environ, "TERM": "xterm", "COLUMNS": "120"}) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    assert re.search(r"━.*loss.*samples/s.*left", shown.decode())


def test_class_names_stay_text(tmp_path, command):
    data = write_photos(tmp_path / "data", 5, classes={"[bold]a": COLOURS["red"], ":cat:": COLOURS["blue"]})
    train(data)
    assert re.search(r"f1 +precision +recall +samples\s+:cat: .*\s+\[bold\]a ", command("eval", "run", data).out)


def test_predict_prints_an_object_a_line_and_survives_a_damaged_file(photos, command):
    train(photos)
    (photos / "val/red/bad.jpg").touch()
    out, err = command(
        "predict", "run", photos / "val", photos / "train/red/0.png", "--json", "--top-k", 2, "--out", "p"
    )
    lines = [json.loads(line) for line in out.splitlines()]
    assert [line["path"] for line in lines] == [
        *map(str, sorted(photos.glob("val/*/*.png"))),
        f"{photos}/train/red/0.png",
    ]
    assert all(len(line["top"]) == 2 and line["top"][0] == {k: line[k] for k in ("label", "score")} for line in lines)
    assert "bad.jpg" in err
    assert Path("p/predictions.jsonl").read_text() == out
    assert "bad.jpg" in command("predict", "run", photos / "val/red/bad.jpg", status=2).err.splitlines()[-1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train classify digits --epocs 3", "There is no option --epocs. Did you mean --epochs?"),
        ("train classify digits --epochs many", "--epochs many: it should be a valid integer"),
        ("train clasify digits", "classify"),
        ("train classify nowhere", "There is no dataset at nowhere"),
        ("train classify .", "Found no labelled images"),
        ("eval nothing digits", "There is no model at nothing"),
        ("", "COMMAND"),
        ("train detect digits --imgsz 640", "There is no option --imgsz. Did you mean --size?"),
        ("train detect digits --batch=8", "Did you mean --batch-size?"),
        ("train detect digits --batch_size 8", "Did you mean --batch-size?"),
        ("train detect digits --conf 0.5", "There is no option --conf.\n"),
        ("train detect digits --resume", "The same command, given again"),
        ("train detect digits lr0=0.1", "written as --name VALUE. Did you mean --lr?"),
        ("train detect data=coco8.yaml", "Give the dataset's folder"),
        ("predict --conf 0.5 run a.jpg", "Did you mean --threshold?"),
        ("predict run a.mp4 vid_stride=2", "Did you mean --every?"),
        ("export run --half", "Did you mean --fp16?"),
        ("detect train data=coco8.yaml", "treadle train detect DATA"),
        ("val run digits", "treadle eval"),
    ],
)
def test_a_mistake_is_one_line_and_status_two(words, message, command):
    out, err = command(*words.split(), status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_only_the_options_of_the_models_job_are_suggested(photos, command):
    train(photos, steps=1)
    for flag, ending in [
        ("--topk", "Did you mean --top-k?"),
        ("--jsn", "Did you mean --json?"),
        ("--batch", "Did you mean --eval-batch-size?"),
        ("--conf", "Did you mean --threshold?"),
        ("--tiles", "There is no option --tiles."),
        ("--tile", "There is no option --tile for a model of the job classify."),
    ]:
        assert command("predict", "run", photos, flag, 64, status=2).err.endswith(f"{ending}\n")


@pytest.mark.parametrize("words", ["train segment", "search", "check detect", "eval", "predict", "compare", "export"])
def test_help_leads_with_examples_that_parse_and_the_most_used_options(words, capsys):
    with pytest.raises(SystemExit):
        main([*words.split(), "--help"])
    _, examples, _, _, most_used, *_ = capsys.readouterr().out.split("\n\n")
    for example in examples.splitlines()[1:]:
        assert example.startswith(f"  treadle {words}")
        assert _parser().parse_known_args(example.split()[1:])[1] == []
    listed = re.findall(r"^  --([\w-]+)", most_used, re.MULTILINE)
    assert listed == [name.replace("_", "-") for name in LEADS[words.split()[0]].options]


def test_a_name_outside_the_code_page_of_a_pipe_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(piped := io.BytesIO(), "cp1252"))
    assert exit_status(lambda: print("café 猫")) == 0
    assert piped.getvalue() == b"caf\xe9 \\u732b\n"
