"""CSV files that a spreadsheet opens as they are meant."""

import codecs
import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Self

from treadle import files
from treadle.jobkit.prediction import Prediction


class Table:
    def __init__(self, file: BinaryIO) -> None:
        # Excel needs the byte order mark.
        self._writer = csv.writer(codecs.getwriter("utf-8-sig")(file, "surrogateescape"))

    @classmethod
    @contextmanager
    def writing(cls, path: Path, header: Sequence[str] = ()) -> Iterator[Self]:
        with files.replacing(path) as file:
            table = cls(file)
            if header:
                table.add(header)
            yield table

    def add(self, row: Iterable[Any]) -> None:
        self._writer.writerow(map(_cell, row))


def location_of(prediction: Prediction, folder: Path) -> str:
    return relative_location(prediction.path, folder) if prediction.path else prediction.stream or ""


def relative_location(path: Path, folder: Path) -> str:
    """Give a path relative to a table's folder, which is where training looks for it."""
    try:
        name = Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()
    except ValueError:  # It is on another drive.
        return str(path.absolute())
    return files.spreadsheet_text(name, is_path=True)


def _cell(value: Any) -> Any:
    """Return a value as a cell.

    An apostrophe keeps a spreadsheet from running text as a formula. A lone sign or a number is harmless.
    """
    if isinstance(value, list):
        value = "|".join(value)
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1000 else f"{value:.3f}".rstrip("0").rstrip(".")
    is_text = isinstance(value, str) and not re.fullmatch(r".|-[\d.]+", value)
    return files.spreadsheet_text(value, is_path=False) if is_text else value
