"""What a run chooses when it is told nothing. The decisions are tested on made-up sizes and errors."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import treadle
from tests.support import TREADLE, finish, run, started, write_photos
from treadle import tasks
from treadle.data.listing import Samples
from treadle.data.samples import Facts, Sample
from treadle.data.splits import Splits
from treadle.data.structures.boxes import Objects
from treadle.jobkit import defaults, foundation
from treadle.jobkit.foundation import BACKBONE, Budget
from treadle.tasks.video.layouts import Footage
from treadle.training import choice
from treadle.training.choice import can_download
from treadle.training.head_fit import _some
from treadle.training.overrides import Overrides

USUAL = (None, None)
FROZEN, TUNED = (BACKBONE, "none"), (BACKBONE, "all")
TARGETS = {"video": Footage(length=30, streams=("rgb",)), "detect": Objects()}


def samples(count, side, classes=4, task="classify"):
    labels = [str(number % classes) for number in range(count)]
    return Samples.of(
        Sample(str(number), Path(), TARGETS.get(task, label), label, label, facts=Facts(number, side, side))
        for number, label in enumerate(labels)
    )


@pytest.fixture(autouse=True)
def at_hand(monkeypatch):
    monkeypatch.setattr(choice, "can_download", lambda: True)
    monkeypatch.setattr(
        choice, "_timed_budget", lambda r, device: replace(Budget.usual(device), seconds=60 * r.minutes)
    )


def chosen(task="classify", count=1000, side=112, classes=4, error=None, device="cpu", **options):
    job, train = tasks.job_named(task), samples(count, side, classes, task)
    recipe = job.options.train.parse(options)
    if not choice.is_open(job, recipe):
        return recipe
    probe = lambda _: pytest.fail("No probe is needed.") if error is None else error  # noqa: E731
    return choice.choose(job, recipe, Splits(train, train[:0]), Overrides(), torch.device(device), probe)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({"error": 0.02}, FROZEN),
        ({"error": 0.2}, TUNED),
        ({"count": 200}, FROZEN),
        ({"classes": 100}, FROZEN),
        ({"count": 6000, "side": 500, "error": 0.2}, FROZEN),
        ({"count": 6000, "side": 500, "error": 0.4}, TUNED),
        ({"side": 8}, USUAL),
        ({"device": "cuda"}, TUNED),
        ({"device": "cuda", "mixup": 0.2}, TUNED),
        ({"device": "cuda", "tune_backbone": "none"}, FROZEN),
        ({"tune_backbone": "all"}, TUNED),
        ({"layer_decay": 0.7}, TUNED),
        ({"mixup": 0.2}, USUAL),
        ({"lr": 0.01}, USUAL),
        ({"network": "linear"}, USUAL),
        ({"pretrained": False}, USUAL),
        ({"minutes": 0.2}, USUAL),
        ({"minutes": 1}, FROZEN),
        ({"minutes": 10}, TUNED),
        ({"task": "segment"}, FROZEN),
        ({"task": "segment", "device": "cuda"}, TUNED),
        ({"task": "segment", "side": 64}, USUAL),
        ({"task": "face", "count": 300}, FROZEN),
        ({"task": "face", "error": 0.3}, USUAL),
        ({"task": "video", "count": 20, "error": 0}, FROZEN),
        ({"task": "video", "count": 20, "error": 0.5}, USUAL),
        ({"task": "detect"}, USUAL),
        ({"task": "detect", "device": "cuda"}, TUNED),
    ],
    ids=str,
)
def test_the_choice_follows_the_data_the_device_and_what_was_named(case, expected):
    recipe = chosen(**case)
    assert (recipe.backbone, recipe.tune_backbone) == expected


def test_one_line_says_what_was_chosen_and_how_to_ask_for_the_other(said):
    chosen(error=0.02)
    (line,) = said.messages
    assert all(part in line for part in (BACKBONE, "frozen", "2.0%", "--tune-backbone all"))


@pytest.mark.parametrize("count", [10, 300, 4000, 100_000])
@pytest.mark.parametrize("tune", ["none", "all"])
def test_sizes_are_whole_patches_and_shrink_to_fit_a_cpu(count, tune):
    recipe = tasks.options_of("classify").train.parse({"backbone": BACKBONE, "tune_backbone": tune})
    train = samples(10, 640)[np.arange(count) % 10]
    sides = [defaults.resolve_pooled_training(recipe, train, torch.device(kind)).size[0] for kind in ("cpu", "cuda")]
    assert sides[0] % foundation.PATCH == 0
    assert sides[1] == 224 >= sides[0] >= 112
    assert count > 300 or sides[0] == 224


def test_a_fit_on_some_samples_keeps_every_class():
    many = Samples.of([*samples(900, 9), replace(samples(1, 9)[0], label="rare", stratum="rare")])
    labels, codes = _some(many, 101, seed=0).coded(lambda annotation: annotation.label)
    assert dict(zip(labels, np.bincount(codes).tolist(), strict=True)) == dict.fromkeys("0123", 25) | {"rare": 1}


def test_offline_the_usual_backbone_serves(monkeypatch, said):
    monkeypatch.setattr(choice, "can_download", can_download)
    assert chosen().backbone is None
    assert f"Chose resnet18.a1_in1k, because {BACKBONE} cannot be downloaded" in said.text


def test_check_shows_the_choice_without_weights(photos):
    found = treadle.check("classify", photos, device="cpu")
    assert found.input_size == [126, 98]


def test_the_real_foundation_backbone_learns_by_default_and_resumes(monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
    write_photos(Path("photos/train"), 4)
    write_photos(Path("photos/val"), 2, seed=1)
    command = [*TREADLE, "train", "classify", "photos", "--device", "cpu", "--out", "run"]
    with started(command) as process:
        said = finish(process).stderr
    if "Cannot download" in said:
        pytest.skip("needs the hub")
    assert f"Chose {BACKBONE}, frozen" in said
    assert "million weights" in said
    assert json.loads(Path("run/metrics.json").read_text())["top1"] == 1
    assert "Resuming from step 10" in run([*command, "--epochs", 11], HF_HUB_OFFLINE="1", HF_HUB_CACHE="none").stderr
