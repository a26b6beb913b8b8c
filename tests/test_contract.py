"""What every job promises. A job joins by being listed in `treadle.tasks.NAMES`, with its line in `CASES`."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch

import treadle
from tests.host_reads import steps_must_stay_on_the_device
from tests.support import CrashAt, history, same, untimed, weights
from treadle import tasks
from treadle.engine import gradient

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
    """`learning` must lift `metric` past `floor` on the digits; `randomness` turns on all that is random."""

    metric: str
    floor: float
    network: dict
    learning: dict
    randomness: dict = field(default_factory=dict)


CASES = {
    "classify": Case("top1", 0.95, SMALL, {"epochs": 6}, {"dropout": 0.2, "mixup": 0.4, "cutmix": 1, "cutout": 4}),
    "multitask": Case("digit/top1", 0.9, SMALL, {"epochs": 6}, {"crop": 0.8, "color": 0.1}),
    "face": Case("verification_accuracy", 0.65, SMALL, {"epochs": 4, "val_fraction": 0.3}),
    "segment": Case("miou", 0.4, SMALL, {"steps": 300, "val_fraction": 0.05}, {"network": "fpn", "turns": True}),
    "detect": Case(
        "map50", 0.5, SMALL, {"steps": 400, "val_fraction": 0.05, "lr": 0.004, "mosaic": 0}, {"mosaic": 0.8}
    ),
    "search": Case("top1", 0.8, SEARCH, {"steps": 120}, {"cutout": 2}),
}

pytestmark = pytest.mark.parametrize(
    "task", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in tasks.NAMES], scope="module"
)


@pytest.fixture(scope="module")
def learnt(task, tmp_path_factory):
    return treadle.train(
        task, "digits", **CASES[task].network | CASES[task].learning, device="cpu", out=tmp_path_factory.mktemp(task)
    )


def briefly(task, **options):
    return treadle.train(task, "digits", **CASES[task].network | BRIEF | CASES[task].randomness | options)


def test_it_learns(task, learnt):
    assert learnt.metrics[CASES[task].metric] >= CASES[task].floor


def test_its_model_stands_alone_and_reproduces_its_metrics(task, learnt):
    model = treadle.load(shutil.copy(learnt.model, "alone.safetensors"), device="cpu")
    scores = model.evaluate("digits", cache_dir="fresh")
    assert scores.metrics == json.loads((learnt.folder / "metrics.json").read_text())
    inputs = sorted(filter(tasks.job_named(task).is_input, Path("fresh").rglob("*.png")))[:3]
    assert [prediction.path for prediction in model.predict(inputs, out="predicted")] == inputs


def test_its_metrics_do_not_depend_on_processes(task, learnt):
    assert treadle.load(learnt, device="cpu").evaluate("digits", processes=2).metrics == learnt.metrics


def test_it_resumes_bit_identically(task):
    with pytest.raises(ZeroDivisionError):
        briefly(task, out="broken", extensions=[CrashAt(7)])
    resumed, whole = briefly(task, out="broken", cache_limit=0, workers=1), briefly(task, out="whole")
    assert same(weights(resumed), weights(whole))
    assert untimed(history(resumed)) == untimed(history(whole))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_its_step_reads_nothing_back(task, precision):
    with steps_must_stay_on_the_device():
        briefly(task, steps=3, precision=precision, accumulate=2, eval_every=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_its_captured_step_equals_an_eager_one(task, monkeypatch, said):
    captured = briefly(task, device="cuda", deterministic=True, out="captured")
    assert "cannot be captured" not in said.text
    monkeypatch.setattr(gradient, "capture", lambda step, *_: step)
    assert same(weights(captured), weights(briefly(task, device="cuda", deterministic=True, out="eager")))
