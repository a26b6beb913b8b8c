"""What every prediction has, and predicting over a function from arrays to arrays. It needs no torch."""

import io
import math
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from html import escape
from itertools import groupby, islice
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from PIL import Image

from treadle.data.arrays import Pixels
from treadle.data.context import DataContext
from treadle.data.formats.folders import images_under
from treadle.data.sources.clips import Clip, InMemory, clip_at, clips_under
from treadle.data.sources.images import DamagedImageError, Decoder, InMemoryImage, Size, original_size
from treadle.data.sources.preprocessors import Stretched
from treadle.errors import UserError
from treadle.jobkit.spec import Spec
from treadle.jobkit.trust.stored import UNFAMILIAR
from treadle.report.pictures import with_caption
from treadle.torch_types import Device

T = TypeVar("T")

Input = Path | InMemoryImage
NOTEBOOK_SIZE = (800, 800)
PIXELS_PER_EVAL_BATCH = {"cpu": 2**18, "mps": 2**21, "cuda": 2**23}

S = TypeVar("S", bound=Spec)

EVIDENCE = "evidence"
"""The part that only a network has: from one picture and the numbers of some outputs to a heat map for each."""


class _AboutInput:
    """What `Model.predict` adds to any job's prediction. These are no fields, so a job's constructor is its own."""

    width: int
    height: int
    frame: int | None
    time: float | None
    stream: str | None
    _decode: Callable[[], Image.Image]
    """A way to the picture, which is too large to keep with every prediction."""


@dataclass(frozen=True)
class Prediction(_AboutInput):
    """`path` is None for an input that was given in memory. `width` and `height` are the upright input's.

    For a frame of a video, `frame` is its number from 0 and `time` its seconds from the start. Otherwise they are None.
    A frame of a camera or a network stream has no path, and `stream` names its source.
    """

    path: Path | None

    def draw(self) -> Image.Image:
        """Draw the input, or a clip's first frame, at its own size and with the prediction drawn on it."""
        return self.overlay(self.original_picture())

    def overlay(self, picture: Image.Image) -> Image.Image:
        """Return what `draw` makes of the input's picture.

        By default it writes the fields that are one number or word.
        """
        shown = (
            f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in self.plain().items()
            if isinstance(value, str | int | float) and name not in self.about_input()
        )
        return with_caption(picture, "  ".join(shown))

    def plain(self) -> dict[str, Any]:
        """Return the prediction as JSON can hold it."""
        return {name: value for name, value in asdict(self).items() if value is not None} | self.about_input()

    def save(self, stem: Path, image: Callable[[], Image.Image]) -> dict[str, str]:
        """Write the job's pictures of the input `image`, at paths that begin with `stem`, and name them."""
        return {}

    def about_input(self) -> dict[str, Any]:
        """Return the part of `plain` that all predictions share."""
        moment = ("frame", "time") if getattr(self, "frame", None) is not None else ()
        known = {name: getattr(self, name) for name in (*moment, "width", "height") if hasattr(self, name)}
        return {"path": str(self.path) if self.path else getattr(self, "stream", None), **known}

    def original_picture(self) -> Image.Image:
        return self._decode()

    def attach(self, size: Size, decode: Callable[[], Image.Image], **of_frame: Any) -> None:
        """Note the input, on a prediction that is otherwise frozen. A job's own `width` or `height` stays."""
        usual = {"width": size[0], "height": size[1], "frame": None, "time": None, "stream": None}
        vars(self).update(usual | vars(self), _decode=decode, **of_frame)

    def _repr_html_(self) -> str | None:
        """Show the prediction in a notebook.

        For notebooks: the picture above the text, which they show alone where this gives None.
        """
        try:
            picture = self.draw()
        except UserError:
            return None
        picture.thumbnail(NOTEBOOK_SIZE)
        picture.save(png := io.BytesIO(), "PNG")
        return f'<img src="data:image/png;base64,{b64encode(png.getvalue()).decode()}"><pre>{escape(repr(self))}</pre>'


@dataclass(frozen=True)
class WaryPrediction(Prediction):
    """`unfamiliar` says that the input is unlike the training data. It is None for a model that cannot tell."""

    unfamiliar: bool | None = field(default=None, kw_only=True)

    def flags(self) -> dict[str, bool]:
        return {} if self.unfamiliar is None else {UNFAMILIAR: self.unfamiliar}

    def with_warning(self, answer: str) -> str:
        raised = [name for name, is_raised in self.flags().items() if is_raised]
        return f"{answer}  ({', '.join(raised)})" if raised else answer


def is_mostly(flags: Sequence[bool]) -> bool:
    """Say whether most of an input's tiles or views are flagged."""
    return 2 * sum(flags) > len(flags)


def eval_batch_size(size: Size, device: Device) -> int:
    return min(512, max(1, PIXELS_PER_EVAL_BATCH[str(device).partition(":")[0]] // math.prod(size)))


def decode_inputs(
    inputs: Sequence[Input],
    decoder: Decoder,
    prepare: Callable[[Image.Image], T],
    context: DataContext,
    large: bool = True,
) -> Iterator[tuple[Path | None, T]]:
    """Yield each input's path and prepared image, in order.

    Damaged files are skipped. Few `large` ones are made ahead.
    """

    def load(source: Input) -> T | DamagedImageError:
        try:
            image = decoder(source) if isinstance(source, Path) else decoder.from_memory(source)
            if isinstance(source, Path):
                context.sizes[source] = original_size(image)
            return prepare(image)
        except DamagedImageError as error:
            return error

    for source, result in zip(inputs, context.in_threads(load, inputs, "Predicting", large), strict=True):
        path = source if isinstance(source, Path) else None
        if isinstance(result, DamagedImageError):
            context.skips.add(path or Path(), str(result))
        else:
            yield path, result


def fitted_batches(
    inputs: Sequence[Input], preprocessor: Stretched, batch_size: int, context: DataContext
) -> Iterator[tuple[Sequence[Path | None], Pixels, Sequence[Size]]]:
    """Yield batches of the inputs' paths, their pixels as `preprocessor` fits them, and their own sizes."""
    pictures = decode_inputs(
        inputs,
        preprocessor.decoder,
        lambda image: (preprocessor.fit(image), original_size(image)),
        context,
        large=False,
    )
    while batch := [(path, *rest) for path, rest in islice(pictures, batch_size)]:
        paths, pixels, sizes = zip(*batch, strict=True)
        yield paths, np.stack(pixels), sizes


def clips_of(inputs: Sequence[Input]) -> Iterator[tuple[Path | None, Clip]]:
    """Yield each input as a clip. An array with four axes is one, and so is each run of pictures in memory."""
    for is_picture, run in groupby(
        inputs, lambda source: getattr(source, "ndim", 0) < 4 and not isinstance(source, Path)
    ):
        sources: list[Any] = list(run)
        if is_picture:
            yield None, InMemory(sources)
        else:
            yield from (
                (source, clip_at(source)) if isinstance(source, Path) else (None, InMemory(source))
                for source in sources
            )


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

    def known(self, unfamiliar: bool) -> bool | None:
        """Return the flag as a prediction has it."""
        return unfamiliar if self.spec.familiarity else None

    @abstractmethod
    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Prediction]:
        """Give a prediction for each input that can be read."""
