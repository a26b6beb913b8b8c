"""The usual output: a line of JSON for each prediction, the pictures or videos with it drawn, and its embedding."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from PIL import Image

from treadle import files
from treadle.inference.outputs.folder import OutputFolder, Written, plain
from treadle.jobkit.prediction import Prediction

FILE = "embeddings.npy"

PREDICTIONS = "predictions.jsonl"


def with_embeddings_file(predictions: Iterator[Prediction], out: Path) -> Iterator[Prediction]:
    """Yield the predictions, whose embeddings are written under `out` afterwards, a row for each, if they have any."""
    with tempfile.TemporaryFile() as rows:  # A long video's would fill the memory.
        count, header = 0, {}
        for prediction in predictions:
            if isinstance(embedding := getattr(prediction, "embedding", None), np.ndarray):
                rows.write(embedding.tobytes())
                count += 1
                header = {"descr": embedding.dtype.str, "fortran_order": False, "shape": (count, *embedding.shape)}
            yield prediction
        if header:
            rows.seek(0)
            with files.replacing(out / FILE) as file:
                npy.write_array_header_1_0(file, header)
                shutil.copyfileobj(rows, file)


def write(predictions: Iterator[Prediction], folder: OutputFolder, every: int) -> Written:
    """Write lines and drawings.

    A video of which only `every` so many frames were predicted still takes as long as its source.
    """
    with files.replacing(folder.claim(PREDICTIONS)) as lines, ExitStack() as open_video:
        filmed: tuple[object, ...] = ()
        for number, prediction in enumerate(with_embeddings_file(predictions, folder.path)):
            name = folder.name_of(prediction, number)
            if not folder.is_frame(prediction):
                saved = prediction.save(folder.unused_stem(name, number), prediction.original_picture)
            else:
                if prediction.frame == 0 or filmed != (prediction.path, prediction.stream):
                    open_video.close()
                    folder.ledger.require_own(path := Path(f"{folder.unused_stem(name, number)}.predicted.mp4"))
                    show = open_video.enter_context(_video_writer(path, prediction.path, every))
                    filmed, start = (prediction.path, prediction.stream), prediction.time or 0
                show(prediction.draw(), (prediction.time or 0) - start)
                saved = {"video": str(path)}
            line = plain(prediction) | saved
            lines.write(f"{files.to_json(line)}\n".encode())
            yield prediction, line


def _video_writer(
    path: Path, source: Path | None, every: int
) -> AbstractContextManager[Callable[[Image.Image, float], None]]:
    from treadle.data.sources import videos  # PyAV loads FFmpeg, which only video needs.

    if source is None:
        return videos.timed_writer(path, Fraction(videos.USUAL_RATE, every))
    return videos.timed_writer(path, videos.frame_rate(source) / every, videos.duration(source))
