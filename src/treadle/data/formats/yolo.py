"""YOLO: a text file per image, with a row for each object: a box, a polygon, or a box and its keypoints."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from treadle.data.formats import yolo_config
from treadle.data.formats.objects import Gatherer, Wanted
from treadle.data.formats.yolo_config import ClassNames, Config, Naming
from treadle.data.reading.index import Index, NameList
from treadle.data.reading.tree import Tree, nearest_to, prefix_of
from treadle.data.samples import Dataset
from treadle.data.sources import images
from treadle.data.splits import role
from treadle.data.structures import keypoints, outlines
from treadle.data.structures.boxes import SHARES, Box, Objects
from treadle.data.structures.keypoints import VISIBLE, Skeleton
from treadle.errors import UserError

# Beyond this a coordinate is in pixels, and not a share that overshoots.
LARGEST_SHARE = 2
ROW = re.compile(r"^\s*\d+(\.0*)?[ \t,;]+-?[\d.]", re.MULTILINE)

PlacedFile = tuple[str, Path, Config | None]
KeypointShape = tuple[int, int]
"""The count of keypoints in a row, and of values for each."""


def read(tree: Tree, wanted: Wanted = "boxes", polygons_only: bool = False) -> Dataset[Objects] | None:
    configs = yolo_config.configs(tree)
    if not tree.is_folder and tree.source.suffix.lower() not in (".yaml", ".yml"):
        return None
    stated = [(config, *place) for config in configs for place in _places(tree, config, len(configs))]
    naming = Naming(tree)
    texts = [path for path in tree.with_suffix(".txt") if path not in naming.lists]
    index = Index(tree, tree.pictures if texts else ())
    labels = _label_files(tree, index, texts)
    if not any(configs or ROW.search(tree.disk.glimpse(path)) for path in labels.values()):
        return None
    placed = list(_place_by_config(tree, index, stated)) or list(
        _place_without_config(tree, index, texts, labels, configs)
    )
    gatherer, has_polygons = Gatherer(tree, "YOLO"), False
    jointed = _find_skeletons(tree, configs, labels.values()) if wanted == "keypoints" else {}
    for split, picture, config in placed:
        if str(picture) in tree.ledger.skipped:
            continue
        shape, skeleton = jointed.get(config.path if config else None, (config.points if config else None, None))
        if (path := labels.get(picture)) is None:
            gatherer.add_unannotated(split, picture, Objects(skeleton=skeleton))
        elif objects := _objects(tree, picture, path, naming.of(path, config), shape):
            has_polygons |= any(objects.outlines)
            gatherer.add(split, picture, replace(objects, skeleton=skeleton), path, repeats=True)
    if polygons_only and not has_polygons and not tree.ledger.oddities:
        return None
    tree.say("Reading YOLO annotations.")
    return gatherer.dataset()


def _places(tree: Tree, config: Config, configs: int) -> Iterator[tuple[str, Path]]:
    """Find where each split is. What lies outside the tree is taken into it."""
    places = list(yolo_config.places(tree, config))
    training = {place for split, _, place in places if role(split) == "train"}
    for split, entry, place in places:
        if place and role(split) != "train" and place in training:
            tree.say(f"{config.path.name} gives {split} the training pictures, so that split is not used.")
            continue
        if place is None:
            if split == "train" and configs == 1:
                raise UserError(f"{config.path} puts {split} at {entry}, which is not there. Correct that line.")
            tree.note(config.path, f"{split} is not at {entry}")
            continue
        folder = place if tree.disk.kind(place) == "folder" else place.parent
        tree.include(folder)
        if "images" in folder.parts:
            at = len(folder.parts) - folder.parts[::-1].index("images")
            tree.include(Path(*folder.parts[: at - 1], "labels", *folder.parts[at:]))
        yield split, place


def _label_files(tree: Tree, index: Index, texts: list[Path]) -> dict[Path, Path]:
    """Find each annotated picture's text file: beside it, under `labels` in place of `images`, or the only one so
    named.
    """
    found, rivals = index.for_sidecars({path: path.stem for path in texts}), defaultdict(list)
    for path, picture in found.items():
        if isinstance(picture, Path):
            rivals[picture].append(path)
    folders = {path.parent for paths in rivals.values() for path in paths}
    for path, picture in found.items():
        is_among_labels = path.parent in folders or "labels" in tree.folders_of(path)
        if not isinstance(picture, Path) and is_among_labels and ROW.match(tree.disk.glimpse(path)):
            picture.skip_sidecar(tree, path)
    return {picture: _only(tree, picture, paths) for picture, paths in rivals.items()}


def _only(tree: Tree, picture: Path, paths: list[Path]) -> Path:
    if len(paths) > 1:
        paths = [path for path in paths if ROW.search(tree.disk.glimpse(path))] or paths[:1]
        paths = [path for path in paths if "labels" in tree.folders_of(path)] or paths
    for other in paths[1:]:
        if tree.text(other).split() != tree.text(paths[0]).split():
            raise UserError(f"{other} and {paths[0]} both annotate {picture}, and differ. Keep one.")
    return paths[0]


def _place_by_config(tree: Tree, index: Index, stated: list[tuple[Config, str, Path]]) -> Iterator[PlacedFile]:
    owners: dict[Path, Config] = {}
    for config, split, place in stated:
        if tree.disk.kind(place) == "folder":
            prefix = prefix_of(place)
            pictures = [picture for picture in tree.pictures if str(picture).startswith(prefix)]
        elif place.suffix.lower() in images.SUFFIXES:
            pictures = [place]
        else:
            pictures = list(_read_list(tree, index, split, place))
        yield from ((split, picture, config) for picture in pictures if owners.setdefault(picture, config) is config)


def _place_without_config(
    tree: Tree, index: Index, texts: list[Path], labels: dict[Path, Path], configs: list[Config]
) -> Iterator[PlacedFile]:
    """Find Darknet's lists of images where there are any, or else the splits that folders are named after."""
    lists = [(split, path) for path in sorted({*texts} - {*labels.values()}) if (split := tree.split_in([path.stem]))]
    placed = [(split, picture) for split, path in lists for picture in _read_list(tree, index, split, path)]
    if not lists:
        folders = {picture.parent for picture in labels}
        placed = [(tree.split_of(picture), picture) for picture in tree.pictures if picture.parent in folders]
    by_path = {config.path: config for config in configs}
    for split, picture in placed:
        nearest = nearest_to(picture.parent, list(by_path))
        yield split, picture, by_path[nearest[0]] if nearest else None


