"""Tables with a row for each box, or for each mask as runs of pixels."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.formats import grids, table_files
from treadle.data.formats.label_tables import LABEL_COLUMNS
from treadle.data.formats.objects import Gatherer
from treadle.data.formats.tables import SampleTable, Subjects
from treadle.data.reading import documents
from treadle.data.reading.choice import MisfitError
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, fold_case
from treadle.data.sources import images
from treadle.data.sources.images import DamagedImageError, Decoder, Size
from treadle.data.structures import outlines
from treadle.data.structures.boxes import SHARES, Box, Objects
from treadle.messages import some

# Spaces, dashes and underscores in a column's name do not count.
CORNERS = [names.split() for names in ("xmin ymin xmax ymax", "x1 y1 x2 y2", "left top right bottom", "x0 y0 x1 y1",
                                       "xtl ytl xbr ybr", "minx miny maxx maxy")]  # fmt: skip
CENTRES = [["xcenter", "ycenter"], ["centerx", "centery"], ["xcentre", "ycentre"], ["cx", "cy"], ["xc", "yc"]]
STARTS = [["x", "y"], ["xmin", "ymin"], ["left", "top"], ["x1", "y1"]]
SIDES = [["w", "h"], ["bboxwidth", "bboxheight"], ["boxwidth", "boxheight"], ["width", "height"]]
LISTED = ("bbox", "box", "objects")
RUNS = ("encodedpixels", "rle", "rlemask", "maskrle", "encoding", "segmentation", "annotation")
NAMES = (*LABEL_COLUMNS[:3], "classname", "labelname", "categoryname", *LABEL_COLUMNS[3:], "name", "type", "species")
ONE_CLASS = "object"
MASKS_PROBED = 8
# makesense.ai wrote no header: the class, x, y, width and height, then the picture with its width and height.
MAKE_SENSE = ["1", "2", "3", "4", "5", "7", "8"]

Row = tuple[list[Box], list[bytes]]
Rows = Iterator[Callable[[], Row]]
"""For each row, what parses it."""


def boxes(tree: Tree) -> Dataset[Objects] | None:
    unnamed: list[Path] = []

    def suits(table: SampleTable) -> bool:
        if not table.has_header and len(_number_columns(table)) >= 4:
            unnamed.append(table.path)
        return _box_columns(table) is not None

    dataset = _read(tree, "table of boxes", suits, _box_rows)
    if dataset is None and unnamed:
        raise MisfitError(f"{unnamed[0]} has no header. Add one, such as image,label,xmin,ymin,xmax,ymax.")
    return dataset


def runs(tree: Tree) -> Dataset[Objects] | None:
    return _read(tree, "table of run lengths", lambda table: _runs_column(table) is not None, _run_rows)


def _read(
    tree: Tree, layout: str, suits: Callable[[SampleTable], bool], rows_of: Callable[[Tree, SampleTable], Rows]
) -> Dataset[Objects] | None:
    if not (found := table_files.find(Subjects(tree), suits)):
        return None
    gatherer = Gatherer(tree, layout)
    for split, table in found:
        pictures: defaultdict[str, Row] = defaultdict(lambda: ([], []))
        for location, line, parse in zip(table.locations(), table.lines, rows_of(tree, table), strict=True):
            gathered_boxes, gathered_outlines = pictures[location]
            with tree.dropping_shape(Path(location), f"{table.path}, line {line}"):
                row_boxes, row_outlines = parse()
                gathered_boxes += row_boxes
                gathered_outlines += row_outlines
        extent = max((abs(value) for boxes, _ in pictures.values() for box in boxes for value in box[1:5]), default=0)
        frames = dict.fromkeys(pictures, SHARES) if 0 < extent < 1.5 else _frames(table)
        for location, (own_boxes, drawn) in pictures.items():
            objects = Objects(tuple(own_boxes), frames.get(location), tuple(drawn))
            gatherer.add(split or tree.split_of(Path(location)), Path(location), objects, table.path)
    return gatherer.dataset()


def _frames(table: SampleTable) -> dict[str, Size]:
    """Read each row's picture size. Columns called width and height are the picture's, unless they are the box's."""
    sides = _columns(table, [["imagewidth", "imageheight"], ["width", "height"]])
    if not sides or sides[0] in (_box_columns(table) or ("", sides))[1]:
        return {}
    with suppress(ValueError, OverflowError):
        sizes = zip(*([int(float(cell)) for cell in table[side]] for side in sides), strict=True)
        return {place: size for place, size in zip(table.locations(), sizes, strict=True) if min(size) > 1}
    return {}


def _columns(table: SampleTable, choices: list[list[str]]) -> list[str]:
    for names in choices:
        found = [column for name in names if (column := table.column(name, f"bbox{name}", f"box{name}"))]
        if len(found) == len(names):
            return found
    return []


