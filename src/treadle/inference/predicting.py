"""From a user's inputs to a job's predictions, each tied to its picture, clip or frame."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import cast

from treadle.config.inference import PredictOptions
from treadle.data.context import DataContext
from treadle.inference.inputs import PredictionInputs
from treadle.inference.originals import with_originals
from treadle.jobkit.prediction import Input, Prediction
from treadle.jobkit.spec import Spec


def predictions(
    predict: Callable[[Sequence[Input]], Iterator[Prediction]],
    spec: Spec,
    inputs: PredictionInputs,
    options: PredictOptions,
    context: DataContext,
) -> Iterator[Prediction]:
    decoder = spec.preprocessing.decoder(options.max_pixels)
    for are_videos, group in groupby(inputs.all, inputs.is_video):
        sources = list(group)
        if are_videos:
            from treadle.inference import footage  # PyAV loads FFmpeg, which only video files need.

            for path in cast(list[Path], sources):
                yield from footage.on_frames(predict, path, options, context.skips)
        else:
            yield from with_originals(predict(sources), sources, decoder, inputs.takes_clips, context.sizes)
