"""What every job promises. A job joins by being listed in `treadle.jobs.NAMES`, with its line in `CASES`."""

import json
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import treadle
from examples.autoencoder import Autoencode
from tests.host_reads import steps_must_stay_on_the_device
from tests.support import CrashAt, by_the_example, history, roughly, run, same, untimed, weights
from treadle.jobs import BaseRecipe, Job, registry
from treadle.report.runs import Summary

SMALL = {"backbone": "test_resnet", "pretrained": False, "ema": 0.9}
SEARCH = {"space": "nas-bench-201", "cells": 3, "channels": 4}
BRIEF = {
    "device": "cpu",
    "steps": 8,
    "epoch_steps": 5,
    "batch_size": 6,
    "val_fraction": 0.02,
    "save_every": 3,
    "clip": 1,
}


@dataclass(frozen=True)
class Case:
    """`learning` must lift `metric` past `floor` on the digits; `randomness` turns on all that is random.

    `figures` are the kinds that its report shows, and `predicting` is what `predict` cannot do without.
    """

    metric: str
    floor: float
    network: dict
    learning: dict
    figures: str
    randomness: dict = field(default_factory=dict)
    predicting: dict = field(default_factory=dict)


MIXING = {"dropout": 0.2, "mixup": 0.4, "cutmix": 1, "cutout": 4}
SCENES = {"val_fraction": 0.05, "eval_every": 9}
DETAILED = {"mosaic": 0, **SCENES}
FEW = SMALL | {"max_detections": 8}
OF_OBJECTS = "table matrix chart gallery"
CASES = {
    "classify": Case("top1", 0.95, SMALL, {"epochs": 6}, "table matrix gallery chart", MIXING),
    "multitask": Case(
        "digit/top1", 0.9, SMALL, {"epochs": 6}, "table matrix gallery chart", {"crop": 0.8, "color": 0.1}
    ),
    "face": Case("verification_accuracy", 0.65, SMALL, {"epochs": 4, "val_fraction": 0.3}, "chart gallery"),
    "video": Case("top1", 0.9, SMALL | {"frames": 8}, {"steps": 100}, "table matrix gallery chart", {"dropout": 0.2}),
    "segment": Case("miou", 0.4, SMALL, {"steps": 300, **SCENES}, "table gallery", {"network": "fpn", "turns": True}),
    "detect": Case("map50", 0.15, SMALL, {"steps": 350, "mosaic": 0, **SCENES}, OF_OBJECTS, {"mosaic": 0.8}),
    "instance": Case("mask_map50", 0.1, FEW, {"steps": 400, **DETAILED}, OF_OBJECTS, {"mosaic": 0.8, "tile": 64}),
    "pose": Case("pck", 0.2, FEW, {"steps": 150, **DETAILED}, OF_OBJECTS, {"mosaic": 0.8, "flip": "both"}),
    "rotated": Case(
        "rotated_map50", 0.1, SMALL, {"steps": 250, **DETAILED}, OF_OBJECTS, {"mosaic": 0.8, "turns": True}
    ),
    "track": Case(
        "success", 0.6, SMALL | {"size": 95}, {"steps": 100}, "table chart gallery", {}, {"box": "9,9,20,20"}
    ),
    "anomaly": Case("auroc", 0.9, {"backbone": "test_resnet", "pretrained": False}, {}, "table chart gallery"),
    "search": Case("top1", 0.8, SEARCH, {"steps": 120}, "table matrix gallery chart drawing", {"cutout": 2}),
    "autoencode": Case("psnr", 13, SMALL, {"epochs": 2}, ""),
}
JOBS = {name: registry.job_named(name) for name in registry.NAMES} | {"autoencode": Autoencode()}

STEPPING = [name for name, job in JOBS.items() if isinstance(job, Job)]

GROUPED = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in JOBS]
pytestmark = [pytest.mark.parametrize("task", GROUPED, scope="module"), pytest.mark.matrix("classify")]


@pytest.fixture(scope="module")
def learnt(task, tmp_path_factory):
    options = CASES[task].network | CASES[task].learning
    return treadle.train(JOBS[task], "digits", **options, device="cpu", out=tmp_path_factory.mktemp(task))


def loaded(task, path):
    return treadle.load(path, job=JOBS[task], device="cpu")


def applicable(task, options):
    """A job that is fitted directly has no options about steps."""
    known = {*BaseRecipe.model_fields, "extensions", "criterion", "transform"}
    return options if task in STEPPING else {name: options[name] for name in options.keys() & known}


def briefly(task, **options):
    options = CASES[task].network | BRIEF | CASES[task].randomness | options
    return treadle.train(JOBS[task], "digits", **applicable(task, options))


def test_it_learns(task, learnt):
    assert learnt.metrics[CASES[task].metric] >= CASES[task].floor


def test_its_main_metric_has_an_interval_and_each_metric_a_meaning(task, learnt):
    (main, value), (low, least), (high, most), *others = learnt.metrics.items()
    assert (low, high) == (f"{main}_low", f"{main}_high")
    assert least <= value <= most
    assert least < most
    if task in registry.NAMES:
        assert Summary.read(learnt.folder).meanings.keys() >= {
            main,
            *(name for name, _ in others if not name.endswith(("_low", "_high"))),
        }


def test_its_model_stands_alone_and_reproduces_its_metrics(task, learnt):
    model = loaded(task, shutil.copy(learnt.model, "alone.safetensors"))
    scores = model.evaluate("digits", cache_dir="fresh")
    assert scores.metrics == json.loads((learnt.folder / "metrics.json").read_text())
    inputs = sorted(JOBS[task].inputs_in(Path("fresh")))[:3]
    predictions = model.predict(inputs, out="predicted", **CASES[task].predicting)
    assert [prediction.path for prediction in predictions] == inputs


