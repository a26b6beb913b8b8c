"""What the text in a table's cells means."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from treadle.data.formats.tables import SampleTable
from treadle.data.formats.values import NO_VALUE
from treadle.errors import UserError

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null"])
TAG_SEPARATORS = "|;,"
# A mark before exactly three digits may be a decimal one or may group thousands.
EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
NUMBER = {
    point: re.compile(
        rf"[-+]?(\d+|[1-9]\d{{0,2}}([{group} '\xa0\u202f]\d{{3}})+)?([{point}]\d*)?(e[-+]?\d+)?", re.IGNORECASE
    )
    for point, group in (".,", ",.")
}


@dataclass(frozen=True, slots=True)
class Entry:
    """A row's cells by their column's name in lower case, with where it stands and its table's names and delimiter."""

    cells: dict[str, str]
    table: Path
    line: int
    columns: tuple[str, ...]
    delimiter: str

    def __getitem__(self, column: str) -> str:
        """The cell, or nothing where it is empty or says that it is."""
        if (cell := self.cells.get(column.casefold())) is None:
            raise UserError(f"{self.table} has no column {column}. Add it, even if it is empty.")
        return "" if cell.casefold() in MISSING or NO_VALUE.fullmatch(cell) else cell

    def where(self, column: str) -> str:
        return f"{self.table}, line {self.line}: {column} is {self[column]!r}"


@dataclass(frozen=True, eq=False)
class Entries:
    """Rows of tables, which stay in their arrays. `rows` has the number of each one's table, and its number there."""

    tables: tuple[SampleTable, ...]
    rows: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Entry:
        number, row = self.rows[index].tolist()
        table = self.tables[number]
        cells = dict(zip(map(str.casefold, table.columns), table.cells[row].tolist(), strict=True))
        return Entry(cells, table.path, int(table.lines[row]), tuple(table.columns), table.delimiter)


def number(text: str, point: str) -> float | None:
    """The value where `point` is the decimal mark, and None for text that is no such number."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if not NUMBER[point].fullmatch(text) or not re.match(r"[-+]?[.,]?\d", text):
        return None
    value = float(re.sub(rf"[^\deE+\-{point}]", "", text).replace(",", "."))
    return value if math.isfinite(value) else None


def is_number(text: str) -> bool:
    return any(number(text, point) is not None for point in ".,")


def numbers(entries: Sequence[Entry], column: str) -> list[float]:
    """A column's values, NaN where empty. Each table's decimal mark is the one that suits all of its cells."""
    points = {
        table: _decimal_mark([entry for entry in entries if entry.table == table and entry[column]], column)
        for table in {entry.table for entry in entries}
    }
    values = (number(entry[column], points[entry.table]) for entry in entries)
    return [math.nan if value is None else value for value in values]


def _decimal_mark(entries: Sequence[Entry], column: str) -> str:
    for entry in entries:
        if not is_number(entry[column]):
            raise UserError(f"{entry.where(column)}, which is no number. Correct it, or pass --targets {column}:class.")
    misfits = {point: next((e for e in entries if number(e[column], point) is None), None) for point in ".,"}
    if misfits["."] and misfits[","]:
        raise UserError(
            f"{misfits['.'].where(column)}, and line {misfits[','].line} has another decimal mark. Use one."
        )
    if misfits["."] or misfits[","]:
        return "," if misfits["."] else "."
    # Both readings fit. Semicolons as delimiters go with decimal commas, and others with decimal points.
    for entry in entries:
        if EITHER_WAY.fullmatch(entry[column]) and ("," in entry[column]) != (entry.delimiter == ";"):
            raise UserError(
                f"{entry.where(column)}, whose mark may be a decimal one or may group thousands. Save the numbers "
                "without grouping, and with another count of decimals."
            )
    return "," if entries and entries[0].delimiter == ";" else "."


def tags(text: str, separator: str) -> list[str]:
    return [tag for part in text.split(separator) if (tag := part.strip())]
