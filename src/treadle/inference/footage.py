"""Running a job that takes pictures over the frames of a video, a few at a time."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Event

from PIL import Image

from treadle.config.inference import PredictOptions
from treadle.data.samples import Skips
from treadle.data.sources import videos
from treadle.data.sources.addresses import LiveSource
from treadle.data.sources.images import DamagedImageError
from treadle.data.sources.streams import LiveReader
from treadle.data.sources.videos import Frame
from treadle.errors import UserError
from treadle.jobkit.prediction import Input, Prediction
from treadle.messages import once_each

MOST_PIXELS_AT_ONCE = 2**23


def on_frames(
    predict: Callable[[Sequence[Input]], Iterator[Prediction]], path: Path, options: PredictOptions, skips: Skips
) -> Generator[Prediction]:
    """Predict on the frames of a video.

    A prediction holds its frame until the next one is asked for, and after that would read the video again.
    """
    warned: set[str] = set()
    for frames in _batches(path, options, skips):
        with once_each(warned):
            predictions = list(predict([frame.picture for frame in frames]))
        for (number, time, picture), prediction in zip(frames, predictions, strict=True):
            prediction.attach(picture.size, picture.copy, path=path, frame=number, time=time)
            yield prediction
            prediction.attach(picture.size, partial(_read_again, path, number, options.max_pixels))


def on_live_frames(
    predict: Callable[[Sequence[Input]], Iterator[Prediction]], source: LiveSource, options: PredictOptions, stop: Event
) -> Generator[Prediction]:
    """Predict on each newest frame. A prediction keeps its frame, which cannot be read again."""
    warned: set[str] = set()
    with closing(LiveReader(source, options.max_pixels, options.every, options.wait, stop).frames()) as frames:
        for number, time, picture in frames:
            with once_each(warned):
                (prediction,) = predict([picture])
            prediction.attach(picture.size, picture.copy, stream=str(source), frame=number, time=time)
            yield prediction


def _batches(path: Path, options: PredictOptions, skips: Skips) -> Iterator[list[Frame]]:
    """Group frames into batches. What comes before any damage still counts."""
    batch: list[Frame] = []
    frame = None
    try:
        for frame in videos.timed_frames(path, options.max_pixels, options.every):
            batch.append(frame)
            width, height = frame.picture.size
            if len(batch) >= min(options.eval_batch_size, MOST_PIXELS_AT_ONCE / (width * height)):
                yield batch
                batch = []
    except DamagedImageError as error:
        skips.add(path, f"after frame {frame.number} it is {error}" if frame else str(error))
    if batch:
        yield batch


def _read_again(path: Path, number: int, max_pixels: int) -> Image.Image:
    try:
        frames = videos.timed_frames(path, max_pixels, every=max(1, number))
        return next(frame.picture for frame in frames if frame.number == number)
    except (DamagedImageError, StopIteration):
        raise UserError(
            f"Cannot draw on {path}, which has changed. A prediction reads its file again to draw."
        ) from None
