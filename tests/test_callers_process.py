"""Importing or calling Treadle leaves the caller's process as it was. This file is also the program that checks."""

import ctypes
import gc
import json
import logging
import os
import random
import signal
import sys
import warnings

import pytest


def settings():
    import matplotlib
    import numpy as np
    import torch
    from PIL import Image

    loggers = {"root": logging.root, **logging.root.manager.loggerDict}
    return {
        "warning filters": list(warnings.filters),
        "environment": dict(os.environ),
        # Any DataLoader with workers has torch watch SIGCHLD from then on, and pass it on to the earlier handler.
        "signal handlers": [signal.getsignal(number) for number in signal.Signals if number.name != "SIGCHLD"],
        "garbage collection": (gc.get_threshold(), gc.isenabled()),
        "Pillow's limit": Image.MAX_IMAGE_PIXELS,
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "Python's generator": random.getstate(),
        "NumPy's generator": (np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "torch's generator": torch.get_rng_state().tolist(),
        "torch": (
            torch.get_num_threads(),
            torch.is_grad_enabled(),
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cudnn.benchmark,
        ),
        **{
            f"logger {name}": (own.level, own.disabled)
            for name, own in loggers.items()
            if hasattr(own, "level") and name != "treadle"
        },
        "root's handlers": list(logging.root.handlers),
    }


def calls():
    """Does one thing after another, and yields the name of each."""
    import torch

    with torch.random.fork_rng(devices=[]):
        module = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(1, 1))

    import treadle

    for name in treadle.__all__:
        getattr(treadle, name)
    yield "import"
    options = {"backbone": "test_resnet", "pretrained": False, "size": 32, "steps": 2, "device": "cpu"}
    run = treadle.train("classify", "photos", **options, deterministic=True, transform=lambda x: x * torch.rand(()))
    yield "train"
    treadle.train("classify", "photos", **options, cache_limit=0, workers=1, out="streamed")
    yield "train with workers"
    treadle.check("classify", "photos", **options, out="checked")
    yield "check"
    model = treadle.load(run, device="cpu")
    yield "load"
    model.predict("photos/val")[0].draw()
    yield "predict"
    model.evaluate("photos")
    yield "evaluate"
    model.export()
    yield "export"
    pairs = torch.utils.data.TensorDataset(torch.ones(4, 1), torch.ones(4, 1))
    update = treadle.Supervised(module, pairs, torch.nn.MSELoss(), batch_size=2, device="cpu")
    treadle.Loop([update], steps=2, out="own", extensions=[treadle.Progress(), treadle.History()]).run()
    yield "Supervised"


def changes():
    # What a library does to the process when it is imported is its own doing, and would be the same without Treadle.
    for library in ("onnxruntime", "onnxscript", "tensorboard.summary.writer.record_writer", "timm", "torch._dynamo"):
        __import__(library)
    __import__("scipy", fromlist=["sparse", "special"])
    found, symbol = {}, ctypes.CDLL.__getitem__
    asked_for = []
    ctypes.CDLL.__getitem__ = lambda library, name: asked_for.append(name) or symbol(library, name)
    before = settings()
    for call in calls():
        now = settings()
        found[call] = [name for name in before if now[name] != before[name]] + ["malloc"] * ("mallopt" in asked_for)
        before = now
    return found


@pytest.mark.slow
def test_nothing_is_changed(photos):
    from tests.support import run

    found = json.loads(run([sys.executable, "-P", __file__]).stdout)
    assert "Supervised" in found
    assert {call: changed for call, changed in found.items() if changed} == {}


if __name__ == "__main__":
    print(json.dumps(changes()))
