"""A model's file: safetensors that hold all of it, or ONNX. Only the weights need torch."""

import base64
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open

from treadle import files
from treadle.config.operation import Hardware
from treadle.data.arrays import Digests
from treadle.errors import UserError, first_line, require_known_format
from treadle.inference.onnx import runtime
from treadle.jobkit.prediction import Predictor
from treadle.jobkit.spec import Spec
from treadle.run_folder import BEST, LAST, read_samples
from treadle.sharing import shareable
from treadle.torch_types import Tensor

FORMAT_VERSION = 3
# Their digests take a megabyte.
MOST_TRAINING_FILES_LISTED = 100_000

H = TypeVar("H", bound=Hardware)
S = TypeVar("S", bound=Spec)

# The exports of earlier releases left these out.
OPTIONAL_METADATA = {"recipe": "{}", "held_out": "[]"}


@dataclass(frozen=True)
class ModelMetadata:
    """A model's metadata. `held_out` has the digests of the files that its run set aside for validation.

    `metrics` are those of its latest evaluation, among them any threshold that was chosen there. `trained_on` has the
    `pack_digests` digests of the files that trained it or a model that it started from, unless they are too many.
    """

    job: str
    spec: dict[str, Any]
    recipe: dict[str, Any]
    held_out: list[int]
    metrics: dict[str, float] = field(default_factory=dict)
    trained_on: str = ""

    def as_text(self) -> dict[str, str]:
        """Encode the metadata for a file, without this machine's paths."""
        digests = [f"{digest:016x}" for digest in self.held_out]
        entries = {
            **shareable(self.spec),
            "recipe": shareable(self.recipe),
            "held_out": digests,
            "metrics": self.metrics,
        }
        entries |= {"trained_on": self.trained_on} if self.trained_on else {}
        encoded = {name: json.dumps(value) for name, value in entries.items()}
        return {"format_version": str(FORMAT_VERSION), "job": self.job, **encoded}

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read a model's metadata, or return none for a safetensors file from elsewhere."""
        with reading(path), safe_open(path, "np") as file:
            return cls.from_text(file.metadata() or {}, path)

    @classmethod
    def from_text(cls, text: Mapping[str, str], path: Path) -> Self | None:
        """Parse the inverse of `as_text`, for the file at `path`. An `.onnx` file carries the same entries."""
        with reading(path):
            entries = dict(text)
            if not {"format_version", "job"} <= entries.keys():
                return None
            require_known_format(int(entries.pop("format_version")), FORMAT_VERSION, path)
            job = entries.pop("job")
            spec = {name: json.loads(text) for name, text in entries.items()}
            held_out = [int(digest, 16) for digest in spec.pop("held_out")]
            return cls(job, spec, spec.pop("recipe"), held_out, spec.pop("metrics"), spec.pop("trained_on", ""))


def pack_digests(digests: Digests) -> str:
    return base64.b64encode(np.unique(digests).astype(">u8").tobytes()).decode()


def unpack_digests(text: str) -> Digests:
    return np.frombuffer(base64.b64decode(text), ">u8").astype(np.uint64)


def training_files(path: Path, metadata: ModelMetadata) -> Digests:
    """Return the digests of the files that trained a model. Where it does not list them, its run folder may."""
    if not metadata.trained_on and path.name in (BEST, LAST):
        return np.array([digest for digest, _ in read_samples(path.parent, "train")], np.uint64)
    with reading(path):
        return unpack_digests(metadata.trained_on)


def locate(model: Path) -> Path:
    """Find the file itself, or a run folder's best model."""
    path = model / BEST if model.is_dir() else model
    if not path.is_file():
        raise UserError(f"There is no model at {path}. Give a .safetensors or .onnx file, or the folder of a run.")
    return path


def is_model(path: Path) -> bool:
    """Tell a model from a dataset, by the names of its files alone."""
    return path.suffix.lower() in (".safetensors", runtime.SUFFIX) or os.path.exists(path / BEST)  # noqa: PTH110


def is_published(path: Path) -> bool:
    """Recognise a pretrained detector's name on the hub, or the folder that its library saved."""
    return str(path).startswith(("hf-hub:", "hf_hub:")) or (os.path.exists(path / "config.json") and not is_model(path))  # noqa: PTH110


def save(path: Path, weights: Mapping[str, Tensor], metadata: ModelMetadata) -> None:
    import safetensors.torch

    # Copies, because safetensors takes neither the channels-last layout nor shared storage.
    tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in weights.items()}
    files.write(path, safetensors.torch.save(tensors, metadata.as_text()))


def read_weights(path: Path) -> dict[str, Tensor]:
    import safetensors.torch

    with reading(path):
        return safetensors.torch.load_file(path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(
            f"{path} is damaged or is not a model ({first_line(error)}). Give a .safetensors file from a run."
        ) from error


class Stored:
    """`session` is None unless it is an `.onnx` file."""

    def __init__(self, model: Path) -> None:
        self.path = path = locate(model)
        self.session = runtime.Session(path) if path.suffix.lower() == runtime.SUFFIX else None
        if self.session:
            metadata = ModelMetadata.from_text(OPTIONAL_METADATA | self.session.metadata, path)
            remedy = "Give a file that `treadle export` wrote."
        else:
            metadata, remedy = ModelMetadata.read(path), "To start training from it, pass it as --weights."
        if metadata is None:
            raise UserError(f"{path} is not a Treadle model. {remedy}")
        self.metadata = metadata

    def spec(self, kind: type[S]) -> S:
        # A graph needs no description of its backbone, and checking one would import timm.
        unneeded = {"timm_model": None} if self.session else {}
        with reading(self.path):
            return kind.model_validate(self.metadata.spec | unneeded)

    def parse(self, kind: type[H], given: dict[str, Any], predictor: type[Predictor[Any]] | None) -> H:
        """Read the options of a command on this model."""
        options = kind.parse(given, scope=f" for a model of the job {self.metadata.job}")
        if not self.session:
            return options
        runtime.require_possible(options, predictor.network_options if predictor else ())
        return options.replace(device="cpu")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by path. Other processes read the file themselves."""
        return Stored, (self.path,)
