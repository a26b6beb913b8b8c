"""From a user's inputs to a job's predictions, each tied to its picture, clip or frame."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from treadle.config.inference import PredictOptions
from treadle.data.context import DataContext
from treadle.data.sources.clips import Clip
from treadle.data.sources.images import DamagedImageError, Decoder, Size, read, upright_size
from treadle.errors import UserError
from treadle.inference.inputs import PredictionInputs
from treadle.jobkit.prediction import Input, Prediction, clips_of
from treadle.jobkit.spec import Spec


def with_originals(
    predictions: Iterable[Prediction], inputs: list[Input], decoder: Decoder, clips: bool, sizes: Mapping[Path, Size]
) -> Generator[Prediction]:
    """Attach its input to each prediction.

    Files are known by their paths. Inputs in memory are never skipped, and so are known by their order. `sizes` has
    those of the files that the job has decoded so far, if it uses Treadle's functions for that.
    """
    in_memory: Iterator[Input | Clip] = (source for source in inputs if not isinstance(source, Path))
    if clips:
        in_memory = (clip for path, clip in clips_of(inputs) if path is None)
    for prediction in predictions:
        source = prediction.path or next(in_memory, None)
        if clips and isinstance(source, Path):
            ((_, source),) = clips_of([source])
        if source is not None:
            size = sizes[source] if isinstance(source, Path) and source in sizes else _size(source, decoder)
            prediction.attach(size, partial(_picture, source, decoder, prediction.path))
        yield prediction


def _size(source: Input | Clip, decoder: Decoder) -> Size:
    """Read an input's size from a picture's header, or a clip's first frame.

    An outside job may read what is neither, which has no size.
    """
    with suppress(DamagedImageError, UserError):
        match source:
            case Clip():
                return next(source.every_frame(decoder)).size
            case np.ndarray(shape=(height, width, *_)):
                return width, height
            case Image.Image():
                return upright_size(source)
            case Path() | bytes():
                path, content = (source, read(source)) if isinstance(source, Path) else (Path(), source)
                with decoder.opened(path, content) as image:
                    return upright_size(image)
    return 0, 0


def _picture(source: Input | Clip, decoder: Decoder, path: Path | None) -> Image.Image:
    try:
        if isinstance(source, Clip):
            return next(source.every_frame(decoder))
        return decoder(source) if isinstance(source, Path) else decoder.from_memory(source)
    except (DamagedImageError, OSError) as error:
        raise UserError(f"Cannot draw on {path}: {error}. A prediction reads its file again to draw.") from None


def predictions(
    predict: Callable[[Sequence[Input]], Iterator[Prediction]],
    spec: Spec,
    inputs: PredictionInputs,
    options: PredictOptions,
    context: DataContext,
) -> Iterator[Prediction]:
    decoder = spec.preprocessing.decoder(options.max_pixels)
    for part in inputs.parts():
        if isinstance(part, list):
            made = with_originals(predict(part), part, decoder, inputs.takes_clips, context.sizes)
        else:
            from treadle.inference import footage  # PyAV loads FFmpeg, which only video needs.

            if isinstance(part, Path):
                made = footage.on_frames(predict, part, options, context.skips)
            else:
                made = footage.on_live_frames(predict, part, options, inputs.stop)
        with closing(made):
            for prediction in made:
                yield prediction
                if inputs.stop.is_set():
                    return
        if inputs.stop.is_set():
            return
        context.sizes.clear()
