"""Recognising a detection dataset."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from treadle.data import digit_scenes
from treadle.data.boxes import Objects
from treadle.data.formats import coco, voc, yolo
from treadle.data.formats.tree import Tree
from treadle.data.samples import Dataset, Skips
from treadle.errors import UserError
from treadle.messages import log, some


def read(source: Path, split_names: Collection[str], skips: Skips) -> Dataset[Objects]:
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
    raise UserError(
        f"Found no images with boxes in {source}. Give a Pascal VOC, COCO or YOLO dataset: its folder, its JSON "
        "file or its data.yaml."
    )


def write_digits(root: Path) -> None:
    (root / "classes.txt").write_text("\n".join("0123456789"))
    for index, scene in enumerate(digit_scenes.scenes()):
        scene.image.save(root / f"{index:03}.png")
        lines = []
        for digit, ink in scene.inks:
            points = np.argwhere(ink)[:, ::-1]
            first, last = points.min(0) / digit_scenes.SIDE, (points.max(0) + 1) / digit_scenes.SIDE
            lines.append(" ".join(map(str, [digit, *(first + last) / 2, *(last - first)])))
        (root / f"{index:03}.txt").write_text("\n".join(lines))
