"""Text files and workbooks as grids of cells, and which cells mean the same or nothing."""

import csv
import io
import json
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from treadle.data import spelling
from treadle.data.reading import documents
from treadle.data.reading.tree import Tree
from treadle.data.samples import portable
from treadle.errors import UserError
from treadle.files import from_spreadsheet_text

# As spreadsheets, R, pandas and databases write them. None and Nan are left to be names.
NO_VALUE = re.compile(r"|#?N/?A|#?n/a|<NA>|NaN|nan|NULL|null|#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|NV)")
FLAGS = {"0": 0, "1": 1, "-1": -1, "false": 0, "true": 1}

TEXT_SUFFIXES = (".csv", ".tsv")
OTHER_SUFFIXES = (".xlsx", ".xlsm", ".parquet", ".jsonl")
DELIMITERS = ",;\t|"
SAMPLED_CHARACTERS = 65_536
MOST_UNPACKED_BYTES = 10**9
JOINER = "|"
"""Parts the items of a list in one cell."""

Line = tuple[int, list[str]]
"""The number of the line on which a row begins, and its cells."""
Fitness = Callable[[list[Line]], tuple[int, ...]]


def flag(cell: str) -> int | None:
    return FLAGS.get(spelling.key(cell.replace("\N{MINUS SIGN}", "-")))


def find_missing(labels: Collection[str]) -> set[str]:
    """Pick the cells that say that there is no value. Among codes of two letters, NA is one."""
    found = {label for label in labels if NO_VALUE.fullmatch(label)}
    others = set(labels) - found
    return found - {"NA"} if others and all(re.fullmatch("[A-Z]{2}", label) for label in others) else found


def labels(cells: list[str]) -> list[str]:
    """Return each cell in its usual spelling, and empty where it says that there is no value."""
    nothing = find_missing(set(cells))
    spellings = spelling.usual(cell for cell in cells if cell not in nothing)
    return [spellings.get(cell, "") for cell in cells]


class Grid(NamedTuple):
    """In a `typed` one the first row is the header, and `JOINER` parts the items of lists."""

    lines: list[Line]
    delimiter: str = ","
    sheet: str = ""
    typed: bool = False


def read(tree: Tree, path: Path, fitness: Fitness) -> list[Grid]:
    """Read one grid, or one for each sheet. Of the delimiters, that is taken whose rows have the highest `fitness`."""
    match path.suffix.lower():
        case ".xlsx" | ".xlsm":
            return _workbook(tree, path)
        case ".parquet":
            return [of_records(enumerate(_parquet(tree, path), 1))]
        case ".jsonl":
            return [of_records(_json_lines(tree, path))]
    text = tree.text(path)
    delimiters = DELIMITERS + " " * (path.suffix.lower() == ".txt")
    delimiter = max(
        delimiters, key=lambda candidate: fitness(_read_delimited(path, text[:SAMPLED_CHARACTERS], candidate))
    )
    return [Grid(_read_delimited(path, text, delimiter), delimiter)]


def of_records(records: Iterable[tuple[int, dict[str, Any]]]) -> Grid:
    columns: dict[str, None] = {}
    lines = []
    for line, record in records:
        columns |= dict.fromkeys(record)
        lines.append((line, [as_text(record.get(column)) for column in columns]))
    return Grid([(0, list(columns)), *lines], typed=True)


def as_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if math.isnan(value) or value.is_integer():
            return "" if math.isnan(value) else str(int(value))
        case list() if not any(isinstance(item, list | dict) for item in value):
            return JOINER.join(map(as_text, value))
        case list() | dict():
            return json.dumps(value, default=str)
    return portable(from_spreadsheet_text(str(value).strip()))


def _read_delimited(path: Path, text: str, delimiter: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines, start = [], 1
    with _cells_as_long_as(len(text)):
        try:
            for row in reader:
                cells = [portable(from_spreadsheet_text(cell.strip())) for cell in row]
                if any(cells) and not cells[0].startswith("# "):
                    lines.append((start, cells))
                start = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{path}, line {start}: {error}. Save it as CSV.") from None
    return lines


@contextmanager
def _cells_as_long_as(length: int) -> Iterator[None]:
    """Raise the csv module's limit on a cell, for a while.

    A mask's runs pass the csv module's limit, which is the whole program's.
    """
    before = csv.field_size_limit(max(length + 1, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _workbook(tree: Tree, path: Path) -> list[Grid]:
    import openpyxl  # Slow to import.

    content = io.BytesIO(tree.read(path))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > MOST_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MOST_UNPACKED_BYTES:,} bytes")
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which are not wanted here.
            grids = []
            for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Programs state them wrongly, and rows would be cut or padded to them.
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                lines = [(line, list(map(as_text, row))) for line, row in rows if any(v is not None for v in row)]
                grids.append(Grid(lines, sheet=sheet.title))
            return grids
    except (zipfile.BadZipFile, zlib.error, OSError, ValueError, KeyError, TypeError, IndexError, SyntaxError) as error:
        raise UserError(f"{path} is not a workbook that can be read ({error}). Save it again, or as CSV.") from None


def _parquet(tree: Tree, path: Path) -> Iterator[dict[str, Any]]:
    """Read a Parquet file.

    Hugging Face's files hold the pictures themselves, and name the numbered classes in their metadata.
    """
    import pyarrow  # Slow to import.
    from pyarrow import parquet

    tree.use(path)
    tree.disk.glimpse(path)
    try:
        file = parquet.ParquetFile(path)
        features = (
            json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
        )
        columns = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        records = (record for batch in file.iter_batches(256, columns=columns) for record in batch.to_pylist())
        for number, record in enumerate(records):
            for column, value in record.items():
                stored = value.get("bytes") or value.get("path") if _is_picture(value) else value
                if isinstance(stored, bytes):
                    stored = tree.unpack(path, f"{columns.index(column)}-{number:07}.jpg", stored)
                record[column] = _name_classes(stored, (features or {}).get(column))
            yield record
    except (pyarrow.ArrowException, OSError, ValueError, AttributeError) as error:
        raise documents.invalid(path, "Parquet", error) from None


def _is_picture(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"bytes", "path"}


def _name_classes(value: Any, feature: Any) -> Any:
    """Return the value with names in place of the numbers of classes. -1 is no class."""
    match value, feature:
        case int(), {"names": list(names)}:
            return names[value] if 0 <= value < len(names) else None
        case list(), {"feature": inner} | [inner]:
            return [_name_classes(item, inner) for item in value]
        case dict(), {"feature": dict(inner)}:
            return {key: _name_classes(item, [inner.get(key)]) for key, item in value.items()}
        case dict(), dict():
            return {key: _name_classes(item, feature.get(key)) for key, item in value.items()}
    return value


def _json_lines(tree: Tree, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(re.split(r"\r\n?|\n", tree.text(path)), 1):
        if line.strip():
            yield number, documents.parse(line.encode(), f"{path}, line {number},", "JSON Lines", dict[str, Any])
