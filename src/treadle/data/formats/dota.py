"""DOTA: a text file per image, with a row for each object: four corners in pixels, a name, and perhaps a difficulty."""

import re
from pathlib import Path

from treadle.data.formats.objects import Gatherer
from treadle.data.formats.tools import shapes
from treadle.data.reading.index import Index
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset
from treadle.data.structures import outlines
from treadle.data.structures.boxes import Box, Objects

NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
CORNERS = rf"[ \t]*((?:{NUMBER}[ \t,;]+){{8}})"
ROW = re.compile(rf"{CORNERS}(.+?)(?:[ \t,;]+(\d))?[ \t,;]*")
HEADER = re.compile(r"\s*(imagesource|gsd)\s*:", re.IGNORECASE)
# A row of YOLO's has no word, and no header.
SIGN = re.compile(rf"^{CORNERS}[^\W\d]|\A{HEADER.pattern}", re.MULTILINE | re.IGNORECASE)
FILES_OPENED = 50


def read(tree: Tree) -> Dataset[Objects] | None:
    texts = tree.with_suffix(".txt") if tree.is_folder else []
    glimpsed = texts[:: 1 + len(texts) // FILES_OPENED]
    if not any(SIGN.search(tree.disk.glimpse(path)) for path in glimpsed):
        return None
    folders = {path.parent for path in texts if SIGN.search(tree.disk.glimpse(path))}
    found = Index(tree, tree.pictures).for_sidecars({path: path.stem for path in texts if path.parent in folders})
    gatherer, annotated = Gatherer(tree, "DOTA"), set[Path]()
    for path, picture in found.items():
        if isinstance(picture, Path):
            annotated.add(picture)
            with tree.skipping(picture):
                gatherer.add(tree.split_of(picture), picture, _objects(tree, picture, path), path)
        elif SIGN.search(tree.disk.glimpse(path)):
            picture.skip_sidecar(tree, path)
    beside = {picture.parent for picture in annotated}
    for picture in tree.pictures:
        if picture.parent in beside and picture not in annotated:
            gatherer.add_unannotated(tree.split_of(picture), picture, Objects())
    tree.say("Reading DOTA annotations.")
    return gatherer.dataset()


def _objects(tree: Tree, picture: Path, path: Path) -> Objects:
    rows = []
    for number, line in enumerate(tree.text(path).splitlines(), 1):
        if line.strip() and not HEADER.match(line):
            with tree.dropping_shape(picture, f"{path}, line {number}"):
                rows.append(_object(line))
    boxes, drawn = zip(*rows, strict=True) if rows else ((), ())
    return Objects(boxes, outlines=drawn)


def _object(line: str) -> tuple[Box, bytes]:
    if not (row := ROW.fullmatch(line)):
        raise ValueError("expected eight coordinates, a name, and perhaps a difficulty")
    shape = shapes.polygon(row[2], list(map(float, re.findall(NUMBER, row[1]))))
    return shape.box._replace(difficult=row[3] not in (None, "0")), outlines.of_polygons(shape.polygons)
