"""Predicting over a function from arrays to arrays, behind which is PyTorch or ONNX Runtime. It needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from treadle.data.context import DataContext
from treadle.data.formats.folders import images_under
from treadle.data.sources.clips import clips_under
from treadle.data.sources.images import Size
from treadle.jobkit.prediction import Input, Prediction
from treadle.jobkit.spec import Spec

S = TypeVar("S", bound=Spec)

EVIDENCE = "evidence"
"""The part that only a network has: from one picture and the numbers of some outputs to a heat map for each."""


@dataclass(frozen=True)
class Compute:
    """A function for each of a model's graphs, by the name of its part. Most models have one, with no name.

    An input of bytes is a batch of pictures with their channels last, and any other reaches the graph as it is.
    `fixed_size` is the only size of picture that the graph takes, where a job would otherwise vary it.
    """

    parts: Mapping[str, Callable[..., Sequence[Any]]]
    fixed_size: Size | None = None

    def __call__(self, *inputs: Any, part: str = "") -> Sequence[Any]:
        return self.parts[part](*inputs)


class Predictor(ABC, Generic[S]):
    """All that a job does between a user's inputs and its graphs, and from their outputs to predictions."""

    spec_type: ClassVar[type[Spec]] = Spec
    parts: ClassVar[tuple[str, ...]] = ("",)
    network_options: ClassVar[tuple[str, ...]] = ()
    """The options of `predict` and `eval` that need the network itself."""
    takes_clips: ClassVar[bool] = False

    def __init__(self, spec: S, options: Any, context: DataContext) -> None:
        self.spec, self.options, self.context = spec, options, context

    @classmethod
    def inputs_in(cls, folder: Path) -> Iterable[Path]:
        return clips_under(folder) if cls.takes_clips else images_under(folder)

    @abstractmethod
    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Prediction]:
        """Give a prediction for each input that can be read."""