def _read_list(tree: Tree, index: Index, split: str, path: Path) -> Iterator[Path]:
    names = tree.lines(path)
    for name, picture in zip(names, index.find(NameList(names, path, split)), strict=True):
        if isinstance(picture, Path):
            yield picture
        else:
            tree.skip(path.parent / name, f"it is listed in {path.name}, but {picture}")


def _find_skeletons(
    tree: Tree, configs: list[Config], labels: Iterable[Path]
) -> dict[Path | None, tuple[KeypointShape, Skeleton]]:
    """Find the keypoints under each configuration, and under None of the labels that have no configuration."""
    seen = None if configs and all(config.points for config in configs) else _shape_seen(tree, labels)
    jointed: dict[Path | None, tuple[KeypointShape, Skeleton]] = {}
    if seen:
        jointed[None] = seen, Skeleton.stated(keypoints.number_points(seen[0]), partial(tree.note, tree.source))
    for config in configs:
        if shape := config.points or seen:
            jointed[config.path] = shape, yolo_config.skeleton(tree, config, shape[0])
    return jointed


def _shape_seen(tree: Tree, labels: Iterable[Path]) -> KeypointShape | None:
    """Return the keypoints' shape in the first row whose marks of visibility show it to have any."""
    for line in (line for path in labels for line in tree.lines(path)):
        with suppress(ValueError):  # The reading proper names the line.
            if points := _object(line, {}, None)[2]:
                return len(array("f", points)) // 3, 3
    return None


def _objects(tree: Tree, picture: Path, path: Path, names: ClassNames, shape: KeypointShape | None) -> Objects | None:
    """Read a picture's rows, or skip it where its file is no text."""
    rows = []
    with tree.skipping(picture):
        for number, line in enumerate(tree.text(path).splitlines(), 1):
            if line.strip() and not line.startswith("#"):
                with tree.dropping_shape(picture, f"{path}, line {number}"):
                    rows.append(_object(line, names, shape))
        boxes, drawn, points = zip(*rows, strict=True) if rows else ((), (), ())
        return Objects(boxes, SHARES, drawn, points)
    return None


def _object(line: str, names: ClassNames, shape: KeypointShape | None) -> tuple[Box, bytes, bytes]:
    # Commas are decimal ones where spaces separate the numbers, and are the separators otherwise.
    words = line.replace(",", ".").split() if re.match(r"\s*[\d.]+\s", line) else re.split(r"[,;]", line)
    kind, *values = map(float, words)
    values, points = _without_points(values, shape)
    if len(values) < 4 or len(values) % 2:
        raise ValueError("expected a class, then a centre and a size, or a polygon")
    if not all(abs(value) <= LARGEST_SHARE for value in values):
        raise ValueError("coordinates should be shares of the image, from 0 to 1")
    if (label := names.get(f"{kind:g}") if names else f"{kind:g}") is None:
        raise ValueError(f"class {kind:g} is not among the dataset's {len(names)} names")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return Box(label, min(xs), min(ys), max(xs), max(ys)), outlines.of_polygons([values]), b""
    x, y, width, height = values
    return Box(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2), b"", points


def _without_points(values: list[float], shape: KeypointShape | None) -> tuple[list[float], bytes]:
    """Split off the rest of a row, and its keypoints. Without `kpt_shape`, their marks of visibility give them away."""
    box, rest = values[:4], values[4:]
    if shape and rest and len(rest) != shape[0] * shape[1]:
        raise ValueError(f"`kpt_shape` asks for a class, a box, and {shape[0]} points of {shape[1]} values")
    if shape and shape[1] == 2:
        rest = [v for x, y in zip(rest[::2], rest[1::2], strict=True) for v in (x, y, VISIBLE * bool(x or y))]
    marks = {*rest[2::3]}
    is_pose = shape or (
        rest and len(rest) % 3 == 0 and marks <= {0, 1, VISIBLE} and (VISIBLE in marks or len(rest) % 2)
    )
    return (box, array("f", rest).tobytes()) if is_pose else (values, b"")
