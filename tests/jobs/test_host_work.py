"""Evaluation leaves a fast device little to wait for."""

import numpy as np
import pytest
import torch
from PIL import Image

import treadle
from tests.simulator import simulated
from tests.support import train
from treadle.jobkit.objects.coco import CocoMatching
from treadle.jobs import registry
from treadle.jobs.segment.model import PyramidSegmenter
from treadle.jobs.track.predictor import follow

BRIEF = {"steps": 1, "val_fraction": 0.02}


def test_detections_are_matched_once_for_the_metrics_and_the_report(monkeypatch):
    calls, match = [], CocoMatching.__init__
    monkeypatch.setattr(CocoMatching, "__init__", lambda *given, **named: calls.append(1) or match(*given, **named))
    assert (
        "Precision against recall" in (train("digits", "detect", size=64, **BRIEF).folder / "report.html").read_text()
    )
    assert len(calls) == 2  # Before the model is calibrated, and after.


def test_masks_are_scored_in_batches_and_read_back_once(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for number, size in enumerate([(64, 64), (40, 90), (64, 64), (50, 50), (40, 90), (70, 64)] * 2):
        for folder, values in (("images", rng.integers(256, size=(*size, 3))), ("masks", rng.integers(3, size=size))):
            (tmp_path / "data" / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values.astype(np.uint8)).save(f"data/{folder}/{number}.png")
    model = treadle.load(train("data", "segment", size=64, steps=2, val_fraction=0))
    options = {"split": "all", "flip": True, "scales": (1, 1.5)}
    singly = model.evaluate("data", **options, eval_batch_size=1).metrics

    batches, forward = [], PyramidSegmenter.forward
    monkeypatch.setattr(
        PyramidSegmenter, "forward", lambda own, images: batches.append(len(images)) or forward(own, images)
    )
    with simulated("cuda") as gpu:
        assert model.evaluate("data", **options, device="cuda").metrics == pytest.approx(singly, rel=1e-4)
    assert sorted(batches) == [4, 4, 8, 8, 12, 12]
    assert gpu.counts["read"] == 2


def test_sequences_that_are_followed_together_go_as_they_would_alone():
    network = treadle.load(train("digits", "track", size=95, steps=3, eval_every=0), device="cpu").network
    rng = np.random.default_rng(0)
    sequences = [
        [Image.fromarray(rng.integers(256, size=(50, 60, 3), dtype=np.uint8)) for _ in range(n)] for n in (4, 1, 6)
    ]
    boxes = [np.array([10.0 + n, 12, 20, 15 + n]) for n in range(3)]
    compute = registry.job_named("track").compute(network, network.spec, None, torch.device("cpu"))
    together = follow(compute, network.spec, sequences, boxes, threads=2)
    for path, frames, box in zip(together, sequences, boxes, strict=True):
        np.testing.assert_allclose(path, follow(compute, network.spec, [frames], [box])[0], atol=1e-3)
