"""A labelling tool's export as objects, or as a table of its tags."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.dtypes import StringDType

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
from treadle.data.structures import outlines
from treadle.data.structures.boxes import Box, Objects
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
        for kind in sheet.passed_over + [shape.box.label for shape in sheet.shapes if shape not in kept]:
            tree.note(sheet.picture, f"{kind} left out, which is no object with an area")
        if as_masks and any(shape.is_rectangle for shape in kept):
            tree.note(sheet.picture, "rectangle filled with its class")
        if wanted == "outlines":
            kept = [shape._replace(polygons=[]) if shape.is_rectangle else shape for shape in kept]
        boxes, drawn = zip(*_merge(kept), strict=True) if kept else ((), ())
        gatherer.add(sheet.split, sheet.picture, Objects(boxes, sheet.frame, drawn), sheet.source)
        has_shapes, is_empty = has_shapes or bool(kept), False
    if not has_shapes and not (is_empty and tree.ledger.skipped):
        return None
    tree.say(f"Reading {tool.NAME} annotations.")
    return gatherer.dataset()


def _merge(shapes: Iterable[Shape]) -> Iterator[tuple[Box, bytes]]:
    groups: defaultdict[object, list[Shape]] = defaultdict(list)
    for number, shape in enumerate(shapes):
        groups[(shape.box.label, shape.group) if shape.group and not shape.pixels else number].append(shape)
    for parts in groups.values():
        corners = np.array([part.box[1:5] for part in parts])
        box = Box(parts[0].box.label, *corners[:, :2].min(axis=0).tolist(), *corners[:, 2:].max(axis=0).tolist())
        yield box, parts[0].pixels or outlines.of_polygons([polygon for part in parts for polygon in part.polygons])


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
