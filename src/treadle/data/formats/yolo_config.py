"""What a YOLO dataset says about itself: `data.yaml`, and lists of class names."""

import os
import re
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from treadle.data.formats import safe_yaml
from treadle.data.reading import documents
from treadle.data.reading.tree import Tree, is_within, nearest_to
from treadle.data.samples import portable
from treadle.data.structures import keypoints
from treadle.data.structures.keypoints import Skeleton
from treadle.errors import UserError

NAME_LISTS = ("obj.names", "classes.names", "classes.txt", "_darknet.labels")
NOTHING = ("", "null", "None", "~")
SKELETON_FILE = "skeleton.json"
UNDIVIDED = "# While this line is here, Treadle reads all of images/train and holds out pictures by itself."

ClassNames = dict[str, str]
"""By their number as text; empty where the dataset names none."""


@dataclass(frozen=True)
class Config:
    """`points` is the count of keypoints in a row, and of values for each."""

    path: Path
    content: dict[str, Any]
    names: ClassNames
    points: tuple[int, int] | None


def configs(tree: Tree) -> list[Config]:
    """Read the configurations: one for each folder that has any, since exports are often unpacked side by side."""
    found: dict[Path, Config] = {}
    for path in tree.candidates(".yaml", ".yml"):
        if path.stem.casefold() in ("data", "dataset") and not re.sub(r"#.*|---|\s", "", tree.disk.glimpse(path)):
            raise UserError(f"{path} is empty. Restore it, since it names the classes and the splits.")
        if path.parent not in found and (not tree.is_folder or _has_key(tree.disk.glimpse(path))):
            content = safe_yaml.load(tree.text(path), path, as_written=True)
            if isinstance(content, dict) and _has_key(content):
                content = _with_own_notes(tree, path, content)
                found[path.parent] = Config(path, content, _names(tree, path, content), _points(path, content))
    return list(found.values())


