"""Label Studio: a JSON list of tasks, in full or as JSON-MIN, or a file for each task."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from treadle.data.arrays import Floats
from treadle.data.formats.tools import shapes
from treadle.data.formats.tools.shapes import Point, Shape, Sheet
from treadle.data.reading import documents
from treadle.data.reading.index import Index, NameList
from treadle.data.reading.tree import Tree, suffix_of
from treadle.data.sources import images
from treadle.data.structures.boxes import SHARES
from treadle.data.structures.keypoints import HIDDEN, VISIBLE
from treadle.data.structures.outlines import Flags

NAME = "Label Studio"
SIGN = re.compile(r'"result"\s*:\s*\[|"(annotation_id|from_name|rectanglelabels|polygonlabels|brushlabels)"\s*:')
UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")
BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")
# A person who corrects an outline may leave its rectangle as it was.
LEAST_INSIDE = 0.6

Json = dict[str, Any]


def sheets(tree: Tree) -> Iterator[Sheet]:
    index = None
    for path in (path for path in tree.candidates(".json") if SIGN.search(tree.disk.glimpse(path))):
        content = documents.json(tree, path, NAME, list[Json] | Json)
        tasks, index = content if isinstance(content, list) else [content], index or Index(tree, tree.pictures)
        with documents.interpreting(path, NAME):
            names, split = [_picture_name(index, task) for task in tasks], tree.split_annotated_by(path)
            for task, name, picture in zip(tasks, names, index.find(NameList(names, path, split)), strict=True):
                if not isinstance(picture, Path):
                    tree.skip(path.parent / name.rpartition("/")[2], f"it is listed in {path.name}, but {picture}")
                    continue
                task_split = split or tree.split_of(picture)
                made = [_sheet(tree, Sheet(picture, path, task_split, None), results) for results in _annotations(task)]
                if not made or any(other != made[0] for other in made):
                    problem = "several annotations that differ, and none is the ground truth" if made else "none"
                    tree.skip(picture, f"of annotations in {path.name}, it has {problem}")
                else:
                    yield made[0]


def _picture_name(index: Index, task: Json) -> str:
    """Return a task's picture name.

    From a URL, or from the name of an upload, before which Label Studio puts eight digits of its own.
    """
    data = task.get("data") or task.get("task", {}).get("data") or task
    urls = (unquote(re.sub(r"\?(?!d=).*", "", url).replace("?d=", "")) for url in data.values() if isinstance(url, str))
    if (name := next((url for url in urls if suffix_of(url) in images.SUFFIXES), None)) is None:
        raise ValueError(f"task {task.get('id')} names no image")
    name = re.sub(r"^/data/(upload/\d+|local-files)/", "", name)
    return name if index.knows(name) else UPLOAD_PREFIX.sub("", f"/{name}")


def _annotations(task: Json) -> list[list[Json]]:
    """Return the results of each annotation that counts. Predictions are no annotations."""
    if "data" not in task and "result" not in task:
        return [list(_of_minimal(task))] if task.get("annotation_id", True) else []
    annotations = [task] if "result" in task else task.get("annotations") or task.get("completions") or []
    annotations = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    return [annotation["result"] for annotation in [a for a in annotations if a.get("ground_truth")] or annotations]


def _of_minimal(task: Json) -> Iterator[Json]:
    for name, content in task.items():
        for value in content if isinstance(content, list) else [content]:
            if isinstance(value, dict):
                yield value | {"from_name": name, "value": value}
            elif name not in BOOKKEEPING and suffix_of(str(value).partition("?X")[0]) not in images.SUFFIXES:
                yield {"from_name": name, "value": {"choices": [value]}}


def _sheet(tree: Tree, sheet: Sheet, results: list[Json]) -> Sheet:
    # A region and its label, or a choice about it, are results with one id.
    regions: dict[object, Json] = {}
    for number, result in enumerate(results):
        value = result.get("value") or {}
        if value.keys() & {"x", "points", "rle"}:
            sheet.frame = shapes.frame_of(result.get("original_width"), result.get("original_height")) or SHARES
            regions.setdefault(result.get("id") or number, {}).update(value, parent=result.get("parentID"))
        elif (tag := _tag(value)) is not None and result.get("id") not in regions:
            sheet.tags[result.get("from_name", "label")] = tag
    place_of: dict[object, int] = {}
    points: list[tuple[object, Point]] = []
    for key, value in regions.items():
        labels = next((names for name, names in value.items() if name.endswith("labels")), None) or []
        with tree.dropping_shape(sheet.picture, f"{sheet.source}, on {sheet.picture.name}"):
            made = [_shape(tree, sheet, str(label), value) for label in labels]
            if not made:
                sheet.passed_over.append("region without a label")
            elif None in made:  # Without a parent, a point is of the shape before it.
                points.append((value["parent"] or next(reversed(place_of), None), _point(sheet, labels[0], value)))
            else:
                place_of[key] = len(sheet.shapes)
                sheet.shapes += filter(None, made)
    for owner, point in points:
        if (place := place_of.get(owner)) is None:
            sheet.passed_over.append("point")
        else:
            sheet.shapes[place] = sheet.shapes[place]._replace(points=(*sheet.shapes[place].points, point))
    sheet.shapes = sorted(_group_by_rectangles(sheet.shapes))
    return sheet


def _point(sheet: Sheet, name: object, value: Json) -> Point:
    x, y = np.multiply([value["x"], value["y"]], np.divide(sheet.frame or SHARES, 100)).tolist()
    return Point(str(name), x, y, HIDDEN if value.get("hidden") else VISIBLE)


def _group_by_rectangles(drawn: list[Shape]) -> list[Shape]:
    """Group each outline with a rectangle of its class around it: the last one before it, or else the first after.

    Label Studio's converter writes an object as a rectangle followed by its outlines, with nothing that joins them.
    """
    rectangles = [place for place, shape in enumerate(drawn) if shape.is_rectangle]
    grouped = list(drawn)
    for place, shape in enumerate(drawn):
        around = [] if shape.is_rectangle else [other for other in rectangles if _surrounds(drawn[other], shape)]
        if around:
            owner = max((other for other in around if other < place), default=around[0])
            group = str(drawn[owner].box)
            grouped[place], grouped[owner] = shape._replace(group=group), drawn[owner]._replace(group=group)
    return grouped


def _surrounds(rectangle: Shape, shape: Shape) -> bool:
    outer, inner = (np.reshape(each.box[1:5], (2, 2)) for each in (rectangle, shape))
    shared = (np.minimum(outer[1], inner[1]) - np.maximum(outer[0], inner[0])).clip(min=0).prod()
    return rectangle.box.label == shape.box.label and bool(shared >= LEAST_INSIDE * (inner[1] - inner[0]).prod())


def _tag(value: Json) -> object:
    if "taxonomy" in value:
        return [steps[-1] for steps in value["taxonomy"]]
    return next((value[kind] for kind in ("choices", "number", "rating") if kind in value), None)


def _shape(tree: Tree, sheet: Sheet, label: str, value: Json) -> Shape | None:
    """Read one result as a shape. Lengths are in hundredths of the picture's sides."""

    def numbers(*names: str) -> Floats:
        return np.array([value[name] for name in names], np.float64)

    scale, degrees = np.divide(sheet.frame or SHARES, 100), float(value.get("rotation") or 0)
    if "rle" in value:
        frame = shapes.canvas(sheet.frame, tree.context.max_pixels)
        return shapes.bitmap(label, _decode_brush(bytes(value["rle"]), frame), (0, 0), frame)
    if "points" in value:
        return shapes.polygon(label, np.array(value["points"], np.float64) * scale)
    corner = numbers("x", "y")
    if "radiusX" in value:
        return shapes.ellipse(label, corner * scale, numbers("radiusX", "radiusY") * scale, degrees)
    if "height" in value:
        corners = [*corner * scale, *(corner + numbers("width", "height")) * scale]
        return shapes.rectangle(label, corners, degrees, about_corner=True)
    return None


def _decode_brush(packed: bytes, frame: images.Size) -> Flags:
    """Decode a brush's mask.

    A stream of bits: the count and width of the RGBA values, four widths for lengths, and then the runs.
    """
    bits, position = f"{int.from_bytes(packed):0{8 * len(packed)}b}", 0

    def take(width: int) -> int:
        nonlocal position
        position += width
        return int(bits[position - width : position], 2)

    if (total := take(32)) != 4 * frame[0] * frame[1]:
        raise ValueError("a brush stroke is not of its image's size")
    value_width, length_widths = take(5) + 1, [take(4) + 1 for _ in range(4)]
    values, start = np.zeros(total, np.uint8), 0
    while start < total:
        repeats, length = take(1), take(length_widths[take(2)]) + 1
        values[start : start + length] = take(value_width) if repeats else [take(value_width) for _ in range(length)]
        start += length
    alpha = values[3::4].reshape(frame[::-1])
    return alpha > alpha.max() // 2