def _box_columns(table: SampleTable) -> tuple[str, list[str]] | None:
    """Return the form of the table's boxes, and their columns."""
    if corners := _columns(table, CORNERS):
        return "corners", corners
    for form, choices in (("centre", CENTRES), ("start", STARTS)):
        if (first := _columns(table, choices)) and (sides := _columns(table, SIDES)):
            return form, first + sides
    if listed := table.column(*LISTED):
        return "start", [listed]
    if table.columns == MAKE_SENSE and {*MAKE_SENSE[1:]} <= {*_number_columns(table)}:
        return "start", MAKE_SENSE[1:5]
    # keras-retinanet's has no header either: the path, four corners and the class.
    if not table.has_header and len(table.columns) == 5 and _number_columns(table) == table.columns[:4]:
        return "corners", table.columns[:4]
    return None


def _number_columns(table: SampleTable) -> list[str]:
    return [name for name in table.columns if all(re.fullmatch(r"[-\d.]*", cell) for cell in table[name])]


def _unnamed_labels(table: SampleTable) -> str:
    return table.columns[0 if table.columns == MAKE_SENSE else -1]


def _labels(tree: Tree, table: SampleTable, otherwise: str) -> list[str]:
    column = table.column(*NAMES) if table.has_header else _unnamed_labels(table)
    if column is None:
        tree.say(f"{table.path.name} has no column called label or class, so all that it marks is one class.")
        return [otherwise] * len(table)
    return grids.labels(table[column])


def _box_rows(tree: Tree, table: SampleTable) -> Rows:
    form, columns = _box_columns(table) or ("", [])
    if form == "start":
        tree.say(f"Reading {', '.join(columns)} in {table.path.name} as the top left corner, the width and the height.")

    def parse_nested(cell: str) -> Row:
        return [_box(*entry, form) for entry in _read_nested(table, cell)], []

    def parse(label: str, *cells: str) -> Row:
        words = re.findall(r"[^\s,;|\[\]()]+", cells[0]) if len(cells) == 1 else [c.replace(",", ".") for c in cells]
        is_empty = all(grids.NO_VALUE.fullmatch(word) for word in words)  # A picture without objects.
        return [] if is_empty else [_box(label, words, form)], []

    if columns[0].casefold() == "objects":
        return (partial(parse_nested, cell) for cell in table[columns[0]])
    rows = zip(_labels(tree, table, ONE_CLASS), *(table[name] for name in columns), strict=True)
    return (partial(parse, *row) for row in rows)


def _read_nested(table: SampleTable, cell: str) -> Iterator[tuple[str, Any]]:
    """Read the objects in one cell. Hugging Face's `objects`: a list for each field, or a record for each object."""
    content = documents.parse(cell.encode() or b"[]", table.path, "metadata")
    if isinstance(content, dict):
        lists = {name: value for name, value in content.items() if isinstance(value, list)}
        content = [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    for entry in content:
        label = next((entry[name] for name in ("categories", *NAMES) if name in entry), ONE_CLASS)
        yield "" if label is None else str(label), entry["bbox"]


def _box(label: str, numbers: Any, form: str) -> Box:
    if not label or len(numbers) != 4:
        raise ValueError("a box needs a class and four numbers")
    try:
        x, y, third, fourth = (float(fold_case(str(number))) for number in numbers)
    except ValueError:
        raise ValueError(f"a box needs four numbers, and has {some(numbers)}") from None
    if form == "corners":
        return Box(label, x, y, third, fourth)
    x, y = (x - third / 2, y - fourth / 2) if form == "centre" else (x, y)
    return Box(label, x, y, x + third, y + fourth)


def _runs_column(table: SampleTable) -> str | None:
    columns = filter(None, map(table.column, RUNS))
    return next((name for name in columns if any(re.match(r"\d+ \d+", cell) for cell in table[name])), None)


def _run_rows(tree: Tree, table: SampleTable) -> Rows:
    cells = table[_runs_column(table) or ""]
    cells = ["" if grids.NO_VALUE.fullmatch(cell) or cell == "-1" else cell for cell in cells]
    order = _order(tree, [(Path(place), cell) for place, cell in zip(table.locations(), cells, strict=True) if cell])
    tree.say(f"Reading the runs in {table.path.name} {'down the columns' if order == 'F' else 'along the rows'}.")

    def parse(label: str, cell: str) -> Row:
        if cell and not (label and re.fullmatch(r"[\d\s]+", cell)):
            raise ValueError("a mask needs a class, and pairs of a start and a length")
        return ([Box(label, 0, 0, 0, 0)], [outlines.of_starts(cell, order)]) if cell else ([], [])

    return (partial(parse, *row) for row in zip(_labels(tree, table, "foreground"), cells, strict=True))


def _order(tree: Tree, masks: list[tuple[Path, str]]) -> str:
    """Find the direction in which a table's runs go.

    Most tables run down the columns. Read the wrong way, a mask falls into streaks unless its picture is square.
    """
    edges = {"F": 0, "C": 0}
    for path, cell in masks[:: 1 + len(masks) // MASKS_PROBED]:
        with suppress(DamagedImageError, ValueError, OverflowError):
            tree.disk.watch(path)
            size = Decoder(tree.context.max_pixels).measure(path, images.read(path))[1:3]
            for order in edges:
                inside = outlines.from_starts(cell, size, order)
                edges[order] += sum(int(np.diff(inside, axis=axis).sum()) for axis in (0, 1))
    return "C" if 1.5 * edges["C"] < edges["F"] else "F"
