"""Writing predictions in the format that the user asked for."""

from collections.abc import Iterator

from treadle import files, own_files
from treadle.config.inference import PredictOptions
from treadle.inference.inputs import PredictionInputs
from treadle.inference.outputs import coco, drawings, table, yolo
from treadle.inference.outputs.folder import Ledger, OutputFolder, Written
from treadle.jobkit.prediction import Prediction
from treadle.jobkit.spec import Spec
from treadle.messages import log

LABEL_FORMATS = {"coco": coco.write, "yolo": yolo.write, "csv": table.write}


def record_predictions(
    predictions: Iterator[Prediction], inputs: PredictionInputs, spec: Spec, options: PredictOptions
) -> Written:
    """Yield each prediction with its JSON form, once it is written under `options.out`."""
    assert options.out
    with Ledger(options.out, options.overwrite, own_files.LABELS if options.format else own_files.VIEW) as ledger:
        folder = OutputFolder(options.out, inputs, ledger)
        if options.format:
            written = LABEL_FORMATS[options.format](predictions, folder, spec)
        else:
            written = drawings.write(predictions, folder, options.every)
        while True:
            # A job may write files as it predicts. What the caller does between predictions is none of the ledger's.
            with files.admitting(ledger.admit):
                result = next(written, None)
            if result is None:
                break
            yield result
    log.info(f"Wrote {ledger.summary()}.")