def _with_own_notes(tree: Tree, path: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Add what `predict` wrote where other tools do not stumble over it."""
    if tree.disk.kind(skeleton_path := path.with_name(SKELETON_FILE)) == "file" and "kpt_shape" in content:
        content = documents.json(tree, skeleton_path, "skeleton", dict[str, Any]) | content
    lists = [content.get("train"), content.get("val")]
    if tree.disk.glimpse(path).startswith(UNDIVIDED) and lists == ["train.txt", "val.txt"]:
        for name in ("train.txt", "val.txt"):
            tree.use(path.with_name(name))
        content = content | {"train": "images/train", "val": ""}
    return content


def _has_key(content: Container[str]) -> bool:
    """Return whether it has what tells a dataset's YAML from any other."""
    return "names" in content or "kpt_shape" in content


def _names(tree: Tree, path: Path, content: dict[str, Any]) -> ClassNames:
    names = content.get("names", [])
    if isinstance(names, str):
        listing = tree.disk.locate(path.parent, names) if names else None
        if listing and tree.disk.kind(listing) == "file":
            names = tree.lines(listing)
        else:
            names = [] if names in NOTHING or names.endswith((".txt", ".names")) else names.split(",")
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if not all(isinstance(name, str) and name.strip() and str(number).isdecimal() for number, name in pairs):
        raise UserError(f"{path}: `names` should be a list of class names, or a name for each number. Correct it.")
    if pairs and content.get("nc", str(len(pairs))) != str(len(pairs)):
        tree.note(path, "`nc` is not the number of `names`, which are used")
    return _check(tree, path, {str(int(number)): portable(name.strip()) for number, name in pairs})


def _check(tree: Tree, path: Path, names: ClassNames) -> ClassNames:
    for name in (name for name, uses in Counter(names.values()).items() if uses > 1):
        tree.note(path, f"several classes are called {name}, and are taken as one")
    return names


def _points(path: Path, content: dict[str, Any]) -> tuple[int, int] | None:
    match content.get("kpt_shape"):
        case None:
            return None
        case [str(points), "2" | "3" as values] if points.isdecimal():
            return int(points), int(values)
    raise UserError(f"{path}: `kpt_shape` should be the number of points, then 2 or 3, such as [17, 3]. Correct it.")


def skeleton(tree: Tree, config: Config, points: int) -> Skeleton:
    """Make the skeleton from `kpt_names`, which is one list or a list for each class, and `flip_idx`, `skeleton` and
    `kpt_oks_sigmas`.
    """
    note, named = partial(tree.note, config.path), config.content.get("kpt_names")
    lists = list(named.values()) if isinstance(named, dict) else [named]
    names = lists[0] if lists and all(other == lists[0] for other in lists) else None
    if not (isinstance(names, list) and len(names) == points and all(isinstance(name, str) for name in names)):
        if isinstance(named, list | dict):
            note(f"`kpt_names` is not one list of {points} names, and is not used")
        names = list(keypoints.number_points(points))

    def listed(key: str, kind: Any) -> Any:
        written = config.content.get(key, "")
        try:
            return [] if written in NOTHING else msgspec.convert(written, list[kind], strict=False)
        except msgspec.ValidationError:
            raise UserError(f"{config.path}: `{key}` should be a list of numbers. Correct it.") from None

    edges = keypoints.from_zero(listed("skeleton", tuple[int, int]))
    return Skeleton.stated(names, note, listed("flip_idx", int), edges, listed("kpt_oks_sigmas", float))


class Naming:
    """The class names that hold for each folder of labels: labelImg writes a list into every folder that it opens."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        lists = tree.with_suffix(".txt", ".names", ".labels")
        self.lists = [path for path in lists if path.name.lower() in NAME_LISTS] or tree.with_suffix(".names")
        self._known: dict[tuple[Path, Path | None], ClassNames] = {}

    def of(self, label: Path, config: Config | None) -> ClassNames:
        key = (label.parent, config.path if config else None)
        if key not in self._known:
            self._known[key] = self._find(label.parent, config)
        return self._known[key]

    def _find(self, folder: Path, config: Config | None) -> ClassNames:
        if config and config.names:
            numbers = {name: number for number, name in config.names.items()}
            for path in (path for path in self.lists if path.parent == folder):
                nearest_config = self._read(path)
                if any(numbers.get(name, number) != number for number, name in nearest_config.items()):
                    self._tree.warn(
                        f"{path} numbers the classes otherwise than {config.path}, and holds for its folder."
                    )
                    return nearest_config
            return config.names
        nearest = nearest_to(folder, self.lists)
        first, *others = [self._read(path) for path in nearest] or [{}]
        if any(
            other != first for path, other in zip(nearest[1:], others, strict=True) if path.parent != nearest[0].parent
        ):
            raise UserError(
                f"{folder} has no list of classes, and {nearest[0]} and {nearest[-1]} differ. Copy the right one there."
            )
        if nearest and not folder.is_relative_to(nearest[0].parent):
            self._tree.warn(f"{folder} has no list of classes, and takes {nearest[0]}. If that is wrong, add its own.")
        return first

    def _read(self, path: Path) -> ClassNames:
        return _check(self._tree, path, {str(number): name for number, name in enumerate(self._tree.lines(path))})


def places(tree: Tree, config: Config) -> Iterator[tuple[str, str, Path | None]]:
    """Return each split with an entry as written, and the folder or list that this means."""
    for key, entries in config.content.items():
        if split := tree.split_in([key]):
            for entry in entries if isinstance(entries, list) else [entries]:
                if isinstance(entry, str) and entry not in NOTHING:
                    yield split, entry, _place(tree, config, entry)


def _place(tree: Tree, config: Config, entry: str) -> Path | None:
    folder, root = config.path.parent, config.content.get("path")
    beside = _find_moved(tree, folder, entry) or _exact(tree, folder, entry)
    if not isinstance(root, str) or root in NOTHING:
        return beside
    # Ultralytics looks for a relative path from its own folder of datasets, which is often beside or above this one.
    roots = [folder / os.path.expanduser(root), _find_moved(tree, folder, root), folder / ".." / root]  # noqa: PTH111
    stated = next((place for base in roots if base and (place := _exact(tree, base, entry))), None)
    if stated is None or beside is None:
        return stated or beside
    # A dataset that was copied still names where it came from.
    is_copy = not is_within(stated, tree.root) and tree.disk.entries(stated) == tree.disk.entries(beside)
    return beside if is_copy else stated


def _exact(tree: Tree, folder: Path, written: str) -> Path | None:
    place = Path(os.path.normpath(folder / written.replace("\\", "/")))
    if is_within(place, tree.root):
        place = tree.root / os.path.relpath(place, tree.root)
    return place if place == tree.root or tree.disk.kind(place) else None


def _find_moved(tree: Tree, folder: Path, written: str) -> Path | None:
    """Find what a path from another machine means.

    Such paths suit the machine that wrote them, so leading folders are dropped until the rest is found.
    """
    reference = PureWindowsPath(written)
    parts = [part for part in reference.parts if part not in ("..", reference.anchor)]
    found = (tree.disk.locate(folder, "/".join(parts[start:])) for start in range(len(parts)))
    return next(filter(None, found), None) if parts else folder
