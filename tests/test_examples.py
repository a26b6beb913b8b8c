import json
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image

import treadle
from tests.support import PATIENCE, ROOT, TINY, by_the_example, free_port, history, photo, run, train


def each_version(name):
    """Today's program, and each release's where that differs."""
    paths = [*sorted(ROOT.glob(f"tests/frozen/*/examples/{name}")), ROOT / "examples" / name]
    distinct = {path.read_bytes(): path for path in paths}.values()
    ids = ["today" if path == paths[-1] else path.parts[-3] for path in distinct]
    return pytest.mark.parametrize("program", list(map(str, distinct)), ids=ids)


@each_version("own_model.py")
def test_own_model_learns_and_knows_when_it_is_done(program, said):
    for _ in range(2):
        runpy.run_path(program)
    assert history("runs/own-model")[-1]["train/loss"] < 0.2
    assert "already finished" in said.text


@pytest.mark.slow
def test_own_model_runs_under_torchrun():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    said = run(
        [*torchrun, "--master-port", free_port(), ROOT / "examples/own_model.py"], GLOO_SOCKET_IFNAME="lo"
    ).stderr
    assert said.count("epoch 20/20  step 580/580") == 1
    assert history("runs/own-model")[-1]["train/loss"] < 0.2


@each_version("custom_extension.py")
def test_the_extension_stops_a_good_run(program, capsys):
    run = runpy.run_path(program)["run"]
    scores = [record["val/top1"] for record in history(run) if "val/top1" in record]
    assert len(scores) < 30
    assert [score >= 0.7 for score in scores[-3:]] == [False, True, True]


@each_version("autoencoder.py")
def test_the_autoencoder_is_short_and_finds_noise_strange(program, capsys):
    run = runpy.run_path(program, run_name="__main__")["run"]
    assert float(re.search(r"error=([\d.]+)", capsys.readouterr().out)[1]) > 10 ** (-run.metrics["psnr"] / 10)
    assert len(Path(program).read_text().splitlines()) < 100


def test_onnx_runtime_alone_predicts_like_treadle(photos):
    model = treadle.load(train(photos, size="48x32"))
    photo(np.random.default_rng(0), (90, 160, 40), (300, 410)).save("large.jpg")
    paths = ["large.jpg", *sorted(photos.glob("val/*/0.png"))]
    script = [sys.executable, "-X", "importtime", ROOT / "examples/predict_onnx.py", *model.export(), *paths]
    result = run(script)
    assert not re.search(r"\| +(torch|treadle)$", result.stderr, re.MULTILINE)
    for line, ours in zip(map(json.loads, result.stdout.splitlines()), model.predict(paths), strict=True):
        answer = {"label": ours.label, "score": pytest.approx(ours.score, abs=1e-5), **ours.flags()}
        assert line == {"path": str(ours.path), **answer}


@pytest.mark.parametrize("flagged", [3, 4])
def test_the_onnx_example_flags_a_picture_by_most_of_its_tiles_and_not_by_its_overview(flagged):
    """The picture takes six tiles, and then the overview, which has the other opinion than the tiles."""
    answers = iter([*[True] * flagged, *[False] * (6 - flagged), flagged == 3])
    spec = {"classes": ["dot"], "preprocessing": {"size": [64, 64]}, "tile": 100, "overview": True}
    session = mock.Mock()
    session.get_modelmeta().custom_metadata_map = {"job": "detect"} | {name: json.dumps(spec[name]) for name in spec}
    session.get_outputs.return_value = [
        SimpleNamespace(name=own) for own in ("boxes", "labels", "scores", "unfamiliar")
    ]
    session.run = lambda *_: [[[]], [[]], [[]], [next(answers)]]
    Image.new("RGB", (230, 170)).save("large.png")
    with mock.patch("onnxruntime.InferenceSession", return_value=session):
        (prediction,) = by_the_example("tiled.onnx", "large.png")
    assert not list(answers)
    assert prediction["unfamiliar"] is (flagged == 4)


@pytest.mark.slow
def test_training_and_drawing_work_in_a_notebook(photos):
    source = f"import treadle\nrun = treadle.train('classify', 'photos', epochs=2, **{TINY})\nrun.steps"
    showing = ["(prediction := treadle.load(run).predict('photos/val/red/0.png')[0])", "prediction.draw()"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, [source, *showing])))
    training, *shown = nbclient.execute(notebook, cwd=".", timeout=PATIENCE).cells
    assert all("image/png" in str(cell.outputs[-1].data) for cell in shown)
    *streams, result = training.outputs
    assert "epoch 2/2" in "".join(stream.text for stream in streams)
    assert result.data["text/plain"] == "6"


def test_the_option_reference_is_current():
    assert runpy.run_path(str(ROOT / "docs/options.py"))["page"]() == (ROOT / "docs/options.md").read_text("utf-8")
