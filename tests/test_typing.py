"""What editors and type checkers know of the public names."""

import inspect
import re
import runpy
import sys
import typing

import pytest

import treadle
from tests.support import ROOT, run, train
from treadle import jobs
from treadle.jobkit.objects.job import ObjectJob
from treadle.jobs import registry

# mypy reports an `ignore` that is not needed, so each marks a line that must be an error.
PROGRAM = """
from pathlib import Path
from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

import treadle


def training(name: str, job: treadle.jobs.Job[Any, Any, Any], options: dict[str, Any]) -> None:
    run = treadle.train("classify", "photos", epochs=3, size=32, mixup=0.2, lr="auto", out=Path("run"), compile=False)
    assert_type(run, treadle.Run)
    treadle.train("segment", Path("a"), size=(64, 32), class_weights=[1, 2.5], cache_limit="1GB", config="a.yaml")
    treadle.train("video", "clips", criterion=torch.nn.CrossEntropyLoss(), transform=lambda images: 1 - images)
    assert_type(treadle.check("detect", "cells", mosaic=0, size="64x32"), treadle.Findings)
    treadle.search("photos", method="spos", max_flops="40M", transform=torch.sqrt)
    treadle.train(name, "photos", epochs=3, backbone="resnet50", pretrained=False, flip="none")
    treadle.train(name, "photos", **options)
    treadle.train(job, "photos", an_option_of_its_own=1)

    treadle.train("classify", "photos", epoch=3)  # type: ignore[call-overload]
    treadle.train("classify", "photos", mosaic=0.5)  # type: ignore[call-overload]
    treadle.train("classify", "photos", epochs="three")  # type: ignore[call-overload]
    treadle.train("segment", "scenes", loss="arcface")  # type: ignore[call-overload]
    treadle.train(name, "photos", epoch=3)  # type: ignore[call-overload]
    treadle.check("detect", "cells", mixup=0.2)  # type: ignore[call-overload]
    treadle.search("photos", methods="spos")  # type: ignore[call-arg]
    treadle.trian  # type: ignore[attr-defined]


def predicting(run: treadle.Run, job: treadle.jobs.Job[Any, Any, Any]) -> treadle.Classification:
    prediction = treadle.load(run).predict("a.jpg", b"", [torch.ones(3, 8, 8)])[0]
    assert_type((prediction.label, prediction.width, prediction.draw()), tuple[str, int, Image.Image])
    prediction.lable  # type: ignore[attr-defined]
    found = treadle.load("run", job="detect").predict("a.jpg")[0]
    assert_type((found.scores, found.xyxy), tuple[list[float], NDArray[np.float32]])
    found.label  # type: ignore[attr-defined]
    treadle.load(run, job=job).predict("a.jpg")[0].a_field_of_its_own
    return prediction
"""


def test_the_generated_signatures_are_current():
    tool = runpy.run_path(str(ROOT / "tools/typed_api.py"))
    assert tool["stub"]() == tool["STUB"].read_text("utf-8"), "Run make docs."


@pytest.mark.slow
def test_mypy_knows_each_jobs_options_and_predictions(tmp_path, monkeypatch):
    lines = [PROGRAM]
    for task in registry.NAMES:
        job = registry.job_named(task)
        (kind,) = typing.get_args(typing.get_type_hints(job.predictor.predict)["return"])
        kind = typing.get_type_hints(job.predictor.prediction)["return"] if isinstance(job, ObjectJob) else kind
        lines.append(f"assert_type(treadle.load('run', job='{task}').predict('a')[0], treadle.{kind.__name__})")
        lines.append(f"{task}: treadle.{kind.__name__} = treadle.load('run').predict('a')[0]")
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    # As `make lint` runs it, so that the two share a cache.
    monkeypatch.chdir(ROOT)
    run([sys.executable, "-m", "mypy", "src", program])


def test_naming_the_job_refuses_another_jobs_model(photos):
    finished = train(photos, steps=1)
    assert treadle.load(finished, job="classify").task == "classify"
    with pytest.raises(treadle.UserError, match="a model of the job classify"):
        treadle.load(finished, job="detect")


def test_every_name_is_listed_and_none_loads_torch_before_it_is_used():
    program = (
        "import sys, treadle; names = [name for name in dir(treadle) if name[0] != '_'];"
        "assert names == sorted(treadle.__all__) and 'torch' not in sys.modules;"
        "assert treadle.jobs.Job and all(getattr(treadle, name) for name in names)"
    )
    run([sys.executable, "-c", program])


def classes_in(hint):
    if inspect.isclass(origin := typing.get_origin(hint) or hint) and origin.__module__.startswith("treadle."):
        yield origin
    for part in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from classes_in(part)


def test_jobs_exports_every_type_that_the_manuals_methods_use():
    section = (ROOT / "docs/python.md").read_text("utf-8").partition("## Your own job")[2]
    names = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))
    hints = [hint for name in names for hint in typing.get_type_hints(getattr(jobs.Job, name)).values()]
    offered, used = (
        [getattr(jobs, name) for name in jobs.__all__],
        {kind for hint in hints for kind in classes_in(hint)},
    )
    assert jobs.DataContext in used
    assert [kind for kind in used if kind not in offered] == []
