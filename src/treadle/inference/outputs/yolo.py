"""Predicted objects as a YOLO dataset, in the layout of Ultralytics."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from treadle import files
from treadle.data.sources.images import Size
from treadle.data.structures import tracing
from treadle.data.structures.keypoints import Skeleton
from treadle.inference.outputs.folder import OutputFolder, Written, plain
from treadle.inference.outputs.labels import PICTURES, SPLIT, Label, labels_of, save_picture, skeleton_of
from treadle.jobkit.prediction import Prediction
from treadle.jobkit.spec import Spec


def write(predictions: Iterator[Prediction], folder: OutputFolder, spec: Spec) -> Written:
    config = {"path": ".", SPLIT: PICTURES.as_posix(), "names": dict(enumerate(spec.classes))}
    config |= _joints(skeleton, len(spec.classes)) if (skeleton := skeleton_of(spec)) else {}
    config_path = folder.claim("data.yaml")
    for number, prediction in enumerate(predictions):
        labels, path = labels_of(prediction, spec), save_picture(prediction, folder, number)
        rows = (_row(label, (prediction.width, prediction.height)) for label in labels)
        files.write(folder.path / "labels" / SPLIT / f"{path.stem}.txt", "".join(rows))
        yield prediction, plain(prediction) | {"picture": str(path)}
    files.write(config_path, yaml.safe_dump(config, allow_unicode=True, sort_keys=False))


def _joints(skeleton: Skeleton, classes: int) -> dict[str, Any]:
    joints = {
        "kpt_shape": [len(skeleton.names), 3],
        "kpt_names": {number: list(skeleton.names) for number in range(classes)},
        "flip_idx": list(skeleton.flip or ()),
        "skeleton": [[start + 1, end + 1] for start, end in skeleton.edges],
        "kpt_oks_sigmas": list(skeleton.sigmas or ()),
    }
    return {name: value for name, value in joints.items() if value}


def _row(label: Label, size: Size) -> str:
    """Write an object as a row. A row has room for one polygon, so the parts of an object are joined."""
    first, last = label.corners.reshape(2, 2)
    points = tracing.join_rings(label.polygons) if label.polygons else np.array([(first + last) / 2, last - first])
    cells = [str(label.category), *(f"{share:.6f}" for share in (points / size).ravel())]
    if label.keypoints is not None:
        cells += (f"{x:.6f} {y:.6f} {state:.0f}" for x, y, state in label.keypoints / (*size, 1))
    return " ".join(cells) + "\n"
