"""Files that list a segmentation dataset's classes, with or without their colours."""

import re
from pathlib import Path

from treadle.data.formats.tree import Tree, lines_of
from treadle.data.structures.masks import Legend, colour
from treadle.errors import UserError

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


def find(tree: Tree) -> Legend | None:
    path = tree.named(*FILES)
    return read(path) if path else None


def read(path: Path) -> Legend:
    """Each line is a name, with an id, or a colour as three numbers or #rrggbb, or both, or neither."""
    lines = [line for line in lines_of(path) if re.search(r"\w", line) and line != IGNORE_NAME]
    if rows := _under_header(lines, path):
        return _legend(rows, path)
    # Where most lines have numbers, one without is a title or a header.
    numbered = [(name, numbers) for name, numbers in map(_row, lines) if name and numbers]
    if numbered and 2 * len(numbered) >= len(lines):
        return _legend(numbered, path)
    names = [line.strip(",;\t ") for line in lines]
    if path.suffix.lower() == ".csv" and names and names[0].casefold() in COLUMN_NAMES:
        names.pop(0)
    return _checked(Legend.numbered(tuple(names), (VOC_BORDER,)), path)


def _under_header(lines: list[str], path: Path) -> list[tuple[str, list[int]]]:
    """The rows of a table whose header names its red, green and blue columns, which may stand in any order."""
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
    return _checked(Legend(tuple(name for name, _ in rows), tuple(values), (VOC_BORDER,)), path)


def _checked(legend: Legend, path: Path) -> Legend:
    if not legend.names or len(set(legend.names)) < len(legend.names):
        raise UserError(f"{path} should list each class once, one a line.")
    return legend
