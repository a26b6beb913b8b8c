"""The built-in jobs, each in a folder, and what a job from outside the package is built of.

`examples/autoencoder.py` is a whole job.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from treadle.jobs.public import *  # noqa: F403

__all__ = [
    "Annotation", "Augment", "Backbone", "BaseRecipe", "Batch", "BatchScoring", "Bootstrap", "Cache", "Chart",
    "Column", "Criterion", "CroppingRecipe", "DataContext", "Dataset", "Decoder", "Drafts", "Draw", "Drawing",
    "Estimate", "EvalOptions", "Extension", "Facts", "Figure", "Files", "FitJob", "FitPlan", "Forward", "Gallery",
    "Graph", "HoldOut", "Input", "Inputs", "Job", "JobOptions", "Loop", "Matrix", "Network", "Objective", "Parts",
    "Pipeline", "Pixels", "Plan", "Pooled", "PredictOptions", "Prediction", "Preprocessing", "Proportion", "Recipe",
    "Rows", "Sample", "Samples", "Scores", "Scoring", "Size", "Sketch", "Skips", "Spec", "Splits", "Store",
    "Stretched", "Table", "TimmModel", "Transform", "Update", "Views", "as_floats", "option", "whole", "write_digits",
]  # fmt: skip


def _import_public(name: str) -> Any:
    """Import on first use, so that the jobs' options can be read without torch."""
    if name not in __all__:
        raise AttributeError(f"module 'treadle.jobs' has no attribute {name!r}")
    return getattr(import_module("treadle.jobs.public"), name)


if not TYPE_CHECKING:  # Or a type checker would accept any name.
    __getattr__ = _import_public


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
