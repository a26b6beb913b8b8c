"""Predictions as tables: a row for each picture or clip and, where there are objects, a row for each of those."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from treadle.inference.outputs.drawings import with_embeddings_file
from treadle.inference.outputs.folder import OutputFolder, Written, plain
from treadle.inference.outputs.labels import skeleton_of
from treadle.inference.outputs.spreadsheet import Table, location_of
from treadle.inference.prediction_types import Detection, Poses, RotatedBoxes, Segmentation, Targets, Trajectory
from treadle.jobkit.prediction import Prediction
from treadle.jobkit.spec import Spec

FILE, OBJECTS = "predictions.csv", "objects.csv"
RESERVED = ("path", "frame", "time", "unfamiliar")
PLACE = ("centre_x", "centre_y", "width", "height", "area")


def write(predictions: Iterator[Prediction], folder: OutputFolder, spec: Spec) -> Written:
    with ExitStack() as stack:
        table, objects = stack.enter_context(Table.writing(folder.claim(FILE))), None
        for number, prediction in enumerate(with_embeddings_file(predictions, folder.path)):
            moment = {"frame": prediction.frame, "time": prediction.time} if folder.inputs.may_have_frames else {}
            source, answers = {"path": location_of(prediction, folder.path), **moment}, _answers(prediction, spec)
            if number == 0:
                table.add([*source, *answers])
            table.add([*source.values(), *answers.values()])
            if isinstance(prediction, Detection | Trajectory):
                header = [*source, *_object_header(prediction, spec)]
                objects = objects or stack.enter_context(Table.writing(folder.claim(OBJECTS), header))
                for row in _object_rows(prediction):
                    objects.add([*source.values(), *row])
            yield prediction, plain(prediction)


def _answers(prediction: Prediction, spec: Spec) -> dict[str, Any]:
    if isinstance(prediction, Detection):
        counts = Counter(prediction.labels)
        return {_heading(name): counts[name] for name in spec.classes} | prediction.flags()
    if isinstance(prediction, Segmentation):
        areas = (round(prediction.shares.get(name, 0) * prediction.mask.size) for name in spec.classes)
        return dict(zip(map(_heading, spec.classes), areas, strict=True)) | prediction.flags()
    if isinstance(prediction, Trajectory):
        return {"frames": len(prediction.boxes)}
    if isinstance(prediction, Targets):
        flags = {name: flag for name, flag in prediction.flags().items() if name not in prediction.targets}
        return prediction.targets | flags
    about_input = prediction.about_input()
    fields = {name: value for name, value in prediction.plain().items() if name not in about_input}
    return {name: value for name, value in fields.items() if isinstance(value, str | int | float)}


def _heading(name: str) -> str:
    return f"class {name}" if name.casefold() in RESERVED else name


def _object_header(prediction: Detection | Trajectory, spec: Spec) -> list[str]:
    if isinstance(prediction, Trajectory):
        return ["frame", *PLACE]
    header = ["class", "score", *PLACE, *["angle"] * isinstance(prediction, RotatedBoxes)]
    if skeleton := skeleton_of(spec):
        header += [f"{name}_{part}" for name in skeleton.names for part in ("x", "y", "score")]
    return header + ["id"] * (prediction.ids is not None)


def _object_rows(found: Detection | Trajectory) -> Iterator[list[Any]]:
    if isinstance(found, Trajectory):
        for frame, (x, y, width, height) in enumerate(found.boxes):
            yield [frame, x + width / 2, y + height / 2, width, height, width * height]
        return
    for row, ((left, top, right, bottom), area) in enumerate(zip(found.boxes, found.areas(), strict=True)):
        centre, sides, details = [(left + right) / 2, (top + bottom) / 2], [right - left, bottom - top], list[Any]()
        if isinstance(found, RotatedBoxes):
            corners = np.array(found.corners[row])
            centre, details = corners.mean(axis=0).tolist(), [found.angles[row]]
            sides = sorted(np.linalg.norm(np.diff(corners[:3], axis=0), axis=1).tolist(), reverse=True)
        elif isinstance(found, Poses):
            details = np.ravel(found.keypoints[row]).tolist()
        yield [found.labels[row], found.scores[row], *centre, *sides, area, *details, *(found.ids or ())[row : row + 1]]
