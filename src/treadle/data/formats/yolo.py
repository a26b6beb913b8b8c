"""YOLO: a text file per image, with names from Roboflow's and Ultralytics' `data.yaml` or from Darknet's list."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from treadle.data.formats.tables import read_text
from treadle.data.formats.tree import Index, Tree, by_split, lines_of, listed_splits
from treadle.data.samples import Dataset, Sample, Skips, portable
from treadle.data.structures.boxes import Box, Objects
from treadle.errors import UserError

NAME_LISTS = ("obj.names", "classes.names", "classes.txt", "_darknet.labels")
# Beyond this a coordinate is in pixels, and not a share that overshoots.
LARGEST_SHARE = 2


def label_files(tree: Tree) -> dict[Path, Path]:
    """Each annotated image's text file: beside it, under `labels` in place of `images`, or the only one so named."""
    texts = [path for path in tree.with_suffix(".txt") if path.name.lower() not in NAME_LISTS]
    index = Index(tree, tree.images)
    found = {}
    for text in texts:
        image = index.find(text.name, text)
        if image and tree.split_of(text) in ("", tree.split_of(image) or tree.split_of(text)):
            found[image] = text
    return found


def read(tree: Tree, skips: Skips) -> Dataset[Objects]:
    config_path, config = _config(tree)
    names, labels = _names(tree, config), label_files(tree)
    placed = list(_configured(tree, config_path, config, skips)) or list(_unconfigured(tree, labels, skips))
    folders, used = {text.parent for text in labels.values()}, set(labels.values())
    for text in tree.with_suffix(".txt"):
        if text.parent in folders and text not in used and re.match(r"\d+ +[\d.,]+ ", read_text(text)):
            skips.add(text, "its image is missing")
    labelled = {split for split, image in placed if image in labels}
    return Dataset(
        tree.source,
        by_split(
            (split, Sample(tree.name(image), image, _objects(labels[image], names) if image in labels else Objects()))
            for split, image in placed
            if split in labelled
        ),
        "YOLO",
    )


def _config(tree: Tree) -> tuple[Path, dict[str, Any]]:
    for path in [tree.source] if tree.source.is_file() else tree.with_suffix(".yaml", ".yml"):
        try:
            content = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError as error:
            raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
        if isinstance(content, dict) and "names" in content:
            return path, content
    return tree.root, {}


def _names(tree: Tree, config: dict[str, Any]) -> dict[str, str]:
    """Class names by their number as text; nothing where the dataset names none."""
    names = config.get("names")
    if not isinstance(names, dict | list):
        path = tree.named(*NAME_LISTS) or next(iter(tree.with_suffix(".names")), None)
        names = lines_of(path) if path else []
    return {str(n): portable(str(name)) for n, name in (names.items() if isinstance(names, dict) else enumerate(names))}


def _configured(tree: Tree, path: Path, config: dict[str, Any], skips: Skips) -> Iterator[tuple[str, Path]]:
    for key, entries in config.items():
        if (split := tree.split_in([str(key)])) and entries:
            for entry in entries if isinstance(entries, list) else [entries]:
                if (place := _locate(path.parent, str(entry))) is None:
                    if split == "train":
                        raise UserError(f"{path} puts {key} at {entry}, which is not there. Correct that line.")
                    skips.note(path, f"{key} is not at {entry}")
                elif place.is_dir():
                    yield from ((split, image) for image in tree.images if image.is_relative_to(place))
                else:
                    yield from _listed(tree, split, lines_of(place), place, skips)


def _locate(folder: Path, written: str) -> Path | None:
    """Such paths suit the machine that wrote them, so leading folders are dropped until the rest is found."""
    reference = PureWindowsPath(written)
    parts = [part for part in reference.parts if part not in ("..", reference.anchor)]
    places = (folder.joinpath(*parts[start:]) for start in range(max(1, len(parts))))
    return next((place for place in places if place.exists()), None)


def _unconfigured(tree: Tree, labels: dict[Path, Path], skips: Skips) -> Iterator[tuple[str, Path]]:
    """Darknet's lists of images where there are any, or else the splits that folders are named after."""
    lists = sorted(set(tree.with_suffix(".txt")) - set(labels.values()))
    listed = [(split, names, path) for path in lists for split, names in listed_splits(tree, [path]).items()]
    for split, names, path in listed:
        yield from _listed(tree, split, names, path, skips)
    if not listed:
        folders = {image.parent for image in labels}
        yield from ((tree.split_of(image), image) for image in tree.images if image.parent in folders)


def _listed(tree: Tree, split: str, names: list[str], source: Path, skips: Skips) -> Iterator[tuple[str, Path]]:
    index = Index(tree, tree.images)
    for name in names:
        if image := index.find(name, source, split):
            yield split, image
        else:
            skips.add(source.parent / name, f"listed in {source.name}, but missing")


def _objects(path: Path, names: dict[str, str]) -> Objects:
    boxes = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip() and not line.startswith("#"):
            try:
                boxes.append(_box(line, names))
            except ValueError as error:
                raise UserError(f"{path}, line {number}: {error}. Correct it.") from None
    return Objects(tuple(boxes), frame=(1, 1))


def _box(line: str, names: dict[str, str]) -> Box:
    # Commas are decimal ones where spaces separate the numbers, and are the separators otherwise.
    words = line.replace(",", ".").split() if re.match(r"\s*[\d.]+\s", line) else re.split(r"[,;]", line)
    kind, *values = map(float, words)
    if len(values) < 4 or len(values) % 2:
        raise ValueError("expected a class, then a centre and a size, or a polygon")
    if not all(abs(value) <= LARGEST_SHARE for value in values):
        raise ValueError("coordinates should be shares of the image, from 0 to 1")
    if (label := names.get(f"{kind:g}") if names else f"{kind:g}") is None:
        raise ValueError(f"class {kind:g} is not among the dataset's {len(names)} names")
    if len(values) > 4:
        return Box(label, min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    x, y, width, height = values
    return Box(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
