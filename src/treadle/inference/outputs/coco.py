"""Predicted objects as a COCO dataset."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

from treadle import files
from treadle.data.structures import tracing
from treadle.data.structures.keypoints import Skeleton
from treadle.inference.outputs.folder import OutputFolder, Written, plain
from treadle.inference.outputs.labels import SPLIT, Label, labels_of, save_picture, skeleton_of
from treadle.jobkit.prediction import Prediction
from treadle.jobkit.spec import Spec


def write(predictions: Iterator[Prediction], folder: OutputFolder, spec: Spec) -> Written:
    """Write predictions as a COCO dataset.

    The annotations go straight to the file, since a long video's would fill the memory.
    """
    skeleton = skeleton_of(spec)
    kind, joints = ("person_keypoints", _joints(skeleton)) if skeleton else ("instances", {})
    categories = [{"id": number, "name": name, **joints} for number, name in enumerate(spec.classes, 1)]
    pictures, ids = [], count(1)
    # CVAT tells the kind of annotation, and the folder of its pictures, by this name.
    with files.replacing(folder.claim(f"annotations/{kind}_{SPLIT}.json")) as file:
        file.write(f'{{"info": {{}}, "licenses": [], "categories": {json.dumps(categories)}, "annotations": ['.encode())
        for number, prediction in enumerate(predictions):
            labels, path = labels_of(prediction, spec), save_picture(prediction, folder, number)
            size = {"width": prediction.width, "height": prediction.height}
            pictures.append({"id": number + 1, "file_name": path.name, **size})
            for label in labels:
                entry = {"id": next(ids), "image_id": number + 1, **_annotation(label)}
                file.write(f"{',' * (entry['id'] > 1)}\n{json.dumps(entry)}".encode())
            yield prediction, plain(prediction) | {"picture": str(path)}
        file.write(f'\n], "images": {json.dumps(pictures)}}}\n'.encode())


def _joints(skeleton: Skeleton) -> dict[str, Any]:
    joints = {"keypoints": skeleton.names, "skeleton": [[start + 1, end + 1] for start, end in skeleton.edges]}
    return joints | ({"sigmas": skeleton.sigmas} if skeleton.sigmas else {})


def _annotation(label: Label) -> dict[str, Any]:
    """Make an object's annotation. Outlines are polygons, because Label Studio imports no run lengths.

    CVAT refuses an annotation without the key `segmentation`, even a box.
    """
    left, top, right, bottom = label.corners.tolist()
    area = sum(map(tracing.area, label.polygons)) if label.polygons else (right - left) * (bottom - top)
    entry = {
        "category_id": label.category + 1,
        "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
        "area": round(area, 2),
        "iscrowd": 0,
        "segmentation": [polygon.round(2).ravel().tolist() for polygon in label.polygons or ()],
    }
    if label.keypoints is not None:
        entry["keypoints"] = [
            value for x, y, state in label.keypoints.round(2).tolist() for value in (x, y, int(state))
        ]
        entry["num_keypoints"] = int(label.keypoints[:, 2].astype(bool).sum())
    if label.score is not None:
        entry["score"] = round(label.score, 4)
    return entry
