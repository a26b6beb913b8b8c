"""Labels at the start of file names: Market-1501's `0002_c1s1_000451_03.jpg`, or `alice_01.jpg`."""

import re
from collections import defaultdict
from pathlib import Path

from treadle.data.formats import label_tables, tables
from treadle.data.reading.tree import Evidence, Tree, words_of
from treadle.data.samples import Dataset, class_sample, portable
from treadle.data.sources import images
from treadle.data.splits import by_split, role

WITH_CAMERA = re.compile(r"(-?\d+)_c\d")
NUMBERED = re.compile(r"(-?\d+)[_\-].+|(.+?)[_\-. (]+\d+\)?")
CAMERAS = re.compile(r"img|image|dsc[fn]?|pxl|photo|pic|frame|screenshot|20\d{6}", re.IGNORECASE)
# Market-1501's detections of nobody, and the folder of drawn boxes that repeats its people.
NOBODY, DISTRACTOR, REPEATS = "-1", "0000", "gt_bbox"


def read(tree: Tree, unasked: bool) -> Dataset[str] | None:
    """Read labels from the files' names.

    A job that does not look for these `unasked` still reads them under --layout.
    """
    pictures = tree.with_suffix(*images.SUFFIXES) if tree.is_folder and (unasked or tree.context.layout) else []
    labels = {path: match[1] for path in pictures if (match := WITH_CAMERA.match(path.name))}
    has_cameras = 2 * len(labels) > len(pictures)
    if not has_cameras:
        matches = ((path, NUMBERED.fullmatch(path.stem)) for path in pictures)
        labels = {path: portable(m[1] or m[2]) for path, m in matches if m and not CAMERAS.fullmatch(m[1] or m[2])}
    if not labels or not (tree.context.layout or _folders_mix(tree, labels, has_cameras)):
        return None
    has_tables = tree.with_suffix(*tables.SUFFIXES)
    tree.evidence = (
        Evidence.STRONG
        if has_cameras and not label_tables.leads(tree)
        else Evidence.FAINT
        if has_tables
        else Evidence.WEAK
    )
    example = next(iter(labels))
    tree.say(f"Taking each label from the start of its file's name, such as {labels[example]} of {example.name}.")
    samples = []
    for path, label in labels.items():
        is_junk = label == NOBODY or (label == DISTRACTOR and role(tree.split_of(path)) == "test")
        if has_cameras and (is_junk or REPEATS in tree.folders_of(path)):
            tree.set_aside([path])
        else:
            is_query = any("query" in words_of(folder) for folder in tree.folders_of(path))
            sample = class_sample(tree.name(path), path, label)
            samples.append(("query" if is_query else tree.split_of(path), sample))
    return Dataset(tree.source, by_split(samples), "labels in file names")


def _folders_mix(tree: Tree, labels: dict[Path, str], has_cameras: bool) -> bool:
    """Return whether the folders cannot be the labels, and the names can."""
    by_folder = defaultdict(set)
    for path, label in labels.items():
        by_folder[path.parent].add(label)
    is_flat = len({role(tree.split_of(folder / "_")) for folder in by_folder}) == len(by_folder)
    repeats = 2 * len(set(labels.values())) <= len(labels)
    return 2 * sum(len(found) > 1 for found in by_folder.values()) >= len(by_folder) and (
        has_cameras or (is_flat and repeats)
    )
