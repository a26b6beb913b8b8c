"""A job with no gradient steps gets all that a run gives."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import treadle
from examples.nearest_mean import NearestMean
from tests.support import CrashAt, same, weights

JOB = NearestMean()
OPTIONS = {"backbone": "test_resnet", "pretrained": False, "device": "cpu", "out": "run"}


def fit(data, **options):
    return treadle.train(JOB, data, **OPTIONS | options)


def test_the_stored_model_has_the_fit_and_its_score(photos, said):
    run = fit(photos / "train")
    assert "fitted directly" in said.text
    with Path("run/split.csv").open(encoding="utf-8-sig") as file:
        trained = [photos / "train" / name for name, side in csv.reader(file) if side == "train"]
    pixels = np.stack([Image.open(path).resize((32, 32), Image.Resampling.BILINEAR) for path in trained])
    model = treadle.load(run, job=JOB)
    expected = model.network.features(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).mean(0)
    torch.testing.assert_close(model.network.centre, expected, rtol=0.05, atol=1e-3 * expected.abs().max().item())
    assert model.evaluate(photos / "train").metrics == run.metrics
    assert "distance" in Path("run/report.html").read_text("utf-8")
    ours, exported = (treadle.load(path, job=JOB).predict(trained[0])[0] for path in (run, *model.export()))
    assert exported.distance == pytest.approx(ours.distance, rel=1e-2)


@pytest.mark.parametrize("option", ["lr", "optimizer", "epochs", "batch_size", "ema", "compile"])
def test_it_has_no_options_for_steps(photos, option):
    with pytest.raises(treadle.UserError, match="There is no option"):
        fit(photos, **{option: 1})


def test_it_takes_no_transform(photos):
    with pytest.raises(treadle.UserError, match="takes no gradient steps, and so no transform"):
        fit(photos, transform=abs)


def test_it_starts_again_after_a_crash_and_knows_when_it_is_done(photos, said):
    with pytest.raises(ZeroDivisionError):
        fit(photos, extensions=[CrashAt(1)])
    assert same(weights(fit(photos)), weights(fit(photos, out="whole")))
    assert fit(photos).metrics == fit(photos, out="whole").metrics
    assert "already finished" in said.text


def test_it_can_be_checked(photos):
    found = treadle.check(JOB, photos, **OPTIONS)
    assert (found.recipe["size"], "lr" in found.recipe) == ("32x32", False)
    assert np.std(Image.open(found.sheet)) > 10


@pytest.mark.slow
def test_two_processes_fit_what_one_does(photos):
    assert same(weights(fit(photos, processes=2)), weights(fit(photos, out="one")))
