"""The pictures to label, with whatever labels their folder has already."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from treadle.config.pages import UNLABELLED
from treadle.data import archives, splits
from treadle.data.context import DataContext
from treadle.data.formats.class_folders import BATCH
from treadle.data.formats.folders import images_under, name_within
from treadle.data.listing import Samples
from treadle.data.reading.account import CLASS_FOLDERS
from treadle.data.reading.choice import NoLabelsError
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, Sample, fold_case
from treadle.data.structures import outlines, tracing
from treadle.data.structures.boxes import Objects
from treadle.errors import UserError
from treadle.jobkit import datasets
from treadle.jobkit.job import AnyJob
from treadle.labelling.labels import Label, Shape
from treadle.messages import count, log, some

MOST_PICTURES = 200_000
NO_CLASSES = frozenset([UNLABELLED, "unlabeled", "unsorted", "todo", "to_label", "to label"])
TRAIN, VAL, TEST = "train", "val", "test"


@dataclass(frozen=True)
class Folder:
    """Each picture has a row, a name within `root` and a path. `labels` and `sides` are those that it came with."""

    root: Path
    names: list[str]
    paths: list[Path]
    labels: dict[str, Label] = field(default_factory=dict)
    sides: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, job: AnyJob, source: Path, out: Path, context: DataContext) -> Self:
        if not source.exists():
            raise UserError(f"There is no folder at {source}. Give one with pictures.")
        source = archives.unpack_if_zipped(source, context)
        root = source if source.is_dir() else source.parent
        if root.resolve().is_relative_to(out.resolve()):
            raise UserError(f"--out {out} holds the pictures, which are never changed. Choose another folder.")
        masks = Tree(source, context).masks if source.is_dir() else {}
        listed = (path for path in images_under(root) if str(path) not in masks) if source.is_dir() else ()
        paths = {name_within(root, path): path for path in listed}
        if len(paths) > MOST_PICTURES:
            raise UserError(f"{source} has over {MOST_PICTURES:,} pictures. Give a folder with some of them.")
        labels, sides = dict[str, Label](), dict[str, str]()
        for side, sample, label in _existing_labels(job, source, context):
            name = name_within(root, sample.path)
            paths[name], sides[name] = sample.path, side
            labels |= {name: label} if label else {}
        if not paths:
            raise UserError(f"There are no pictures in {source}. Give a folder with some.")
        return cls(root, sorted(paths), [paths[name] for name in sorted(paths)], labels, sides)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    def samples(self, rows: np.ndarray) -> Samples[None]:
        return Samples.of(Sample(self.names[row], self.paths[row], None) for row in rows.tolist())


def _existing_labels(job: AnyJob, source: Path, context: DataContext) -> list[tuple[str, Sample[Any], Label | None]]:
    if (dataset := _read_dataset(job, source, context)) is None:
        return []
    found = []
    # A file that two splits list keeps the side that scores.
    for split in sorted(dataset.splits, key=splits.is_for_scoring):
        side = VAL if split == splits.for_validation(dataset) else TEST if splits.is_for_scoring(split) else TRAIN
        listed = dataset.splits[split]
        samples = listed if isinstance(listed[0].target, str) else datasets.inspect_samples(job, listed, context)
        found += [(side, sample, _label_of(sample, context)) for sample in samples]
    classes = sorted({name for _, _, label in found if label for name in label.classes()})
    if dataset.layout == CLASS_FOLDERS and not context.layout:
        is_marked = any(label is None for _, _, label in found)
        if (len(classes) < 2 and not is_marked) or all(map(BATCH.fullmatch, classes)):
            return []
        log.info(f"Taking the folders {some(classes)} for classes. If they are none, give --layout {UNLABELLED}.")
    log.info(f"Found {count(sum(label is not None for _, _, label in found), 'labelled picture')}.")
    return found


def _read_dataset(job: AnyJob, source: Path, context: DataContext) -> Dataset[Any] | None:
    if context.layout == UNLABELLED:
        return None
    partly = replace(context, partly_labelled=True, unannotated=context.unannotated or "skip")
    try:
        return job.read(source, job.options.train(), partly, ())
    except NoLabelsError:
        return None
    except UserError as error:
        raise UserError(f"{error} To label the pictures afresh, give --layout {UNLABELLED}.") from None


def _label_of(sample: Sample[Any], context: DataContext) -> Label | None:
    if isinstance(sample.target, str):
        return None if fold_case(sample.target) in NO_CLASSES else Label("done", sample.target)
    objects: Objects = sample.target
    # Tools list the pictures that nobody has looked at just as they list the empty ones.
    if not objects.boxes and context.unannotated != "background":
        return None
    size = sample.facts.width, sample.facts.height
    drawn = objects.outlines or (b"",) * len(objects.boxes)
    shapes = (
        Shape(box.label, box[1:5], _polygons(outline, size), box.crowd)
        for box, outline in zip(objects.boxes, drawn, strict=True)
    )
    return Label("done", shapes=tuple(shapes), size=size)


def _polygons(outline: bytes, size: tuple[int, int]) -> tuple[tuple[float, ...], ...]:
    if found := outlines.polygons(outline, size):
        return tuple(tuple(polygon.ravel().tolist()) for polygon in found)
    region = outlines.region(outline, size) if outline else None
    return trace(*outlines.cropped(region)) if region else ()


def trace(inside: np.ndarray, corner: tuple[int, int] = (0, 0)) -> tuple[tuple[float, ...], ...]:
    return tuple(tuple((polygon + corner).round(2).ravel().tolist()) for polygon in tracing.polygons(inside))
