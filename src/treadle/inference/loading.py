"""`treadle.load`, apart from the rest of the API because it may need no torch."""

import os
from pathlib import Path
from typing import Any, Literal, overload

from treadle.inference.model import AnyJob, Model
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


@overload
def load(
    model: str | os.PathLike[str], *, job: Literal["classify", "video", "search"], device: str = "auto"
) -> Model[Classification]: ...
@overload
def load(model: str | os.PathLike[str], *, job: Literal["multitask"], device: str = "auto") -> Model[Targets]: ...
@overload
def load(model: str | os.PathLike[str], *, job: Literal["face"], device: str = "auto") -> Model[Embedding]: ...
@overload
def load(model: str | os.PathLike[str], *, job: Literal["segment"], device: str = "auto") -> Model[Segmentation]: ...
@overload
def load(model: str | os.PathLike[str], *, job: Literal["detect"], device: str = "auto") -> Model[Detection]: ...
@overload
def load(model: str | os.PathLike[str], *, job: Literal["instance"], device: str = "auto") -> Model[Instances]: ...
@overload
def load(model: str | os.PathLike[str], *, job: Literal["pose"], device: str = "auto") -> Model[Poses]: ...
@overload
def load(model: str | os.PathLike[str], *, job: Literal["rotated"], device: str = "auto") -> Model[RotatedBoxes]: ...
@overload
def load(model: str | os.PathLike[str], *, job: Literal["track"], device: str = "auto") -> Model[Trajectory]: ...
@overload
def load(model: str | os.PathLike[str], *, job: Literal["anomaly"], device: str = "auto") -> Model[Inspection]: ...
@overload
def load(model: str | os.PathLike[str], *, job: None = None, device: str = "auto") -> Model: ...
@overload
def load(model: str | os.PathLike[str], *, job: str | AnyJob | None, device: str = "auto") -> Model[Any]: ...
def load(model: str | os.PathLike[str], *, job: str | AnyJob | None = None, device: str = "auto") -> Model[Any]:
    """Open a `.safetensors` or `.onnx` file, a run folder's best model, or a pretrained detector as `hf-hub:NAME`.

    `job` is needed for a job from outside the package. A built-in job's name refuses the models of other jobs, and
    tells a type checker what the predictions are.
    """
    return Model(Path(model).expanduser(), job, device)
