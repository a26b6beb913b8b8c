"""`treadle doctor`: what this machine has, and whether each job works on it."""

import json as json_module
import logging
import math
import platform
import shutil
import statistics
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import treadle
from treadle.config.inference import DoctorOptions
from treadle.data.sources.cache import Cache
from treadle.data.toy import digits
from treadle.engine.acceleration import NOT_CAPTURED
from treadle.engine.devices import choose_device, fastest_precision, nvidia_gpus, unused_gpu
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.environment import usable_cores
from treadle.errors import UserError
from treadle.inference.model_file import read_weights
from treadle.jobkit import foundation
from treadle.jobkit.foundation_job import FoundationJob
from treadle.jobkit.job import BACKBONE, AnyJob, FitJob
from treadle.jobs import registry
from treadle.messages import escape_controls, log
from treadle.run_folder import LAST, read_history

PACKAGES = ("treadle", "torch", "torchvision", "timm", "numpy", "pillow")
BRIEF = {"steps": 12, "batch_size": 8, "log_every": 2, "val_fraction": 0.03, "pretrained": False}
ONE_STEP: dict[str, Any] = {"steps": 1, "epoch_steps": 1, "batch_size": 2, "eval_every": 0}
SMALL = {"backbone": "test_resnet"}
# What makes a job's run tiny, where a small backbone is not all, and what its `predict` cannot do without.
TRAINING: dict[str, dict[str, Any]] = {
    "face": SMALL | {"val_fraction": 0.2},
    "video": SMALL | {"frames": 8},
    "track": SMALL | {"size": 95},
    "search": {"space": "nas-bench-201", "cells": 3, "channels": 4},
}
PREDICTING = {"track": {"box": "9,9,20,20"}}


@dataclass
class TrialResult:
    """One job's. `problem` is empty where it passed."""

    job: str
    passed: bool = False
    samples_per_second: float | None = None
    seconds: float = 0
    problem: str = ""
    warnings: list[str] = field(default_factory=list)
    traceback: str = ""


def doctor(json: bool = False, **options: Any) -> int:
    """Print the findings as they come, and return the exit status."""
    asked = DoctorOptions.parse(options)
    facts, outcomes = machine(), []
    if not json:  # First, because choosing the device may be what fails.
        print(*(f"{name:14}{value}" for name, value in facts.items()), sep="\n", flush=True)
    device = choose_device(asked.device)
    facts["device"] = f"{device}, {fastest_precision(device)}"
    if not json:
        print(f"{'device':14}{facts['device']}\n")
    for job in registry.NAMES:
        if not json:  # A driver may end the process, and the report should show where.
            print(f"{job:14}", end="", flush=True)
        outcomes.append(examine(job, asked, device))
        if not json:
            print(_describe(outcomes[-1]), flush=True)
    passed = sum(outcome.passed for outcome in outcomes)
    report = {"machine": facts, "jobs": list(map(asdict, outcomes)), "passed": passed == len(outcomes)}
    print(json_module.dumps(report) if json else f"\n{passed} of {len(outcomes)} jobs pass.")
    return int(not report["passed"])


def machine() -> dict[str, str]:
    facts = {name: version(name) for name in PACKAGES} | {
        "torch": torch.__version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "cpu": f"{usable_cores()} cores, {torch.backends.cpu.get_cpu_capability()}",
        "shared memory": f"{shutil.disk_usage('/dev/shm').total / 2**20:,.0f} MiB" if Path("/dev/shm").is_dir() else "",
        "nvidia": "; ".join(nvidia_gpus()),
        "cuda": "not available",
        "mps": "available" if torch.backends.mps.is_available() else "not available",
        "problem": unused_gpu(),
    }
    if torch.cuda.is_available():
        facts["cuda"] = f"{torch.version.cuda or torch.version.hip}, cuDNN {torch.backends.cudnn.version()}"
        for index, gpu in enumerate(map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))):
            facts[f"cuda:{index}"] = f"{gpu.name}, {gpu.total_memory / 2**30:.1f} GiB, sm_{gpu.major}{gpu.minor}"
    return {name: value for name, value in facts.items() if value}


def examine(job: str, asked: DoctorOptions, device: torch.device) -> TrialResult:
    outcome, began = TrialResult(job), time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, _collect(outcome.warnings):
        try:
            exercise = _exercise_fit if isinstance(registry.job_named(job), FitJob) else _exercise
            exercise(outcome, asked, device, Path(folder))
        except (UserError, _FailedError) as error:
            outcome.problem = str(error)
        except Exception as error:
            outcome.problem, outcome.traceback = repr(error), traceback.format_exc()
    outcome.passed, outcome.seconds = not outcome.problem, round(time.monotonic() - began, 1)
    return outcome


