"""A labelling tool's export as objects, or as a table of its tags."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.dtypes import StringDType

from treadle.data import spelling
from treadle.data.formats import grids
from treadle.data.formats.objects import Gatherer, Wanted
from treadle.data.formats.table_files import SplitTables
from treadle.data.formats.tables import SampleTable
from treadle.data.formats.tools import cvat, label_studio, labelme
from treadle.data.formats.tools.shapes import Shape, Sheet
from treadle.data.listing import OnDisk
from treadle.data.reading.choice import MisfitError
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset
from treadle.data.sources.images import Size
from treadle.data.structures import keypoints, outlines
from treadle.data.structures.boxes import Box, Objects
from treadle.data.structures.keypoints import Skeleton
from treadle.errors import UserError

# labelme's names for what is no object.
IGNORE, BACKGROUND = "__ignore__", "_background_"


class Tool(Protocol):
    NAME: str

    def sheets(self, tree: Tree) -> Iterator[Sheet]: ...


TOOLS: dict[str, Tool] = {"labelme": labelme, "cvat": cvat, "label-studio": label_studio}


def objects(tree: Tree, tool: Tool, as_masks: bool = False, wanted: Wanted = "boxes") -> Dataset[Objects] | None:
    gatherer, has_shapes, is_empty = Gatherer(tree, tool.NAME), False, True
    for sheet in tool.sheets(tree):
        kept = [shape for shape in sheet.shapes if as_masks or shape.box.label not in (IGNORE, BACKGROUND)]
        points = ["point" for shape in kept for _ in shape.points]
        for kind in sheet.passed_over + points + [shape.box.label for shape in sheet.shapes if shape not in kept]:
            tree.note(sheet.picture, f"{kind} left out, which is no object with an area")
        groups = _group(kept)
        if as_masks and any(all(part.is_rectangle for part in parts) for parts in groups):
            tree.note(sheet.picture, "rectangle filled with its class")
        boxes = tuple(map(_box_around, groups))
        drawn = tuple(_outline(parts, sheet.frame, fills_rectangles=wanted != "outlines") for parts in groups)
        gatherer.add(sheet.split, sheet.picture, Objects(boxes, sheet.frame, drawn), sheet.source)
        has_shapes, is_empty = has_shapes or bool(kept), False
    if not has_shapes and not (is_empty and tree.ledger.skipped) and not tree.ledger.oddities:
        return None
    tree.say(f"Reading {tool.NAME} annotations.")
    return gatherer.dataset()


def poses(tree: Tree, tool: Tool) -> Dataset[Objects] | None:
    """Read shapes with their points. Points that only repeat their object's class are known by their order."""
    sheets = list(tool.sheets(tree))
    jointed = [shape for sheet in sheets for shape in sheet.shapes if shape.points]
    if not jointed:
        return None
    by_order = all(point.name == shape.box.label for shape in jointed for point in shape.points)
    if by_order:
        names = keypoints.number_points(statistics.mode(len(shape.points) for shape in jointed))
    else:
        names = tuple(sorted({point.name for shape in jointed for point in shape.points}))
    skeleton, gatherer = Skeleton.stated(names, partial(tree.note, tree.source)), Gatherer(tree, tool.NAME)
    for sheet in sheets:
        boxes, points = [], []
        for shape in sheet.shapes:
            with tree.dropping_shape(sheet.picture, f"{sheet.source}, on {sheet.picture.name}"):
                points.append(_pack_points(shape, names, by_order))
                boxes.append(shape.box)
        found = Objects(tuple(boxes), sheet.frame, points=tuple(points), skeleton=skeleton)
        gatherer.add(sheet.split, sheet.picture, found, sheet.source)
    tree.say(f"Reading {tool.NAME} annotations.")
    return gatherer.dataset()


def _pack_points(shape: Shape, names: tuple[str, ...], by_order: bool) -> bytes:
    places = range(len(shape.points)) if by_order else [names.index(point.name) for point in shape.points]
    if len(set(places)) < len(places) or (by_order and len(places) not in (0, len(names))):
        raise ValueError(f"an object does not have each of the {len(names)} keypoints once")
    packed = np.zeros((len(names), 3), np.float32)
    packed[places] = np.reshape([point[1:] for point in shape.points], (-1, 3))
    return packed.tobytes()


def _group(shapes: Iterable[Shape]) -> list[list[Shape]]:
    """Gather the parts of each object."""
    groups: defaultdict[object, list[Shape]] = defaultdict(list)
    for number, shape in enumerate(shapes):
        groups[(spelling.key(shape.box.label), shape.group) if shape.group else number].append(shape)
    return list(groups.values())


def _box_around(parts: list[Shape]) -> Box:
    corners = np.array([part.box[1:5] for part in parts])
    return Box(parts[0].box.label, *corners[:, :2].min(axis=0).tolist(), *corners[:, 2:].max(axis=0).tolist())


def _outline(parts: list[Shape], frame: Size | None, fills_rectangles: bool) -> bytes:
    """Join the parts' outlines. A rectangle that is grouped with another kind of shape is only that one's box."""
    drawn = [part for part in parts if not part.is_rectangle] or parts * fills_rectangles
    polygons = outlines.of_polygons([polygon for part in drawn for polygon in part.polygons])
    bitmaps = [part.pixels for part in drawn if part.pixels]
    if not bitmaps or frame is None:
        return polygons
    regions = filter(None, (outlines.region(outline, frame) for outline in (polygons, *bitmaps)))
    return outlines.of_region(outlines.union(list(regions)))


def tags(tree: Tree, tool: Tool) -> SplitTables:
    """Make a table for each split, with a row for each picture. Nothing where no picture has a tag."""
    try:
        sheets = [(sheet.split, sheet.picture, sheet.source, sheet.tags) for sheet in tool.sheets(tree)]
    except UserError as error:  # Most exports have only shapes, and then say nothing against class folders.
        raise MisfitError(*error.args) from None
    columns = list(dict.fromkeys(column for *_, sheet_tags in sheets for column in sheet_tags))
    by_split: defaultdict[str, list[tuple[Path, Path, list[str]]]] = defaultdict(list)
    for split, picture, source, row_tags in sheets if columns else ():
        by_split[split].append((picture, source, [grids.as_text(row_tags.get(column)) for column in columns]))
    return [(split, _table(tree, columns, rows)) for split, rows in by_split.items()]


def _table(tree: Tree, columns: list[str], rows: list[tuple[Path, Path, list[str]]]) -> SampleTable:
    files, places = OnDisk(), np.arange(len(rows), dtype=np.int32)
    for picture, *_ in rows:
        files.append(tree.name(picture), picture)
    cells = np.array([row_cells for *_, row_cells in rows], StringDType())
    source = rows[0][1] if rows[0][1] == rows[-1][1] else rows[0][1].with_stem("*")
    return SampleTable(source, columns, cells, places + np.int64(1), files, places, typed=True)
