"""An audit's findings, each as a change that can be accepted or rejected."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np
from msgspec import structs

from treadle import files
from treadle.data import text
from treadle.data.reading.disk import Disk
from treadle.data.samples import portable
from treadle.data.structures import pairs
from treadle.errors import UserError
from treadle.labelling.folder import Folder
from treadle.labelling.labels import Label, Shape, is_done

SAME_OBJECT = 0.5


@dataclass(frozen=True)
class Finding:
    """What may be wrong with the picture in `row`. `original` is the row of the one that it copies."""

    key: str
    row: int
    problem: str
    label: str
    suggested: str
    box: tuple[float, float, float, float] | None
    original: int | None

    def question(self) -> str:
        if self.suggested and self.label:
            return f"This is labelled {self.label}. Is it {self.suggested}?"
        if self.suggested:
            return f"Is this a {self.suggested} that has no label?"
        if self.box:
            return f"The {self.problem}. Remove this object, so as to draw it again?"
        return f"This picture is {'a ' * (self.original is not None)}{self.problem}. Leave it out?"

    def applies_to(self, label: Label | None) -> bool:
        """Say whether the picture is still as the audit saw it."""
        if not (self.suggested or self.box):
            return label is None or label.state != "unusable"
        if label is None or not is_done(label):
            return False
        if not self.box:
            return label.label == self.label
        return (self._place_in(label) is None) == (not self.label)

    def accepted(self, label: Label | None) -> Label:
        if label is None or not (self.suggested or self.box):
            return structs.replace(label, state="unusable") if label else Label("unusable")
        if not self.box:
            return structs.replace(label, label=self.suggested)
        shapes, place = list(label.shapes), self._place_in(label)
        if place is None:
            return structs.replace(label, shapes=(*shapes, Shape(self.suggested, self.box)))
        if self.suggested:
            shapes[place] = structs.replace(shapes[place], label=self.suggested)
            return structs.replace(label, shapes=tuple(shapes))
        return structs.replace(label, state="draft", shapes=(*shapes[:place], *shapes[place + 1 :]))

    def _place_in(self, label: Label) -> int | None:
        near = pairs.of_boxes(np.array([self.box]), np.reshape([shape.box for shape in label.shapes], (-1, 4)))
        return int(near.second[near.overlap.argmax()]) if near.overlap.max(initial=0) >= SAME_OBJECT else None


def read(path: Path, folder: Folder, encoding: str | None) -> list[Finding]:
    """Read the findings about this folder's pictures from an audit's table."""
    content = text.decode(Disk().read(path), path, encoding)
    rows = list(csv.DictReader(io.StringIO(content), delimiter=max(",;\t", key=content.partition("\n")[0].count)))
    try:
        return [finding for row in rows if (finding := _finding(row, folder))]
    except (KeyError, ValueError, TypeError):
        raise UserError(f"--audit {path} is not a table that audit wrote. Give its audit.csv.") from None


def _finding(row: dict[str, str], folder: Folder) -> Finding | None:
    cells = {name: files.from_spreadsheet_text(cell or "") for name, cell in row.items()}
    if (place := _row_of(cells["path"], folder)) is None:
        return None
    left, top, right, bottom = map(float, (cells["box"] or "0 0 0 0").split())
    box = (left, top, right, bottom) if cells["box"] else None
    key = "|".join([folder.names[place], cells["problem"], cells["box"]])
    return Finding(
        key, place, cells["problem"], cells["label"], cells["suggested"], box, _row_of(cells["copy_of"], folder)
    )


def _row_of(written: str, folder: Folder) -> int | None:
    """Find a picture by the longest ending of its path, since the audit may have run in another folder."""
    parts = PurePath(portable(written)).parts
    endings = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((folder.rows[ending] for ending in endings if ending in folder.rows), None)
