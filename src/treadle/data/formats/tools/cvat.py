"""CVAT for images: one XML file for a task or a project."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from treadle.data.formats.tools import shapes
from treadle.data.formats.tools.shapes import Shape, Sheet
from treadle.data.reading import documents
from treadle.data.reading.index import Index, NameList
from treadle.data.reading.tree import Tree
from treadle.data.samples import UNSPLIT

NAME = "CVAT"
DEFAULT_SUBSET = "default"


def sheets(tree: Tree) -> Iterator[Sheet]:
    index = None
    for path in tree.candidates(".xml"):
        if not re.search(r"<annotations[\s>]", glimpse := tree.disk.glimpse(path)) or "<track " in glimpse:
            continue
        root, index = documents.xml(tree, path), index or Index(tree, tree.pictures)
        with documents.interpreting(path, NAME):
            entries = root.findall("image")
            # A project keeps each subset's pictures in a folder of its name.
            subsets = {entry.get("subset", "") for entry in entries}
            names = [f"{entry.get('subset', '') * (len(subsets) > 1)}/{entry.attrib['name']}" for entry in entries]
            found = index.find(NameList(names, path, tree.split_annotated_by(path)))
            for entry, picture in zip(entries, found, strict=True):
                if isinstance(picture, Path):
                    yield _sheet(tree, path, picture, entry, root.findtext("meta/*/subset") or "")
                else:
                    tree.skip(path.parent / entry.attrib["name"], f"it is listed in {path.name}, but {picture}")


def _sheet(tree: Tree, path: Path, picture: Path, entry: Element, task_subset: str) -> Sheet:
    subset = entry.get("subset", task_subset).casefold()
    split = (UNSPLIT if subset == DEFAULT_SUBSET else subset) or tree.split_annotated_by(path) or tree.split_of(picture)
    sheet = Sheet(picture, path, split, shapes.frame_of(entry.get("width"), entry.get("height")))
    if tags := entry.findall("tag"):
        sheet.tags["label"] = [label for tag in tags if (label := tag.get("label"))]
        sheet.tags |= {
            attribute.attrib["name"]: attribute.text for tag in tags for attribute in tag.findall("attribute")
        }
    for element in (element for element in entry if element.tag != "tag"):
        with tree.dropping_shape(picture, f"{path}, on {picture.name}"):
            if shape := _shape(tree, sheet, element):
                sheet.shapes.append(shape._replace(group=element.get("group_id", "0").lstrip("0")))
            else:
                sheet.passed_over.append(element.tag)
    return sheet


def _shape(tree: Tree, sheet: Sheet, element: Element) -> Shape | None:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    label, degrees = element.attrib["label"], float(element.get("rotation", 0))
    match element.tag:
        case "box":
            return shapes.rectangle(label, numbers("xtl", "ytl", "xbr", "ybr"), degrees)
        case "polygon":
            return shapes.polygon(label, list(map(float, re.split("[,;]", element.attrib["points"]))))
        case "ellipse":
            return shapes.ellipse(label, numbers("cx", "cy"), numbers("rx", "ry"), degrees)
        case "mask":  # Runs along the rows of its box, outside first.
            left, top, width, height = map(int, numbers("left", "top", "width", "height"))
            runs = [int(run) for run in element.attrib["rle"].split(",")]
            if sum(runs) != width * height or sum(runs) > tree.context.max_pixels:
                raise ValueError("a mask's runs do not fill its box")
            inside = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
            return shapes.bitmap(label, inside, (left, top), shapes.canvas(sheet.frame, tree.context.max_pixels))
    return None
