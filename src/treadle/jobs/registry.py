"""The list of jobs. Each is a folder with `recipe.OPTIONS`, `predictor.PREDICTOR` and `job.JOB`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from treadle.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from treadle.config.recipe import JobOptions
    from treadle.jobkit.job import AnyJob
    from treadle.jobkit.prediction import Predictor

TRAINABLE = (
    "classify",
    "multitask",
    "face",
    "video",
    "segment",
    "detect",
    "instance",
    "pose",
    "rotated",
    "track",
    "anomaly",
)
SEARCH = "search"
NAMES = (*TRAINABLE, SEARCH)


def options_of(name: str) -> JobOptions:
    return _module(name, "recipe").OPTIONS


def job_named(name: str) -> AnyJob:
    return _module(name, "job").JOB


def predictor_of(name: str) -> type[Predictor[Any]]:
    return _module(name, "predictor").PREDICTOR


def _module(name: str, part: str) -> Any:
    if name not in NAMES:
        raise UserError(f"There is no task {name}. The tasks are {', '.join(NAMES)}.{did_you_mean(name, NAMES)}")
    return import_module(f"treadle.jobs.{name}.{part}")
