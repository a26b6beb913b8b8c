"""Files that list a segmentation dataset's classes, with or without their colours."""

import re
from dataclasses import replace
from pathlib import Path

from treadle.data import spelling
from treadle.data.formats import voc
from treadle.data.reading.tree import Tree, nearest_to
from treadle.data.structures.masks import Legend, colour, shown
from treadle.errors import UserError
from treadle.messages import some

FILES = (
    "class_dict.csv", "class_dict_seg.csv", "label_colors.txt", "labelmap.txt", "colors.txt", "colors.csv",
    "classes.csv", "_classes.csv", "classes.txt", "class_names.txt", "labels.txt",
)  # fmt: skip
# labelme lists this beside the classes, and draws it in this colour, as Pascal VOC does.
IGNORE_NAME = "__ignore__"
VOC_BORDER = colour(224, 224, 192)
COLUMN_NAMES = {
    **dict.fromkeys(["name", "class", "label", "class_name"], "name"),
    **{word: word[0] for word in ("r", "g", "b", "red", "green", "blue")},
    "id": "id",
}
CITYSCAPES_IDS = {
    "road": 7, "sidewalk": 8, "building": 11, "wall": 12, "fence": 13, "pole": 17, "traffic light": 19,
    "traffic sign": 20, "vegetation": 21, "terrain": 22, "sky": 23, "person": 24, "rider": 25, "car": 26,
    "truck": 27, "bus": 28, "train": 31, "motorcycle": 32, "bicycle": 33,
}  # fmt: skip
CITYSCAPES = Legend(
    tuple(CITYSCAPES_IDS),
    tuple((number,) for number in CITYSCAPES_IDS.values()),
    tuple(sorted(set(range(34)) - set(CITYSCAPES_IDS.values()))),
)
PASCAL = Legend(
    voc.CLASSES,
    tuple((number, colour(*voc.palette_colour(number))) for number in range(len(voc.CLASSES))),
    (VOC_BORDER,),
)
ADE_CLASSES, ADE_LIST = 150, "objectinfo150"


def recognise(tree: Tree, photos: list[Path], is_voc: bool, is_cityscapes: bool) -> tuple[str, Legend | None]:
    """Return the layout's name, and its classes if it is a dataset that is known by sight."""
    if is_cityscapes:
        return "Cityscapes", CITYSCAPES
    listed = Finder(tree).lists
    if is_voc:
        # Other data borrows VOC's layout, but not its classes, nor file names such as 2007_000032.
        is_pascal = all(re.fullmatch(r"20(0[7-9]|1[0-2])_\d{6}", path.stem) for path in photos)
        return "Pascal VOC", PASCAL if is_pascal and not listed else None
    tables = [path for path in tree.with_suffix(".txt", ".csv") if path.stem.casefold() == ADE_LIST]
    if tables or all(re.match(r"ADE_(train|val|test)_\d+$", path.stem) for path in photos):
        return "ADE20K", _ade20k(tree, tables, listed)
    return "images and masks", None


def _ade20k(tree: Tree, tables: list[Path], listed: list[Path]) -> Legend | None:
    """Read ADE20K's classes. Its ids count from 1, and 0 is unlabelled."""
    names = {number: str(number) for number in range(1, ADE_CLASSES + 1)}
    if tables:  # An id, three or four figures, and names that mean the same.
        rows = (re.fullmatch(r'(\d+)(?:[\s,]+[\d.]+)*[\s,]+"?(.+?)"?', line) for line in tree.lines(tables[0]))
        names = {int(row[1]): row[2] for row in rows if row}
        firsts = [re.split("[,;]", name)[0] for name in names.values()]
        names = {n: first if firsts.count(first) == 1 else names[n] for n, first in zip(names, firsts, strict=True)}
    elif listed:
        listed_legend = read(tree, listed[0])
        if len(listed_legend.names) != ADE_CLASSES:
            return listed_legend
        names = dict(enumerate(listed_legend.names, 1))
    legend = Legend(tuple(names.values()), tuple((number,) for number in names), (0,))
    return _check(legend, tables[0]) if tables else legend


