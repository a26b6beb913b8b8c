"""Tables that list image files, as spreadsheets save them."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from bs4 import UnicodeDammit

from treadle.data.formats import records
from treadle.data.formats.folders import entries
from treadle.data.samples import folded, portable
from treadle.data.sources import images, recordio
from treadle.errors import UserError
from treadle.messages import count, log, some

SUFFIXES = (".csv", ".tsv", recordio.SUFFIX)
DELIMITERS = ",;\t|"
SAMPLED_CHARACTERS = 65_536


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    image: Path
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    """`columns` are those beside the paths; where the file has no header they are named by their number."""

    path: Path
    columns: list[str]
    rows: list[Row]
    delimiter: str = ","

    def column(self, *names: str) -> str | None:
        """The table's own spelling of the first of `names` that it has."""
        spellings = {column.casefold(): column for column in self.columns}
        return next((spellings[name.casefold()] for name in names if name.casefold() in spellings), None)


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return (UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or "") if content else ""


def read(path: Path) -> Table:
    """The rows that name an image. Titles, blank rows and blank columns are passed over."""
    if path.suffix.lower() == recordio.SUFFIX:
        return _of_records(path)
    text = read_text(path)
    delimiter = max(DELIMITERS, key=lambda candidate: _fitness(path, text[:SAMPLED_CHARACTERS], candidate))
    lines = _lines(path, text, delimiter)
    first = next((i for i, (_, cells) in enumerate(lines) if _is_data(cells)), None)
    if first is None:
        raise UserError(f"{path} has no row with an image's path beside its label, such as photos/1.jpg,cat.")
    path_column = next(i for i, cell in enumerate(lines[first][1]) if _names_image(cell))
    headers = [cells for _, cells in lines[:first] if sum(map(bool, cells)) > 1 and _cell(cells, path_column)]
    names = headers[-1] if headers else [str(i + 1) if cell else "" for i, cell in enumerate(lines[first][1])]
    columns = {i: name for i, name in enumerate(names) if name and i != path_column}
    if len(set(columns.values())) < len(columns):
        raise UserError(f"{path} has two columns of one name. Rename one.")

    finder = _Finder(path)
    rows, pathless = [], []
    for line, cells in lines[first:]:
        if any(cells[max(path_column, *columns, 0) + 1 :]):
            raise UserError(
                f"{path}, line {line}, has more cells than the header. Quote values that hold {delimiter!r}."
            )
        image = finder.find(written := _cell(cells, path_column))
        if _names_image(written) or image.is_file():  # Not so for a row of totals, or a repeated header.
            rows.append(Row(line, image, {name: _cell(cells, i) for i, name in columns.items()}))
        else:
            pathless.append(line)
    if pathless:
        log.warning(
            f"{path}: ignoring {count(len(pathless), 'row')} without an image's path, on line {some(pathless)}."
        )
    if not any(row.image.is_file() for row in rows):
        raise UserError(
            f"None of the images in {path} exists, such as {rows[0].image}. Give paths relative to the table."
        )
    return Table(path, list(columns.values()), rows, delimiter)


def usual_spellings(words: Iterable[str]) -> dict[str, str]:
    """Each word's commonest letter case among them. Single letters keep theirs, as an alphabet needs."""
    counts, usual = Counter(words), dict[str, str]()
    for word in sorted(counts, key=lambda word: (-counts[word], word.swapcase())):
        usual.setdefault(folded(word), word)
    return {word: usual[folded(word)] if len(word) > 1 else word for word in counts}


def _of_records(path: Path) -> Table:
    found = records.read(path)
    cells = (dict(zip(found.columns, map(records.as_text, labels), strict=True)) for labels in found.labels)
    return Table(path, found.columns, [Row(place + 1, found.path(place), own) for place, own in enumerate(cells)])


def _lines(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        lines = [(reader.line_num, [portable(cell.strip()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Save it as CSV.") from None
    return [(line, cells) for line, cells in lines if any(cells) and not cells[0].startswith("# ")]


def _fitness(path: Path, text: str, delimiter: str) -> tuple[int, int]:
    """How many rows the delimiter makes sense of, and into how many cells."""
    rows = [cells for _, cells in _lines(path, text, delimiter) if _is_data(cells)]
    return len(rows), min(map(len, rows), default=0)


def _is_data(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(_names_image, cells))


def _names_image(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in images.SUFFIXES


def _cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


class _Finder:
    """Finds the file that a cell means: beside the table, in `images/`, or in a folder named like the table."""

    def __init__(self, table: Path) -> None:
        self._bases = [table.parent, table.parent / "images", table.with_suffix("")]
        self._listing = lru_cache(maxsize=1024)(self._list)

    def find(self, cell: str) -> Path:
        written = Path(cell.replace("\\", "/"))
        for base in self._bases:
            if (base / written).is_file():
                return base / written
        return next(filter(None, (self._in_any_case(base, written) for base in self._bases)), self._bases[0] / written)

    def _in_any_case(self, base: Path, written: Path) -> Path | None:
        """Windows and macOS ignore letter case, so a table typed there may not match it."""
        for part in written.parts:
            if (name := self._listing(base).get(part.casefold())) is None:
                return None
            base /= name
        return base

    @staticmethod
    def _list(folder: Path) -> dict[str, str]:
        return {portable(e.name).casefold(): e.name for e in entries(folder)} if folder.is_dir() else {}
