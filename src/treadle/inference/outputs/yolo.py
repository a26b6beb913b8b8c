"""Predicted objects as a YOLO dataset, in the layout of Ultralytics."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from treadle import files
from treadle.data.formats.yolo_config import SKELETON_FILE, UNDIVIDED
from treadle.data.sources.images import Size
from treadle.data.structures import tracing
from treadle.data.structures.keypoints import Skeleton
from treadle.inference.outputs.folder import OutputFolder, Written, plain
from treadle.inference.outputs.labels import PICTURES, SPLIT, Label, labels_of, save_picture, skeleton_of
from treadle.jobkit.prediction import Prediction
from treadle.jobkit.spec import Spec

TRAINING_SHARE = 0.8


def write(predictions: Iterator[Prediction], folder: OutputFolder, spec: Spec) -> Written:
    """Write predictions as a YOLO dataset.

    Ultralytics needs a `val`, and would look for a `path` from the current folder. CVAT imports a picture once for each
    split that has it, and takes any key that it does not know for a split.
    """
    config: dict[str, Any] = {"train": "train.txt", "val": "val.txt", "names": dict(enumerate(spec.classes))}
    paths = {name: folder.claim(name) for name in ("data.yaml", "train.txt", "val.txt")}
    pictures = []
    for number, prediction in enumerate(predictions):
        labels, path = labels_of(prediction, spec), save_picture(prediction, folder, number)
        rows = (_row(label, (prediction.width, prediction.height)) for label in labels)
        files.write(folder.path / "labels" / SPLIT / f"{path.stem}.txt", "".join(rows))
        pictures.append(f"./{PICTURES.as_posix()}/{path.name}\n")
        yield prediction, plain(prediction) | {"picture": str(path)}
    training = max(1, int(TRAINING_SHARE * len(pictures)))
    files.write(paths["train.txt"], "".join(pictures[:training]))
    files.write(paths["val.txt"], "".join(pictures[training:]))
    if skeleton := skeleton_of(spec):
        config |= {"kpt_shape": [len(skeleton.names), 3]} | ({"flip_idx": list(skeleton.flip)} if skeleton.flip else {})
        files.write(folder.path / SKELETON_FILE, json.dumps(_describe(skeleton)))
    files.write(paths["data.yaml"], f"{UNDIVIDED}\n{yaml.safe_dump(config, allow_unicode=True, sort_keys=False)}")


def _describe(skeleton: Skeleton) -> dict[str, Any]:
    edges = [[start + 1, end + 1] for start, end in skeleton.edges]
    return {"kpt_names": skeleton.names, "skeleton": edges, "kpt_oks_sigmas": skeleton.sigmas or ()}


def _row(label: Label, size: Size) -> str:
    """Write an object as a row. A row has room for one polygon, so the parts of an object are joined."""
    first, last = label.corners.reshape(2, 2)
    points = tracing.join_rings(label.polygons) if label.polygons else np.array([(first + last) / 2, last - first])
    cells = [str(label.category), *(f"{share:.6f}" for share in (points / size).ravel())]
    if label.keypoints is not None:
        cells += (f"{x:.6f} {y:.6f} {state:.0f}" for x, y, state in label.keypoints / (*size, 1))
    return " ".join(cells) + "\n"