@pytest.mark.slow
def test_its_metrics_do_not_depend_on_processes(task, learnt):
    assert loaded(task, learnt).evaluate("digits", processes=2).metrics == learnt.metrics


def test_it_can_be_checked_and_reports_its_pictures(task, learnt):
    found = treadle.check(JOBS[task], "digits", **CASES[task].network | CASES[task].learning, device="cpu")
    assert found.splits == json.loads((learnt.folder / "run.json").read_text())["sizes"]
    assert np.std(Image.open(found.sheet)) > 10
    results = (learnt.folder / "report.html").read_text().partition("<h2>Results")[2].partition("<h2>Curves")[0]
    kinds = re.findall(r'<section class="(\w+)">', results)
    assert set(kinds) == set(CASES[task].figures.split())


@pytest.fixture(scope="module")
def exported(task, learnt):
    return loaded(task, learnt).export()


def test_it_exports_with_a_free_batch(task, learnt, exported):
    model = loaded(task, learnt)
    for path in exported:
        session = onnxruntime.InferenceSession(path)
        assert tuple(json.loads(session.get_modelmeta().custom_metadata_map["classes"])) == model.classes
        shapes = {own.name: [n if isinstance(n, int) else 64 for n in own.shape[1:]] for own in session.get_inputs()}
        outputs = session.run(None, {name: np.full((1, *shape), 0.5, np.float32) for name, shape in shapes.items()})
        assert all(len(output) == 1 and np.isfinite(output).all() for output in outputs)


def test_its_export_scores_and_predicts_alike(task, learnt, exported):
    model = loaded(task, exported[-1])
    assert model.evaluate("digits", cache_dir="fresh").metrics == pytest.approx(learnt.metrics, abs=2e-3)
    inputs = sorted(JOBS[task].inputs_in(Path("fresh")))[:2]
    ours, theirs = (own.predict(inputs, **CASES[task].predicting) for own in (loaded(task, learnt), model))
    assert [own.plain() for own in theirs] == roughly([own.plain() for own in ours])
    if task in registry.NAMES and not JOBS[task].takes_clips:
        Image.open(inputs[0]).resize((333, 290), Image.Resampling.BICUBIC).save("large.jpg")
        (theirs,), (ours,) = by_the_example(exported[0], "large.jpg"), model.predict("large.jpg")
        assert len(theirs) > 1
        assert theirs == roughly({name: ours.plain()[name] for name in theirs})


def test_the_example_joins_tiles_as_treadle_does(task, exported):
    if "tile" not in JOBS[task].spec_type.model_fields:
        pytest.skip("It finds no objects.")
    graph = onnx.load(exported[0])
    next(own for own in graph.metadata_props if own.key == "tile").value = "100"
    next(own for own in graph.metadata_props if own.key == "overview").value = "true"
    onnx.save(graph, "tiled.onnx")
    (folder := Path("scenes")).mkdir()
    JOBS[task].write_digits(folder)
    canvas = Image.new("RGB", (230, 170))
    for number, path in enumerate(sorted(JOBS[task].inputs_in(folder))[:6]):
        canvas.paste(Image.open(path), (number % 3 * 80, number // 3 * 90))
    canvas.save("large.png")
    (theirs,), (ours,) = by_the_example("tiled.onnx", "large.png"), treadle.load("tiled.onnx").predict("large.png")
    assert len(ours.boxes) > 3
    assert theirs == roughly({name: value for name, value in ours.plain().items() if name not in ("width", "height")})


def test_its_export_predicts_without_torch(task, exported):
    if task not in registry.NAMES or JOBS[task].takes_clips:
        pytest.skip("Only the built-in jobs that take pictures promise that.")
    Image.new("RGB", (50, 40)).save("new.jpg")
    result = run([sys.executable, "-X", "importtime", "-m", "treadle", "predict", *exported, "new.jpg", "--out", "out"])
    assert result.stdout.startswith("new.jpg")
    assert "| onnxruntime\n" in result.stderr
    assert not re.search(r"\| +torch$", result.stderr, re.MULTILINE)


def test_it_flags_what_is_unlike_its_data(task, learnt, exported):
    if not JOBS[task].is_calibrated:
        pytest.skip("Its predictions have no such flag.")
    frames = np.random.default_rng(0).integers(256, size=(2, 8, 64, 64, 3), dtype=np.uint8)
    frames[0] = 128
    odd = list(frames if JOBS[task].takes_clips else frames[:, 0])
    (folder := Path("own")).mkdir()
    JOBS[task].write_digits(folder)
    usual = [path for path in sorted(JOBS[task].inputs_in(folder)) if "masks" not in path.parts][::7][:40]
    for model in (loaded(task, learnt), loaded(task, exported[0])):
        assert [own.plain()["unfamiliar"] for own in model.predict(odd)] == [True, True]
        assert sum(own.unfamiliar for own in model.predict(usual)) <= 2


def test_it_resumes_bit_identically(task):
    with pytest.raises(ZeroDivisionError):
        briefly(task, out="broken", extensions=[CrashAt(7 if task in STEPPING else 1)])
    resumed, whole = briefly(task, out="broken", cache_limit=0, workers=1), briefly(task, out="whole")
    assert same(weights(resumed), weights(whole))
    assert untimed(history(resumed)) == untimed(history(whole))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_its_step_reads_nothing_back(task, precision, monkeypatch):
    if task not in STEPPING:
        pytest.skip("It takes no steps.")
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Its fp16 gradients take a hundred times as long.
    with steps_must_stay_on_the_device():
        briefly(task, steps=3, batch_size=4, precision=precision, accumulate=2, eval_every=0)
