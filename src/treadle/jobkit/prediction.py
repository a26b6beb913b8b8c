"""What goes into a prediction, and what every prediction has."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from treadle.data.context import DataContext
from treadle.data.sources.clips import Clip, InMemory, clip_at
from treadle.data.sources.images import DamagedImageError, Decoder, Size, original_size
from treadle.data.sources.preprocessors import Stretched

T = TypeVar("T")

Input = Path | Image.Image | np.ndarray


@dataclass(frozen=True)
class Prediction:
    """`path` is None for an image that was given in memory."""

    path: Path | None

    def plain(self) -> dict[str, Any]:
        """The prediction as JSON can hold it."""
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        return {**fields, "path": self.path and str(self.path)}

    def save(self, stem: Path, image: Callable[[], Image.Image]) -> dict[str, str]:
        """Write the job's pictures of the input `image`, at paths that begin with `stem`, and name them."""
        return {}


def decoded(
    inputs: Sequence[Input],
    decoder: Decoder,
    prepare: Callable[[Image.Image], T],
    context: DataContext,
    at_least: Size | None = None,
) -> Iterator[tuple[Path | None, T]]:
    """Each input's path and prepared image, in order. Damaged files are skipped."""

    def load(source: Input) -> T | DamagedImageError:
        try:
            return prepare(decoder(source, at_least) if isinstance(source, Path) else decoder.from_memory(source))
        except DamagedImageError as error:
            return error

    for source, result in zip(inputs, context.in_threads(load, inputs, "Predicting", large=not at_least), strict=True):
        path = source if isinstance(source, Path) else None
        if isinstance(result, DamagedImageError):
            context.skips.add(path or Path(), str(result))
        else:
            yield path, result


def fitted_batches(
    inputs: Sequence[Input], preprocessor: Stretched, batch_size: int, context: DataContext
) -> Iterator[tuple[Sequence[Path | None], Tensor, Sequence[Size]]]:
    """Batches of the inputs' paths, their pixels on the device as `preprocessor` fits them, and their own sizes."""
    pictures = decoded(
        inputs,
        preprocessor.decoder,
        lambda image: (preprocessor.fit(image), original_size(image)),
        context,
        preprocessor.size,
    )
    while batch := [(path, *rest) for path, rest in islice(pictures, batch_size)]:
        paths, pixels, sizes = zip(*batch, strict=True)
        yield paths, torch.from_numpy(np.stack(pixels)).to(context.device), sizes


def clips_of(inputs: Sequence[Input]) -> Iterator[tuple[Path | None, Clip]]:
    """Each input as a clip. An array with four axes is one, and so is each run of pictures in memory."""
    for is_picture, run in groupby(
        inputs, lambda source: getattr(source, "ndim", 0) < 4 and not isinstance(source, Path)
    ):
        sources: list[Any] = list(run)
        if is_picture:
            yield None, InMemory(sources)
        else:
            yield from ((own, clip_at(own)) if isinstance(own, Path) else (None, InMemory(own)) for own in sources)