class _FailedError(Exception):
    pass


class _StoppedError(Exception):
    pass


class _StopMidway(Extension):
    state_key = "StopMidway"

    def after_step(self, loop: Loop) -> None:
        if loop.step > loop.steps // 2:
            raise _StoppedError


def default_architectures(job: AnyJob, device: torch.device) -> list[dict[str, Any]]:
    """List the options of each network that a job may choose by itself. Each has operators of its own."""
    if isinstance(job, FitJob):
        return [{"backbone": BACKBONE}, {"backbone": foundation.BACKBONE}]
    if not isinstance(job, FoundationJob):
        return [] if job.name == "search" else [{"backbone": BACKBONE}]
    tuned = {"backbone": foundation.BACKBONE, "tune_backbone": "all"}
    networks = [tuned | {"network": name} for name in job.foundation_networks(device)]
    return [{"backbone": BACKBONE}, *(networks or [tuned])]


def _exercise_fit(outcome: TrialResult, asked: DoctorOptions, device: torch.device, folder: Path) -> None:
    job = registry.job_named(outcome.job)
    sample = next(iter(job.inputs_in(digits.write_once(Cache(None, 0), job.name, job.write_digits))))
    for number, architecture in enumerate(default_architectures(job, device)):
        options: dict[str, Any] = {"pretrained": False, "size": 56} | architecture | asked.plain()
        run = treadle.train(job.name, digits.NAME, **options, out=folder / str(number))
        outcome.samples_per_second = round(next(read_history(run.folder))["samples_per_second"], 1)
        if not all(tensor.isfinite().all() for tensor in read_weights(run.model).values()):
            raise _FailedError(f"The fit is not finite with {architecture['backbone']}.")
        treadle.load(run, device=asked.device).predict(sample)


def _exercise(outcome: TrialResult, asked: DoctorOptions, device: torch.device, folder: Path) -> None:
    name = outcome.job
    options: dict[str, Any] = BRIEF | TRAINING.get(name, SMALL) | asked.plain()
    options |= {"deterministic": device.type == "cuda", "epoch_steps": options["steps"]}
    whole = treadle.train(name, digits.NAME, **options, out=folder / "whole")
    records = list(read_history(whole.folder))
    outcome.samples_per_second = round(statistics.median(record["samples_per_second"] for record in records), 1)
    if not math.isfinite(records[-1].get("train/loss") or math.nan):
        raise _FailedError("The loss is not finite.")

    with suppress(_StoppedError):
        treadle.train(
            name,
            digits.NAME,
            **options,
            out=folder / "run",
            save_every=options["steps"] // 2,
            extensions=[_StopMidway()],
        )
    resumed = treadle.train(name, digits.NAME, **options, out=folder / "run")
    first, second = (read_weights(run.folder / LAST) for run in (whole, resumed))
    # MPS has no reproducible kernels to ask for.
    if device.type != "mps" and not all(map(torch.equal, first.values(), map(second.__getitem__, first))):
        raise _FailedError("A resumed run ends with other weights than an unbroken one.")

    job = registry.job_named(name)
    sample = next(iter(job.inputs_in(digits.write_once(Cache(None, 0), name, job.write_digits))))
    treadle.load(resumed, device=asked.device).predict(sample, **PREDICTING.get(name, {}))
    for number, architecture in enumerate(default_architectures(job, device)):
        run = treadle.train(name, digits.NAME, **options | ONE_STEP | architecture, out=folder / f"default-{number}")
        if not math.isfinite(next(read_history(run.folder)).get("train/loss") or math.nan):
            raise _FailedError(f"The loss is not finite with {architecture['backbone']}.")
    if any(NOT_CAPTURED in warning for warning in outcome.warnings):
        raise _FailedError("It trains, but not as a CUDA graph.")


@contextmanager
def _collect(warnings: list[str]) -> Iterator[None]:
    """Keep Treadle quiet, and note each of its warnings once."""

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and record.getMessage() not in warnings:
            warnings.append(record.getMessage())
        return False

    level = log.level
    log.setLevel(logging.WARNING)
    log.addFilter(note)
    try:
        yield
    finally:
        log.removeFilter(note)
        log.setLevel(level)


def _describe(outcome: TrialResult) -> str:
    speed = f"{outcome.samples_per_second:8,.0f} samples/s" if outcome.samples_per_second else " " * 18
    notes = filter(None, [outcome.problem, *outcome.warnings, *outcome.traceback.splitlines()])
    line = f"{'pass' if outcome.passed else 'FAIL'}{speed}{outcome.seconds:7.1f} s"
    return "\n    ".join([line, *map(escape_controls, notes)])
