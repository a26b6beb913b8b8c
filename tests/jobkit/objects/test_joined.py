"""The detector on cached tokens and pixels."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import treadle
from tests.support import CrashAt, roughly, same, train, weights
from treadle.jobs import registry
from treadle.training.preparation import prepare
from treadle.training.probing import WeightlessProbes

JOINED = {"backbone": "test_vit", "network": "joined", "tune_backbone": "none", "size": 96, "val_fraction": 0.02}
BRIEF = JOINED | {"steps": 4, "batch_size": 2, "max_detections": 4}


@pytest.mark.parametrize("flip", ["none", "horizontal", "vertical", "both"])
def test_cached_features_follow_their_pixels_through_mosaics_and_mirrors(flip):
    """With pixels' places in the place of tokens, each feature must be that of the pixels under it."""
    job, cpu = registry.job_named("detect"), torch.device("cpu")
    options = JOINED | {
        "pretrained": False,
        "flip": flip,
        "color": 0,
        "scale": (1.1, 1.3),
        "out": "run",
        "batch_size": 16,
    }
    plan = prepare(job, Path("digits"), job.options.train.parse(options), cpu, WeightlessProbes).plan
    batch = plan.draw(0, slice(None))
    height, width = batch["pixels"].shape[2:4]
    ramps = torch.stack(torch.meshgrid(torch.linspace(0, 1, width), torch.linspace(0, 1, height), indexing="xy"))
    batch["pixels"] = (255 * ramps[[0, 1, 1]].permute(1, 2, 0)).byte().expand_as(batch["pixels"])
    mirrors = {"none": [()], "horizontal": [(), (-1,)], "vertical": [(), (-2,)], "both": [(), (-1,), (-2,), (-1, -2)]}[
        flip
    ]
    views = torch.stack([F.adaptive_avg_pool2d(ramps.flip(axes), 12) for axes in mirrors])
    prepared = plan.prepare(batch | {"features": views[batch["views"] % len(mirrors)]})
    errors = (prepared["features"] - F.avg_pool2d(prepared["images"][:, :2], 16)).abs().flatten(1)
    assert errors.median(1).values.max() < 0.02
    assert len((batch["views"] % len(mirrors)).unique()) == len(mirrors) == plan.views.per_sample


@pytest.mark.matrix("detect")
@pytest.mark.parametrize("task", ["detect", "instance", "pose", "rotated"])
def test_it_resumes_exactly_with_or_without_room_for_its_cache(task, said):
    whole = train("digits", task, **BRIEF, out="whole")
    assert "optimizer: muon" in Path("whole/recipe.yaml").read_text()
    assert "cache_features: 'on'" in Path("whole/recipe.yaml").read_text()
    with pytest.raises(ZeroDivisionError):
        train("digits", task, **BRIEF, save_every=2, extensions=[CrashAt(3)])
    assert same(weights(train("digits", task, **BRIEF, cache_limit=0)), weights(whole))
    assert "--backbone resnet18" in said.text


@pytest.mark.slow
def test_it_learns_lends_its_network_and_exports():
    run = train("digits", "detect", **JOINED | {"size": 128, "val_fraction": 0.05}, steps=150, mosaic=0, eval_every=99)
    assert run.metrics["map50"] > 0.15
    assert treadle.check("detect", "digits", weights=run).recipe["network"] == "joined"
    picture, model = torch.rand(3, 96, 96, generator=torch.Generator().manual_seed(0)), treadle.load(run)
    ours, exported = (one.predict(picture, threshold=0)[0] for one in (model, treadle.load(model.export()[0])))
    assert exported.scores[:3] == roughly(ours.scores[:3])


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_it_needs_a_transformer_and_takes_one_unless_told_otherwise(task):
    with pytest.raises(treadle.UserError, match="needs a plain transformer"):
        train("digits", task, network="joined")
    assert "dinov2" in treadle.check(task, "digits", network="joined", pretrained=False).recipe["backbone"]
