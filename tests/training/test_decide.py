"""What a run chooses, on made-up data with stated errors."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import treadle
from tests.support import ROOT, TREADLE, finish, flags, run, started, train, weights, write_photos
from tools import defaults
from tools.made_up import decided
from treadle.cli.flags import choices
from treadle.cli.main import main
from treadle.config.operation import Operation, SplitOptions
from treadle.data.listing import Samples
from treadle.data.samples import Facts, Sample
from treadle.data.splits import Splits
from treadle.jobkit import foundation
from treadle.jobkit.foundation import BACKBONE
from treadle.jobs import registry
from treadle.training.features import _some
from treadle.training.overrides import Overrides

pytestmark = pytest.mark.xdist_group("decide")

RESNET = "resnet18.a1_in1k"
USUAL, FROZEN, TUNED = (RESNET, "all"), (BACKBONE, "none"), (BACKBONE, "all")
SMALL = (112, 112)


def samples(count, side, classes=4):
    labels = [str(number % classes) for number in range(count)]
    return Samples.of(
        Sample(str(number), Path(), label, label, label, facts=Facts(number, side, side))
        for number, label in enumerate(labels)
    )


@pytest.mark.parametrize(
    ("task", "case", "expected"),
    [
        ("classify", {"error": 0.02}, FROZEN),
        ("classify", {"error": 0.2, "size": SMALL}, TUNED),
        ("classify", {"error": 0.5, "count": 200}, FROZEN),
        ("classify", {"error": 0.5, "classes": 30, "size": SMALL}, FROZEN),
        ("classify", {"count": 6000, "error": 0.2}, FROZEN),
        ("classify", {"count": 6000, "error": 0.4}, TUNED),
        ("classify", {"size": (8, 8)}, USUAL),
        ("classify", {"online": False}, USUAL),
        ("classify", {"device": "cuda"}, TUNED),
        ("classify", {"device": "cuda", "tune_backbone": "none"}, FROZEN),
        ("classify", {"tune_backbone": "all"}, TUNED),
        ("classify", {"layer_decay": 0.7}, TUNED),
        ("classify", {"overrides": Overrides(transform=abs)}, FROZEN),
        ("classify", {"overrides": Overrides(criterion=max)}, FROZEN),
        ("classify", {"pretrained": False}, USUAL),
        ("classify", {"backbone": RESNET}, USUAL),
        ("classify", {"minutes": 0.2, "size": SMALL}, USUAL),
        ("classify", {"minutes": 1, "size": SMALL}, FROZEN),
        ("classify", {"minutes": 10, "size": SMALL}, TUNED),
        ("segment", {}, FROZEN),
        ("segment", {"device": "cuda"}, TUNED),
        ("segment", {"size": (64, 64)}, USUAL),
        ("segment", {"network": "unet"}, USUAL),
        ("segment", {"network": "light"}, FROZEN),
        ("face", {"count": 300, "error": 0.3}, FROZEN),
        ("face", {"error": 0.3}, USUAL),
        ("video", {"count": 20}, FROZEN),
        ("video", {"count": 20, "error": 0.5}, USUAL),
        ("detect", {}, FROZEN),
        ("detect", {"share": 0.03}, USUAL),
        ("detect", {"share": 0.03, "count": 30, "size": (1920, 1080)}, FROZEN),
        ("detect", {"network": "onestage"}, USUAL),
        ("detect", {"device": "cuda", "network": "onestage"}, TUNED),
        ("detect", {"device": "cuda"}, TUNED),
        ("detect", {"device": "cuda", "share": 0.03}, USUAL),
        ("instance", {}, FROZEN),
        ("instance", {"share": 0.05}, USUAL),
        ("pose", {"share": 0.6}, FROZEN),
    ],
    ids=str,
)
def test_the_backbone_follows_the_data_the_device_and_what_selects_it(task, case, expected):
    recipe = decided(task, **case).recipe
    assert (recipe.backbone, recipe.tune_backbone) == expected


def test_a_rare_class_is_too_little_to_fine_tune_on():
    job, many = registry.job_named("classify"), samples(2000, 112, classes=2)
    rare = [replace(many[0], label=f"rare {n % 8}", stratum=f"rare {n % 8}") for n in range(80)]
    train = Samples.of([*many, *rare]).with_facts(group=np.arange(2080))
    budget = foundation.Budget.usual(torch.device("cpu"))
    assert job.suitability(None, Splits(train[:2000], train[:0]), budget).tune_above < 1
    assert job.suitability(None, Splits(train, train[:0]), budget).tune_above > 1


# These say what the data is, where the work is done, or which backbone it is.
ELSEWHERE = {*Operation.model_fields, *SplitOptions.model_fields, "label_column", "targets", "stills", "second_stream"}
ELSEWHERE |= {"good"}
ELSEWHERE |= {"backbone", "network", "weights", "teacher", "unlabelled", "pretrained", "minutes"}
# Another value for each of the rest, where it is not the next choice, or the other one of a switch.
OTHER = {
    "size": 448, "epochs": 7, "steps": 77, "epoch_steps": 9, "batch_size": 12, "accumulate": 2, "patience": 5,
    "lr": 0.02, "momentum": 0.5, "betas": (0.5, 0.9), "weight_decay": 0.3, "clip": 2, "head_lr_factor": 7,
    "layer_decay": 0.5, "warmup": 0.3, "milestones": (0.5,), "decay_factor": 0.5, "final_lr": 1e-6, "ema": 0.5,
    "seed": 3, "color": 0.5, "crop": 0.5, "cutout": 4, "mixup": 0.3, "cutmix": 0.3, "label_smoothing": 0.3,
    "dropout": 0.3, "cells": 4, "channels": 6, "aux_weight": 0.2, "drop_path": 0.3, "embedding_size": 32,
    "margin": 0.2, "logit_scale": 9, "margin_warmup": 0.5, "penalty": 0.5, "segments": 4, "frames": 4,
    "frame_stride": 3, "output_stride": 16, "class_weights": ("none",), "ignore": 9, "base_size": 256,
    "scale": (0.5, 2), "mosaic": 0.1, "max_detections": 77, "tile": 256, "negative_pairs": 0.3, "patch_pairs": 0.3,
    "box_weight": 2, "choice_fraction": 0.3, "max_skips": 2, "arch_lr": 0.5, "arch_weight_decay": 0.5,
    "false_alarms": 0.2, "candidates": 7, "max_flops": 1e9, "max_params": 1e9,
}  # fmt: skip
LENGTH = {"epochs", "warmup", "eval_every", "compile", "arch_lr"}
BATCH = LENGTH | {"lr", "epoch_steps"}
INPUT = BATCH | {"size", "base_size", "tile", "scale", "max_detections"}
CACHING = BATCH | {"cache_features", "batch_size", "crop", "color", "flip", "size", "scale", "ema"}
TUNING = CACHING | {"tune_backbone", "layer_decay", "head_lr_factor", "network", "optimizer"}
FOLLOWING = {
    **dict.fromkeys(("epochs", "steps", "epoch_steps"), LENGTH),
    **dict.fromkeys(("size", "base_size", "tile", "scale"), INPUT),
    **dict.fromkeys(("segments", "frames"), INPUT | {"batch_size", "frame_stride"}),
    **dict.fromkeys(("crop", "color", "cutout", "mixup", "cutmix", "turns"), CACHING),
    **dict.fromkeys(("tune_backbone", "layer_decay", "cache_features"), TUNING),
    **dict.fromkeys(("space", "method", "second_order"), LENGTH | {"cells", "precision"}),
    "batch_size": BATCH,
    "patience": {"eval_every"},
    "schedule": {"warmup"},
    "deterministic": {"compile"},
    "optimizer": {"lr", "head_lr_factor", "weight_decay"},
    "loss": {"margin"},
    **dict.fromkeys(("aux_weight", "output_stride"), frozenset(["network", "aux_weight", "optimizer"])),
}
SETTINGS = [(task, {}) for task in registry.NAMES] + [
    ("classify", {"device": "cuda"}),
    ("detect", {"count": 20}),
    ("detect", {"device": "cuda"}),
    ("pose", {"share": 0.6}),
    ("segment", {"device": "cuda"}),
]


def options_of(task):
    return {
        name: field for name, field in registry.options_of(task).train.model_fields.items() if name not in ELSEWHERE
    }


def decided_with(task, setting, name, value):
    """The made-up data has a `size` too."""
    return decided(task, **{"count": 100} | setting, given={name: value}).recipe


def differences(first, second):
    return {name for name, value in first if value != getattr(second, name)}


@pytest.mark.parametrize(("task", "setting"), SETTINGS, ids=str)
def test_naming_a_default_or_a_chosen_value_changes_nothing(task, setting):
    usual = decided_with(task, setting, "seed", 0)
    named = [(name, field.default) for name, field in options_of(task).items()]
    named += [(name, getattr(usual, name)) for name in options_of(task)]
    named += [("backbone", usual.backbone), ("network", usual.network), ("pretrained", usual.pretrained)]
    changed = {name: differences(usual, decided_with(task, setting, name, value)) for name, value in named}
    if task == "segment":  # A crop says how much of a picture the network is to see, unless that is said too.
        assert "base_size" in changed.pop("size") or setting
    assert {name: names for name, names in changed.items() if names} == {}


@pytest.mark.parametrize(("task", "setting"), SETTINGS, ids=str)
def test_an_option_changes_only_itself_and_what_follows_from_it(task, setting):
    usual, strays, tried = decided_with(task, setting, "seed", 0), {}, set()
    for name, field in options_of(task).items():
        others = [not field.default] if field.annotation is bool else choices(field) or [OTHER[name]]
        for value in others:
            with suppress(treadle.UserError):  # Some values need another option.
                recipe = decided_with(task, setting, name, value)
                tried.add(name)
                assert getattr(recipe, name) == getattr(type(recipe).parse({name: value}), name)
                if names := differences(usual, recipe) - {name, *FOLLOWING.get(name, ())}:
                    strays[name, value] = names
    assert strays == {}
    assert len(tried) > 0.85 * len(options_of(task))


@pytest.mark.parametrize("task", registry.NAMES)
def test_every_choice_has_a_reason(task):
    draft = decided(task, count=100)
    assert set(draft.reasons) == differences(type(draft.recipe)(out="run"), draft.recipe)


def test_the_manual_has_what_each_job_decides():
    assert defaults.page() == (ROOT / "docs/defaults.md").read_text("utf-8"), "Run make docs."


def test_one_line_says_what_was_chosen_and_how_to_ask_for_the_other(said):
    decided("classify", error=0.02)
    (line,) = (line for line in said.messages if line.startswith("Chose"))
    assert all(part in line for part in (BACKBONE, "frozen", "2.0%", "--tune-backbone all"))


@pytest.mark.parametrize("count", [10, 300, 4000, 100_000])
@pytest.mark.parametrize("tune", ["none", "all"])
def test_sizes_are_whole_patches_and_shrink_to_fit_a_cpu(count, tune):
    runs = (decided("classify", count, (640, 640), device=kind, tune_backbone=tune) for kind in ("cpu", "cuda"))
    sides = [draft.recipe.size[0] for draft in runs]
    assert sides[0] % foundation.PATCH == 0
    assert sides[1] == 224 >= sides[0] >= 112
    assert count > 300 or sides[0] == 224


def test_a_run_from_frozen_weights_stays_frozen(photos):
    parent = train(photos, tune_backbone="none", out="parent")
    child = treadle.train("classify", photos, weights=parent, device="cpu", out="child")
    before, after = weights(parent), weights(child)
    assert all(torch.equal(before[name], after[name]) for name in before if name.startswith("backbone."))


def test_a_fit_on_some_samples_keeps_every_class():
    many = Samples.of([*samples(900, 9), replace(samples(1, 9)[0], label="rare", stratum="rare")])
    labels, codes = _some(many, 101, seed=0).coded(lambda annotation: annotation.label)
    assert dict(zip(labels, np.bincount(codes).tolist(), strict=True)) == dict.fromkeys("0123", 25) | {"rare": 1}


def test_offline_the_usual_backbone_serves(photos, said):
    with pytest.raises(treadle.UserError, match="Cannot download the pretrained weights of resnet18"):
        treadle.train("classify", photos, device="cpu")
    assert f"Chose {RESNET}, because {BACKBONE} cannot be downloaded" in said.text


def test_check_shows_the_plan_without_weights(photos, capsys):
    assert main(["check", "classify", str(photos), "--device", "cpu", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["input_size"] == [126, 98]
    assert (found["recipe"]["backbone"], found["recipe"]["size"]) == (BACKBONE, "126x98")
    assert "fine-tuning would add little" in found["reasons"]["tune_backbone"]


def test_check_shows_the_recipe_that_training_stores(photos, capsys):
    options = {"backbone": "test_resnet", "pretrained": False, "epochs": 1, "device": "cpu", "out": "run"}
    assert main(["check", "classify", str(photos), *flags(**options)]) == 0
    assert "--weight-decay 0.05, because that is usual for adamw" in capsys.readouterr().out
    planned = treadle.check("classify", photos, **options).recipe
    stored = json.loads((treadle.train("classify", photos, **options).folder / "run.json").read_text())["recipe"]
    assert stored == {name: planned[name] for name in stored}


@pytest.mark.slow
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
