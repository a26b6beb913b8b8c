"""Labels at the start of file names: Market-1501's `0002_c1s1_000451_03.jpg`, or `alice_01.jpg`."""

import re
from collections import defaultdict
from pathlib import Path

from treadle.data.formats import table_files
from treadle.data.reading.tree import Tree, words_of
from treadle.data.samples import Dataset, class_sample, portable
from treadle.data.splits import by_split, role

WITH_CAMERA = re.compile(r"(-?\d+)_c\d")
NUMBERED = re.compile(r"(-?\d+)[_\-].+|(.+?)[_\-. (]+\d+\)?")
CAMERAS = re.compile(r"img|image|dsc[fn]?|pxl|photo|pic|frame|screenshot|20\d{6}", re.IGNORECASE)
# Market-1501's detections of nobody, and the folder of drawn boxes that repeats its people.
NOBODY, DISTRACTOR, REPEATS = "-1", "0000", "gt_bbox"


def read(tree: Tree, with_cameras: bool) -> Dataset[str] | None:
    """Read labels from the files' names: Market-1501's if `with_cameras`, and else any with a number after them."""
    pictures = tree.pictures if tree.is_folder else []
    labels = {path: match[1] for path in pictures if (match := WITH_CAMERA.match(path.name))}
    has_cameras = 2 * len(labels) > len(pictures)
    if has_cameras != with_cameras:
        return None
    if not has_cameras:
        matches = ((path, NUMBERED.fullmatch(path.stem)) for path in pictures)
        labels = {path: portable(m[1] or m[2]) for path, m in matches if m and not CAMERAS.fullmatch(m[1] or m[2])}
    is_contested = not has_cameras and table_files.has_loose_table(tree)
    if not labels or not (tree.context.layout or (_folders_mix(tree, labels, has_cameras) and not is_contested)):
        return None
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