class Finder:
    """The list of classes that holds for a mask: the one nearest to it."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        lists = (path for path in tree.with_suffix(".txt", ".csv") if path.name.lower() in FILES)
        self.lists = sorted(lists, key=lambda path: (len(path.parts), FILES.index(path.name.lower())))
        self._by_folder: dict[Path, Legend | None] = {}

    def of(self, mask: Path) -> Legend | None:
        if mask.parent not in self._by_folder:
            nearest = {path.parent: path for path in reversed(nearest_to(mask.parent, self.lists))}.values()
            if len(found := {read(self._tree, path) for path in nearest}) > 1:
                raise UserError(
                    f"{mask.parent} has no list of classes, and {some([*nearest])} differ. Copy the right one there."
                )
            self._by_folder[mask.parent] = next(iter(found), None)
        return self._by_folder[mask.parent]


def read(tree: Tree, path: Path) -> Legend:
    """Read a file of classes.

    Each line is a name, with an id, or a colour as three numbers or #rrggbb, or both, or neither.
    """
    lines = [line for line in tree.lines(path) if re.search(r"\w", line) and line != IGNORE_NAME]
    if rows := _under_header(lines, path):
        return _legend(rows, path)
    # Where most lines have numbers, one without is a title or a header.
    numbered = [(name, numbers) for name, numbers in map(_row, lines) if name and numbers]
    if numbered and 2 * len(numbered) >= len(lines):
        return _legend(numbered, path)
    names = [line.strip(",;\t ") for line in lines]
    if path.suffix.lower() == ".csv" and names and names[0].casefold() in COLUMN_NAMES:
        names.pop(0)
    return _check(Legend.numbered(tuple(names), (VOC_BORDER,)), path)


def _under_header(lines: list[str], path: Path) -> list[tuple[str, list[int]]]:
    """Return the rows of a table whose header names its red, green and blue columns, which may stand in any order."""
    table = [[cell.strip(' "') for cell in re.split(r"[,;\t]", line)] for line in lines]
    for start, cells in enumerate(table, 1):
        header = [COLUMN_NAMES.get(cell.casefold(), "") for cell in cells]
        if {"name", "r", "g", "b"} <= set(header):
            wanted = [name for name in ("id", "r", "g", "b") if name in header]
            rows = (dict(zip(header, row, strict=False)) for row in table[start:])
            try:
                return [(row["name"], [int(float(row[name])) for name in wanted]) for row in rows]
            except (KeyError, ValueError, OverflowError):
                raise UserError(f"{path}: each class needs a name, and a number for each of r, g and b.") from None
    return []


def _row(line: str) -> tuple[str, list[int]]:
    line = re.sub(r"#([0-9a-fA-F]{6})\b", lambda match: ",".join(map(str, bytes.fromhex(match[1]))), line)
    words = [word for word in re.split(r'[\s,;:"()\[\]]+', line) if word]
    numbers = [int(word) for word in words if word.isdigit()]
    if len(numbers) < 3 and not line[0].isdigit() and not re.search(r"[,;:\t].*\d", line):
        return line, []  # "class 2" is a name.
    cells = [cell.strip(' "') for cell in re.split(r"[,;:\t]", line)]
    # A name that has a cell to itself keeps its own digits.
    if len(numbers) in (2, 4, 5) and (named := [c for c in cells if re.search(r"[^\d\s]", c) and not c[0].isdigit()]):
        return named[0], [int(word) for cell in cells if cell not in named for word in cell.split() if word.isdigit()]
    return " ".join(word for word in words if not word.isdigit()), numbers


def _legend(rows: list[tuple[str, list[int]]], path: Path) -> Legend:
    values = []
    for position, (name, numbers) in enumerate(rows):
        if len(numbers) not in (1, 3, 4) or max(numbers[-3:] if len(numbers) > 1 else [0]) > 255:
            raise UserError(f"{path}: {name} needs an id, or a colour of three numbers up to 255, or both.")
        own_id = position if len(numbers) == 3 else numbers[0]
        values.append((own_id, colour(*numbers[-3:])) if len(numbers) > 1 else (own_id,))
    return _check(Legend(tuple(name for name, _ in rows), tuple(values), (VOC_BORDER,)), path)


def _check(legend: Legend, path: Path) -> Legend:
    legend = replace(legend, names=tuple(map(spelling.clean, legend.names)))
    if not legend.names or len(set(legend.names)) < len(legend.names):
        raise UserError(f"{path} should list each class once, one a line.")
    meanings: dict[int, str] = {}
    for name, value in (
        (name, value) for name, values in zip(legend.names, legend.values, strict=True) for value in values
    ):
        if meanings.setdefault(value, name) != name:
            raise UserError(f"{path} gives both {meanings[value]} and {name} {shown(value)}. Give each its own.")
    return legend
