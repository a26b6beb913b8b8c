"""Training a head on a frozen backbone, in every job, and on its cached features where a job has those."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import treadle
from tests.frozen.runs import write_data
from tests.frozen.test_runs import leaves
from tests.support import CrashAt, history, same, train, untimed, weights, write_photos
from tests.test_contract import BRIEF, JOBS
from treadle.data.sources import features as feature_cache
from treadle.inference.model_file import ModelMetadata
from treadle.jobs.video.encoders import MotionBackbone
from treadle.nn.backbone import Backbone, SimplePyramid

FROZEN = {"backbone": "test_vit", "pretrained": False, "tune_backbone": "none", "size": 32}
CASES = {
    "classify": {"dropout": 0.2, "flip": "both"},
    "multitask": {},
    "face": {"flip": "horizontal"},
    "video": {"network": "motion", "segments": 3},
    "segment": {"network": "joined", "turns": True},
    "detect": {"size": 64},
    "track": {"size": 95},
    "autoencode": {},
}
CACHED = ("classify", "multitask", "face", "video", "segment")
every_job = pytest.mark.parametrize("task", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CASES])


def frozen(task, **options):
    if not Path("data").exists():
        write_data(task, Path("data"))
    return treadle.train(
        JOBS[task], "data", **BRIEF | FROZEN | {"ema": 0.9, "val_fraction": 0.34} | CASES[task] | options
    )


@pytest.fixture
def encoded(monkeypatch):
    """How many inputs each pass of a backbone has had, apart from those that learn its shapes."""
    passes = []
    for kind in (Backbone, SimplePyramid, MotionBackbone):

        def counting(backbone, inputs, compute=kind._compute):
            passes.extend([len(inputs.unique(dim=0))] * bool(inputs.flatten(2).std(2).sum() > 1e-3))
            return compute(backbone, inputs)

        monkeypatch.setattr(kind, "_compute", counting)
    monkeypatch.setattr("treadle.training.conclusion.multiply_adds", lambda *_: 0)
    return passes


@every_job
@pytest.mark.matrix("classify")
def test_it_resumes_exactly_and_stores_frozen_weights_once(task):
    with pytest.raises(ZeroDivisionError):
        frozen(task, out="broken", extensions=[CrashAt(7)])
    resumed, whole = frozen(task, out="broken", cache_limit=0), frozen(task, out="whole")
    assert same(weights(resumed), weights(whole))
    assert untimed(history(resumed)) == untimed(history(whole))
    assert json.loads(Path("whole/run.json").read_text())["recipe"]["cache_features"] == (
        "on" if task in CACHED else "off"
    )
    assert not [name for name in leaves(torch.load("whole/checkpoints/step-8.pt")) if "backbone." in name]

    untrained = weights(frozen(task, out="untrained", steps=1, eval_every=0))
    changed = {name for name, tensor in weights(whole).items() if not torch.equal(tensor, untrained[name])}
    assert changed
    assert not any(name.startswith("backbone.") for name in changed)

    model = treadle.load(shutil.copy(whole.model, "alone.safetensors"), job=JOBS[task], device="cpu")
    assert model.evaluate("data").metrics == pytest.approx(whole.metrics, abs=1e-5)
    assert all(path.exists() for path in model.export())


def test_only_new_pictures_go_through_the_backbone(photos, encoded):
    options = FROZEN | {"flip": "horizontal", "cache_dir": "cache"}
    train(photos, **options, epochs=5)
    assert sum(encoded) == 2 * 24 + 9
    encoded.clear()
    train(photos, **options, out="again")
    assert not encoded
    write_photos(Path("new"), 1, seed=5)
    shutil.copy("new/red/0.png", photos / "train/red/new.png")
    train(photos, **options, out="more")
    assert sum(encoded) == 2


def test_a_kill_while_computing_features_loses_little_and_changes_nothing(photos, encoded, monkeypatch):
    monkeypatch.setattr("treadle.training.features.VALUES_PER_PASS", {"cpu": 5 * 3 * 32 * 32})
    monkeypatch.setattr(feature_cache, "SECONDS_PER_SHARD", -1)
    whole, total, put = (
        train(photos, **FROZEN, out="whole", cache_dir="other"),
        sum(encoded),
        feature_cache.FeatureCache.put,
    )
    encoded.clear()
    with monkeypatch.context() as patch:
        patch.setattr(feature_cache.FeatureCache, "put", lambda *given: put(*given) or 1 / (len(encoded) < 4))
        with pytest.raises(ZeroDivisionError):
            train(photos, **FROZEN, cache_dir="cache")
    assert same(weights(train(photos, **FROZEN, cache_dir="cache")), weights(whole))
    assert sum(encoded) <= total + 5


def test_the_weights_do_not_depend_on_where_features_are_kept(photos, monkeypatch):
    expected = weights(train(photos, **FROZEN, out="usual", cache_dir="cache"))
    for shard in Path("cache").rglob("features-*"):
        content = shard.read_bytes()
        shard.write_bytes(content[:-3000] + bytes(3000))
    assert same(weights(train(photos, **FROZEN, out="damaged", cache_dir="cache")), expected)
    monkeypatch.setattr(feature_cache, "MOST_BYTES_IN_MEMORY", 0)
    assert same(weights(train(photos, **FROZEN, out="disk", cache_dir="cache")), expected)
    assert same(weights(train(photos, **FROZEN, out="nowhere", cache_dir="none", cache_limit=0)), expected)
    assert not list(Path("none").rglob("features-*"))


@pytest.mark.slow
def test_two_processes_give_what_one_does(photos):
    alone, together = (
        train(photos, **FROZEN, precision="fp32", processes=n, out=str(n), cache_dir=f"c{n}") for n in (1, 2)
    )
    torch.testing.assert_close(weights(together), weights(alone), atol=1e-4, rtol=1e-3)


def test_a_lost_copy_of_the_frozen_weights_is_taken_from_the_model(photos):
    options = FROZEN | {"schedule": "constant"}
    train(photos, **options)
    Path("run/checkpoints/frozen.safetensors").unlink()
    assert same(weights(train(photos, **options, epochs=3)), weights(train(photos, **options, epochs=3, out="whole")))


@pytest.mark.parametrize("asked", [{"crop": 0.5}, {"mixup": 0.4}, {"transform": torch.sqrt}])
def test_augmentation_that_is_asked_for_takes_effect(photos, asked):
    train(photos, **FROZEN, **asked)
    assert "cache_features: 'off'" in Path("run/recipe.yaml").read_text()
    with pytest.raises(treadle.UserError, match=f"does not work with (--)?{next(iter(asked))}"):
        train(photos, **FROZEN, **asked, cache_features="on", out="other")


def test_a_cached_runs_recipe_repeats_it(photos):
    first = train(photos, **FROZEN)
    assert same(weights(treadle.train("classify", photos, config="run/recipe.yaml", out="again")), weights(first))


@pytest.mark.parametrize("task", ["classify", "multitask", "video"])
def test_embeddings_are_what_the_head_decides_on(task):
    model = treadle.load(frozen(task), device="cpu")
    inputs = sorted(JOBS[task].inputs_in(Path("data")))[:3]
    assert model.predict(inputs)[0].embedding is None
    predictions = model.predict(inputs, embeddings=True, out="out")
    lines = [json.loads(line)["embedding"] for line in Path("out/predictions.jsonl").read_text().splitlines()]
    assert np.load("out/embeddings.npy").tolist() == lines == [own.embedding.tolist() for own in predictions]
    head = model.network.heads[0] if task == "video" else model.network.head
    (calibration, *_) = ModelMetadata.read(model.path).spec["calibrations"].values()
    likeliest = (calibration["scale"] * head(torch.tensor(lines)))[:, :3].softmax(1).amax(1).tolist()
    assert likeliest == pytest.approx(
        [own.scores["colour"] if task == "multitask" else own.score for own in predictions], abs=1e-5
    )
