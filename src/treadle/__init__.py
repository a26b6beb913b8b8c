"""Train vision models from a folder: fast by default, exact after a kill."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

from treadle.errors import Interrupted, UserError

if TYPE_CHECKING:
    from treadle import jobs
    from treadle.engine.evaluation import Scores
    from treadle.engine.loop import Loop
    from treadle.engine.optimizers import Schedule
    from treadle.engine.parts import Extension, Update, every
    from treadle.engine.supervised import Supervised
    from treadle.extensions.history import History
    from treadle.extensions.progress import Progress
    from treadle.inference.loading import load
    from treadle.inference.model import Model
    from treadle.inference.prediction_types import (
        Classification,
        Detection,
        Embedding,
        Inspection,
        Instances,
        Poses,
        RotatedBoxes,
        Segmentation,
        Targets,
        Trajectory,
    )
    from treadle.inspection.check import Findings
    from treadle.inspection.findings import Audit
    from treadle.jobkit.prediction import Prediction
    from treadle.jobs.face.predictor import Comparison
    from treadle.training.train import Run
    from treadle.typed_api import audit, check, search, train

__all__ = [
    "Audit", "Classification", "Comparison", "Detection", "Embedding", "Extension", "Findings", "History", "Inspection",
    "Instances", "Interrupted", "Loop", "Model", "Poses", "Prediction", "Progress", "RotatedBoxes", "Run", "Schedule",
    "Scores", "Segmentation", "Supervised", "Targets", "Trajectory", "Update", "UserError", "audit", "check", "every",
    "jobs", "load", "search", "train",
]  # fmt: skip

# Imported on first use, so that `treadle --help` does not wait for torch.
_MODULES = {
    "api": ("audit", "check", "search", "train"),
    "engine.evaluation": ("Scores",),
    "engine.loop": ("Loop",),
    "engine.parts": ("Extension", "Update", "every"),
    "engine.optimizers": ("Schedule",),
    "engine.supervised": ("Supervised",),
    "extensions.history": ("History",),
    "extensions.progress": ("Progress",),
    "inference.loading": ("load",),
    "inference.model": ("Model",),
    "inference.prediction_types": (
        "Classification",
        "Detection",
        "Embedding",
        "Inspection",
        "Instances",
        "Poses",
        "RotatedBoxes",
        "Segmentation",
        "Targets",
        "Trajectory",
    ),
    "jobkit.prediction": ("Prediction",),
    "jobs": ("jobs",),
    "jobs.face.predictor": ("Comparison",),
    "inspection.findings": ("Audit",),
    "inspection.check": ("Findings",),
    "training.train": ("Run",),
}


def _imported(name: str) -> Any:
    home = next((module for module, names in _MODULES.items() if name in names), None)
    if home is None:
        raise AttributeError(f"module 'treadle' has no attribute {name!r}")
    state = random.getstate()  # rich draws from it when it is imported, which may be after the caller has seeded it.
    module = import_module(f"treadle.{home}")
    random.setstate(state)
    return module if name == home else getattr(module, name)


if not TYPE_CHECKING:  # Or a type checker would accept any name.
    __getattr__ = _imported


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
