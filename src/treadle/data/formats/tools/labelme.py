"""labelme: a JSON file for each picture, which may hold the picture too."""

import base64
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.formats.tools import shapes
from treadle.data.formats.tools.shapes import Shape, Sheet
from treadle.data.reading import documents
from treadle.data.reading.index import Index
from treadle.data.reading.tree import Tree
from treadle.data.sources.images import Decoder
from treadle.errors import UserError

NAME = "labelme"
SIGN = re.compile(r'"(shapes|imagePath)"\s*:')


def sheets(tree: Tree) -> Iterator[Sheet]:
    paths = [path for path in tree.candidates(".json") if SIGN.search(tree.disk.glimpse(path))]
    # Read twice, because the pictures inside would not all fit in memory.
    inner_names = dict.fromkeys(paths, "")
    for path in paths:
        with suppress(UserError):  # It is named below.
            inner_names[path] = str(_content(tree, path).get("imagePath") or "")
    found = Index(tree, tree.pictures).for_named_sidecars(inner_names) if paths else {}
    for path, picture in found.items():
        with tree.skipping(picture if isinstance(picture, Path) else path), documents.interpreting(path, NAME):
            content = _content(tree, path)
            if not isinstance(picture, Path) and content.get("imageData"):
                picture = tree.unpack(path, "image.png", base64.b64decode(content["imageData"]))
            if isinstance(picture, Path):
                yield _sheet(tree, path, picture, content)
            else:
                picture.skip_sidecar(tree, path)


def _content(tree: Tree, path: Path) -> dict[str, Any]:
    return documents.json(tree, path, NAME, dict[str, Any])


def _sheet(tree: Tree, path: Path, picture: Path, content: dict[str, Any]) -> Sheet:
    frame = shapes.frame_of(content.get("imageWidth"), content.get("imageHeight"))
    sheet = Sheet(picture, path, tree.split_of(picture), frame, tags=dict(content.get("flags") or {}))
    for entry in content["shapes"]:
        with tree.dropping_shape(picture, f"{path} is not a valid {NAME} file"):
            kind, group = entry.get("shape_type") or "polygon", entry.get("group_id")
            if shape := _shape(tree, sheet, kind, entry):
                sheet.shapes.append(shape._replace(group="" if group is None else str(group)))
            else:
                sheet.passed_over.append(kind)
    return sheet


def _shape(tree: Tree, sheet: Sheet, kind: str, entry: dict[str, Any]) -> Shape | None:
    label, points = str(entry["label"] or ""), entry["points"]
    match kind:
        case "rectangle":  # From either corner, and X-AnyLabeling writes all four.
            return shapes.rectangle(label, shapes.polygon(label, points).box[1:5])
        case "polygon" | "rotation" | "oriented_rectangle":
            return shapes.polygon(label, points)
        case "circle":
            return shapes.ellipse(label, points[0], [math.dist(*points)] * 2)
        case "mask":
            with Decoder(tree.context.max_pixels).opened(sheet.source, base64.b64decode(entry["mask"])) as image:
                patch = np.asarray(image.convert("L")) > 0
            corner, frame = (int(points[0][0]), int(points[0][1])), shapes.canvas(sheet.frame, tree.context.max_pixels)
            return shapes.bitmap(label, patch, corner, frame)
    return None
