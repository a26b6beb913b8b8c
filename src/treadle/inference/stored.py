"""A model's file, of either format."""

from pathlib import Path
from typing import Any, TypeVar

from treadle.config.operation import Hardware
from treadle.errors import UserError
from treadle.inference import model_file
from treadle.inference.model_file import ModelMetadata
from treadle.inference.onnx import runtime
from treadle.jobkit.predictor import Predictor
from treadle.jobkit.spec import Spec

H = TypeVar("H", bound=Hardware)
S = TypeVar("S", bound=Spec)

# The exports of earlier releases left these out.
OPTIONAL_METADATA = {"recipe": "{}", "held_out": "[]"}


class Stored:
    """`session` is None unless it is an `.onnx` file."""

    def __init__(self, model: Path) -> None:
        self.path = path = model_file.locate(model)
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
        with model_file.reading(self.path):
            return kind.model_validate(self.metadata.spec | unneeded)

    def parse(self, kind: type[H], given: dict[str, Any], predictor: type[Predictor[Any]] | None) -> H:
        """Read the options of a command on this model."""
        options = kind.parse(given, scope=f" for a model of the job {self.metadata.job}")
        if not self.session:
            return options
        runtime.require_possible(options, predictor.network_options if predictor else ())
        return options.replace(device="cpu")

    def __reduce__(self) -> tuple[Any, ...]:
        """Other processes read the file themselves."""
        return Stored, (self.path,)
