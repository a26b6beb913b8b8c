"""What the formats of labels share: each picture as a file of the dataset, and its objects."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from treadle import files
from treadle.data.arrays import Floats
from treadle.data.sources import images
from treadle.data.sources.images import DamagedImageError, Decoder, Size
from treadle.data.structures import outlines, tracing
from treadle.data.structures.keypoints import UNLABELLED, VISIBLE, Skeleton
from treadle.data.structures.outlines import Region
from treadle.errors import UserError
from treadle.inference.outputs.folder import OutputFolder
from treadle.inference.prediction_types import Detection, Instances, Poses, RotatedBoxes, Segmentation
from treadle.jobkit.prediction import Prediction
from treadle.jobkit.spec import Spec
from treadle.jobs.pose.predictor import LEAST_SCORE_DRAWN, PoseSpec

SPLIT = "train"
PICTURES = Path("images", SPLIT)
# What every labelling tool shows.
COPIED = {"JPEG": (".jpg", ".jpeg"), "PNG": (".png",)}
BACKGROUND = "background"


@dataclass(frozen=True)
class Label:
    """One object, in its picture's pixels. `category` is its place in the model's classes.

    `keypoints` has rows of x, y and whether the point is labelled, as COCO and YOLO number that.
    """

    category: int
    corners: Floats
    score: float | None = None
    polygons: list[Floats] | None = None
    keypoints: Floats | None = None


def labels_of(prediction: Prediction, spec: Spec) -> list[Label]:
    if isinstance(prediction, Segmentation):
        return list(_regions(prediction, spec))
    if not isinstance(prediction, Detection):
        raise UserError("--format coco and --format yolo hold objects. For this model, try --format csv.")
    found = zip(prediction.labels, np.array(prediction.boxes), prediction.scores, strict=True)
    labels = [Label(spec.classes.index(label), corners, score) for label, corners, score in found]
    if isinstance(prediction, Instances):
        return list(map(_with_outline, labels, prediction.runs))
    if isinstance(prediction, RotatedBoxes):
        return [replace(label, polygons=[np.array(own)]) for label, own in zip(labels, prediction.corners, strict=True)]
    if isinstance(prediction, Poses):
        size = prediction.width, prediction.height
        return list(map(partial(_with_keypoints, size), labels, np.array(prediction.keypoints)))
    return labels


def skeleton_of(spec: Spec) -> Skeleton | None:
    return spec.skeleton if isinstance(spec, PoseSpec) else None


def _with_outline(label: Label, runs: Region) -> Label:
    """Give a label its outline. An object whose mask is empty gets its box, so that there is something to correct."""
    box = label.corners[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
    inside, corner = outlines.cropped(runs)
    return replace(label, polygons=[polygon + corner for polygon in tracing.polygons(inside)] or [box])


def _with_keypoints(size: Size, label: Label, points: Floats) -> Label:
    """Give a label its keypoints.

    A point that is too unsure to be drawn, or lies outside the picture, is left for a person to place.
    """
    places, scores = points[:, :2], points[:, 2]
    is_labelled = (scores >= LEAST_SCORE_DRAWN) & ((places >= 0) & (places <= size)).all(axis=1)
    return replace(label, keypoints=np.where(is_labelled[:, None], np.insert(places, 2, VISIBLE, axis=1), UNLABELLED))


def _regions(prediction: Segmentation, spec: Spec) -> Iterator[Label]:
    """Make labels from a mask. Each connected region is an object. The background is what no object covers."""
    for name in prediction.shares:
        if name.casefold() != BACKGROUND:
            category = spec.classes.index(name)
            for polygon in tracing.polygons(prediction.mask == category):
                yield Label(category, np.concatenate([polygon.min(0), polygon.max(0)]), polygons=[polygon])


def save_picture(prediction: Prediction, folder: OutputFolder, number: int) -> Path:
    """Put the input among the dataset's pictures. Tools differ on EXIF turns, so a turned one is written upright."""
    name = "-".join(folder.name_of(prediction, number).parts)
    if folder.is_frame(prediction):
        name += f"-{prediction.frame:06}"
    stem = folder.unused_stem(PICTURES / name, number)
    if prediction.path and (content := fit_to_copy(prediction.path)):
        files.write(path := Path(f"{stem}{prediction.path.suffix.lower()}"), content)
    else:
        images.save(path := Path(f"{stem}.jpg"), prediction.original_picture(), quality=95, subsampling=0)
    return path


def fit_to_copy(path: Path) -> bytes | None:
    """Return a picture's bytes, if every labelling tool shows them as Treadle does."""
    if any(path.suffix.lower() in suffixes for suffixes in COPIED.values()):
        with suppress(DamagedImageError), Decoder(2**63).opened(path, content := images.read(path)) as image:
            if image.format in COPIED and images.orientation(image) == 1:
                return content
    return None
