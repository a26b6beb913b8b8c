"""Predictions that are one answer for each picture or clip, as a table."""

import codecs
import csv
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from treadle import files
from treadle.errors import UserError
from treadle.inference.outputs.drawings import with_embeddings_file
from treadle.inference.outputs.folder import OutputFolder, Written, plain
from treadle.inference.prediction_types import Detection, Segmentation, Targets, Trajectory
from treadle.jobkit.prediction import Prediction
from treadle.jobkit.spec import Spec

FILE = "predictions.csv"


def write(predictions: Iterator[Prediction], folder: OutputFolder, spec: Spec) -> Written:
    """Write predictions as a table.

    Paths are relative to the table, which is where training looks for them. Excel needs the byte order mark.
    """
    with files.replacing(folder.claim(FILE)) as file:
        table = csv.writer(codecs.getwriter("utf-8-sig")(file, "surrogateescape"))
        for number, prediction in enumerate(with_embeddings_file(predictions, folder.path)):
            answers = _answers(prediction)
            moment = {"frame": prediction.frame, "time": prediction.time} if folder.inputs.has_videos else {}
            row = [("path", _location(prediction.path, folder.path)), *moment.items(), *answers.items()]
            if number == 0:
                table.writerow(_cell(name) for name, _ in row)
            table.writerow(_cell(value) for _, value in row)
            yield prediction, plain(prediction)


def _answers(prediction: Prediction) -> dict[str, Any]:
    if isinstance(prediction, Detection | Segmentation | Trajectory):
        remedy = "Leave it out" if isinstance(prediction, Trajectory) else "Use --format coco or --format yolo"
        raise UserError(f"--format csv holds one answer for each picture, and this model gives more. {remedy}.")
    if isinstance(prediction, Targets):
        return prediction.targets | {
            name: flag for name, flag in prediction.flags().items() if name not in prediction.targets
        }
    about_input = prediction.about_input()
    fields = {name: value for name, value in prediction.plain().items() if name not in about_input}
    return {name: value for name, value in fields.items() if isinstance(value, str | int | float)}


def _location(path: Path | None, folder: Path) -> str:
    if path is None:
        return ""
    try:
        name = Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()
    except ValueError:  # It is on another drive.
        return str(path.absolute())
    return files.spreadsheet_text(name, is_path=True)


def _cell(value: Any) -> Any:
    """Return a value as a cell.

    An apostrophe keeps a spreadsheet from running text as a formula. A lone sign or a number is harmless.
    """
    if isinstance(value, list):
        value = "|".join(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    is_text = isinstance(value, str) and not re.fullmatch(r".|-[\d.]+", value)
    return files.spreadsheet_text(value, is_path=False) if is_text else value
