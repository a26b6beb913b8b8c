"""Recognising a detection dataset."""

from collections.abc import Collection
from pathlib import Path

from treadle.data.formats import coco, voc, yolo
from treadle.data.formats.tree import Tree
from treadle.data.samples import Dataset, Skips
from treadle.data.structures.boxes import Objects
from treadle.errors import UserError
from treadle.messages import log, some


def recognised(source: Path, split_names: Collection[str], skips: Skips) -> Dataset[Objects] | None:
    tree = Tree(source, split_names)
    if files := coco.annotation_files(tree):
        log.info(f"Reading COCO annotations: {some([tree.name(path) for path in files])}.")
        return coco.read(tree, skips, coco.objects)
    if source.is_dir() and tree.with_suffix(".xml") and (dataset := voc.read(tree, skips)).splits:
        log.info("Reading Pascal VOC annotations.")
        return dataset
    if source.suffix.lower() in (".yaml", ".yml") or (source.is_dir() and yolo.label_files(tree)):
        log.info("Reading YOLO annotations.")
        return yolo.read(tree, skips)
    return None


def read(source: Path, split_names: Collection[str], skips: Skips) -> Dataset[Objects]:
    if (dataset := recognised(source, split_names, skips)) is None:
        raise UserError(
            f"Found no images with boxes in {source}. Give a Pascal VOC, COCO or YOLO dataset: its folder, its JSON "
            "file or its data.yaml."
        )
    return dataset
