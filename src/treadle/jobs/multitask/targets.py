"""From the text in a table's cells to what each head should output."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from treadle.data import spelling
from treadle.data.arrays import Floats
from treadle.data.formats import grids
from treadle.data.formats.grids import NO_VALUE
from treadle.data.formats.tables import SampleTable
from treadle.errors import UserError, did_you_mean
from treadle.jobkit.doubts import Column
from treadle.jobs.multitask.spec import Head, spans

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
        """Return the cell, or nothing where it is empty or says that it is."""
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
    """Parse the value where `point` is the decimal mark, and None for text that is no such number."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if not NUMBER[point].fullmatch(text) or not re.match(r"[-+]?[.,]?\d", text):
        return None
    value = float(re.sub(rf"[^\deE+\-{point}]", "", text).replace(",", "."))
    return value if math.isfinite(value) else None


def is_number(text: str) -> bool:
    return any(number(text, point) is not None for point in ".,")


def read_numbers(entries: Sequence[Entry], column: str) -> list[float]:
    """Read a column's values, NaN where empty. Each table's decimal mark is the one that suits all of its cells."""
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


def encode(heads: Sequence[Head], entries: Sequence[Entry]) -> Floats:
    """Make a row per entry with each head's columns in turn: one-hot, standardised or 0/1, and NaN where unknown."""
    return np.concatenate([_encode_head(head, entries) for head in heads], axis=1)


def as_text(heads: Sequence[Head], row: Floats) -> Iterator[str]:
    """Describe each filled cell of a row that `encode` gave."""
    for head, span in zip(heads, spans(heads), strict=True):
        if not np.isnan(values := row[span]).all():
            labels = "|".join(label for label, value in zip(head.labels, values, strict=False) if value == 1)
            yield f"{head.name} {labels if head.labels else format(round(values[0] * head.std + head.mean, 5), '.4g')}"


def columns(heads: Sequence[Head], entries: Sequence[Entry]) -> Iterator[Column]:
    """Make a column for each head, or for each of its tags."""
    for head in heads:
        encoded_cells = _encode_head(head, entries)
        if head.kind == "number":
            yield Column(head.name, encoded_cells[:, 0] * head.std + head.mean)
        elif head.kind == "class":
            yield Column(head.name, encoded_cells @ np.arange(head.width), head.labels)
        else:
            yield from (
                Column(tag, flags, ("no", "yes")) for tag, flags in zip(head.labels, encoded_cells.T, strict=True)
            )


def _encode_head(head: Head, entries: Sequence[Entry]) -> Floats:
    if head.kind == "number":
        return (np.array(read_numbers(entries, head.name))[:, None] - head.mean) / head.std
    if head.kind == "tags" and not head.separator:
        return np.array([[_flag(head, entry, column) for column in head.labels] for entry in entries])
    exact = {label: number for number, label in enumerate(head.labels)}
    numbers = {spelling.key(label): number for label, number in exact.items()} | exact
    rows = np.full((len(entries), head.width), np.nan)
    for row, entry in zip(rows, entries, strict=True):
        if cell := entry[head.name]:
            row[:] = 0
            for label in tags(cell, head.separator) if head.separator else [cell]:
                if (number := numbers.get(label, numbers.get(spelling.key(label)))) is None:
                    raise UserError(
                        f"{entry.where(head.name)}, and the model has no label {label}. Correct it, or train on that "
                        f"label too.{did_you_mean(label, head.labels)}"
                    )
                row[number] = 1
    return rows


def _flag(head: Head, entry: Entry, column: str) -> float:
    if not entry[column]:
        return np.nan
    if (flag := grids.flag(entry[column])) is None:
        raise UserError(f"{entry.where(column)}, and a tag's column holds 0 or 1. Correct it.")
    return flag if flag >= 0 else 0 if head.minus_one == "no" else np.nan
