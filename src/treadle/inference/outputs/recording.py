"""Writing predictions in the format that the user asked for."""

from collections.abc import Generator, Iterator
from typing import Any

from treadle import files, own_files
from treadle.config.inference import PredictOptions
from treadle.inference.inputs import PredictionInputs
from treadle.inference.outputs import coco, drawings, table, tracks, yolo
from treadle.inference.outputs.folder import Ledger, OutputFolder, Written
from treadle.jobkit.prediction import Prediction
from treadle.jobkit.spec import Spec
from treadle.messages import log

LABEL_FORMATS = {"coco": coco.write, "yolo": yolo.write, "csv": table.write}


def record_predictions(
    predictions: Iterator[Prediction], inputs: PredictionInputs, spec: Spec, options: PredictOptions
) -> Generator[tuple[Prediction, dict[str, Any]]]:
    """Yield each prediction with its JSON form, once it is written under `options.out`.

    Where the inputs may have no end, stopping is the usual way to finish, and leaves whole files.
    """
    assert options.out
    source = _Interruptible(predictions)
    with Ledger(options.out, options.overwrite, own_files.LABELS if options.format else own_files.VIEW) as ledger:
        written = _write(
            source if inputs.may_have_frames else predictions, OutputFolder(options.out, inputs, ledger), spec, options
        )

        def write_next() -> tuple[Prediction, dict[str, Any]] | None:
            # A job may write files as it predicts. What the caller does between predictions is none of the ledger's.
            with files.admitting(ledger.admit):
                return next(written, None)

        try:
            while result := write_next():
                yield result
        except GeneratorExit:
            if not inputs.may_have_frames:
                raise
            source.is_over = True
            write_next()
    if summary := ledger.summary():
        log.info(f"Wrote {summary}.")
    if source.interruption:
        raise source.interruption


def _write(predictions: Iterator[Prediction], folder: OutputFolder, spec: Spec, options: PredictOptions) -> Written:
    if options.tracks:
        predictions = tracks.with_track_files(predictions, folder)
    if options.format:
        return LABEL_FORMATS[options.format](predictions, folder, spec)
    return drawings.write(predictions, folder, options.every)


class _Interruptible(Iterator[Prediction]):
    """Predictions that just end at a Ctrl-C, or when they are told to, so that their writers can finish."""

    def __init__(self, predictions: Iterator[Prediction]) -> None:
        self._predictions, self.is_over = predictions, False
        self.interruption: KeyboardInterrupt | None = None

    def __next__(self) -> Prediction:
        try:
            if not self.is_over:
                return next(self._predictions)
        except KeyboardInterrupt as interruption:
            self.interruption = interruption
        raise StopIteration
