"""What every job promises on a GPU and on a Mac. Where the machine has no such device, it is simulated."""

import math
import shutil

import pytest
import torch

import treadle
from tests.jobs.detect import tiny_detectors
from tests.simulator import real_or_simulated
from tests.support import CrashAt, history, same, untimed, weights
from tests.test_contract import CASES, JOBS, STEPPING, applicable
from treadle.cli import doctor
from treadle.data.sources.cache import Cache
from treadle.data.toy import digits
from treadle.jobs import registry

BRIEF = {"steps": 3, "batch_size": 4, "val_fraction": 0.01, "eval_every": 1, "log_every": 1, "clip": 1}
FOUND = (
    "Genotype(normal=[('avg_pool_3x3',0),('sep_conv_3x3',1)],normal_concat=[2],"
    "reduce=[('avg_pool_3x3',0),('max_pool_3x3',1)],reduce_concat=[2])"
)
SMALLEST = ("classify", "multitask", "video", "anomaly")
FROZEN = {"backbone": "test_vit", "size": 32, "tune_backbone": "none", "cache_features": "on"}
# Networks and methods with operators of their own, and whether their step can be captured.
VARIANTS = {
    "found": ("classify", {"network": FOUND, "backbone": None, "cells": 3, "channels": 4, "aux_weight": 0.4}, True),
    "frozen": ("classify", FROZEN | {"cutout": 0, "mixup": 0, "cutmix": 0}, True),
    "transformer": ("segment", {"backbone": "test_vit", "size": 64}, True),
    "joined": ("instance", FROZEN | {"network": "joined", "size": 64, "tile": 0}, True),
    "i3d": ("video", {"network": "i3d", "backbone": "resnet10t"}, True),
    "pspnet": ("segment", {"network": "pspnet"}, True),
    "ssd": ("detect", {"network": "ssd"}, False),
    "second-order": ("search", {"second_order": True}, True),
    "sng": ("search", {"method": "sng", "candidates": 8, "steps": 2}, False),
}


def briefly(task, **options):
    case = CASES[task]
    enough = {"val_fraction": 0.2} if task == "face" else {}  # Two identities.
    options = applicable(task, case.network | case.randomness | BRIEF | enough | options)
    return treadle.train(JOBS[task], "digits", **options)


def assert_it_scores_and_predicts(task, run, device):
    model = treadle.load(shutil.copy(run.model, "alone.safetensors"), job=JOBS[task], device=device)
    assert model.evaluate("digits").metrics == pytest.approx(run.metrics, rel=1e-3, nan_ok=True)
    inputs = sorted(JOBS[task].inputs_in(digits.write_once(Cache(None, 0), task, JOBS[task].write_digits)))[:2]
    assert [own.path for own in model.predict(inputs, out="predicted", **CASES[task].predicting)] == inputs


def test_on_cuda_a_fit_scores_and_predicts():
    with real_or_simulated("cuda"):
        assert_it_scores_and_predicts("anomaly", briefly("anomaly", device="cuda", size=32), "cuda")


@pytest.mark.parametrize("task", STEPPING)
@pytest.mark.matrix("classify")
def test_on_cuda_a_captured_and_resumed_run_equals_an_eager_one(task, said):
    exact = {"device": "cuda", "deterministic": True}
    with real_or_simulated("cuda") as gpu:
        with pytest.raises(ZeroDivisionError):
            briefly(task, **exact, save_every=1, out="captured", extensions=[CrashAt(2)])
        captured = briefly(task, **exact, out="captured")
        eager = briefly(task, **exact, capture=False, device_cache=False, workers=0, out="eager")
        assert_it_scores_and_predicts(task, captured, "cuda")
    assert "Resuming from step 1" in said.text
    assert "cannot be captured" not in said.text
    assert gpu is None or gpu.counts["replay"] >= BRIEF["steps"]
    assert same(weights(captured), weights(eager))
    assert untimed(history(captured)) == untimed(history(eager))


@pytest.mark.parametrize("task", JOBS)
@pytest.mark.matrix("classify")
def test_on_a_mac_it_trains_scores_and_predicts(task):
    with real_or_simulated("mps"):
        assert_it_scores_and_predicts(task, briefly(task, device="mps", steps=1), "mps")


def test_on_a_mac_a_run_resumes(said):
    with real_or_simulated("mps"):
        briefly("classify", device="mps", steps=1)
        assert briefly("classify", device="mps").steps == BRIEF["steps"]
    assert "Resuming from step 1" in said.text


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.matrix("frozen")
def test_other_networks_train_too(variant, device, said):
    task, options, capturable = VARIANTS[variant]
    options = {"steps": 1, "precision": "fp32"} | options
    with real_or_simulated(device) as gpu:
        run = briefly(task, **options, device=device, deterministic=device == "cuda")
    assert all(math.isfinite(record["train/loss"]) for record in history(run))
    assert "cannot be captured" not in said.text
    assert gpu is None or bool(gpu.counts["replay"]) == (capturable and device == "cuda")


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("task", registry.NAMES)
@pytest.mark.slow
def test_the_default_architectures_train(task, device):
    for number, options in enumerate(doctor.default_architectures(JOBS[task], torch.device(device))):
        size = {"size": 28} if "dinov2" in options["backbone"] and task in SMALLEST else {}
        options |= doctor.ONE_STEP | size | {"precision": "fp32", "capture": False, "out": f"run-{number}"}
        with real_or_simulated(device):
            run = briefly(task, **options, device=device, deterministic=device == "cuda")
        assert all(tensor.isfinite().all() for tensor in weights(run).values())
        assert task not in STEPPING or math.isfinite(history(run)[0]["train/loss"])


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("family", tiny_detectors.CONFIGS)
@pytest.mark.slow
def test_pretrained_detectors_train(family, device):
    options = {"network": str(tiny_detectors.save(family, "detector")), "backbone": None, "size": 64, "steps": 1}
    with real_or_simulated(device):
        run = briefly("detect", **options, precision="fp32", device=device, deterministic=device == "cuda")
    assert math.isfinite(history(run)[0]["train/loss"])
