"""What an audit found, and the same as a table that `train --exclude` reads."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.exclusions import NEAR_COPY
from treadle.data.sources.store import Rows
from treadle.files import spreadsheet_text
from treadle.inspection.collection import TRAIN, Collection
from treadle.inspection.copies import NearCopies
from treadle.jobkit.doubts import Column, Doubt, label_of

HEADER = ("path", "problem", "label", "suggested", "score", "split", "box", "copy_of")
PATHS = ("path", "copy_of")


@dataclass(frozen=True)
class Audit:
    """Each of `suspects` and `outliers` has a `path`, `problem`, `label`, `suggested`, `score` and `split`.

    The most doubtful come first, and one about an object has its `box` too. `near_copies` are lists of paths, and the
    first `copies_across_splits` of them span several splits. `page` and `table` are the files that were written.
    """

    samples: int
    suspects: list[dict[str, Any]]
    near_copies: list[list[str]]
    copies_across_splits: int
    outliers: list[dict[str, Any]]
    page: str
    table: str


@dataclass(frozen=True)
class AuditFindings:
    """Doubts name rows of the `collection`, and are in order of their scores."""

    collection: Collection
    columns: list[Column]
    suspects: list[Doubt]
    copies: NearCopies
    outliers: list[Doubt]

    @cached_property
    def groups(self) -> tuple[list[Rows], list[Rows]]:
        """The groups of copies across splits and those within one, the closest first."""
        closest = np.zeros(len(self.collection.samples))
        np.maximum.at(closest, self.copies.pairs, self.copies.likeness[:, None])
        groups = sorted(self.copies.groups(), key=lambda rows: -closest[rows].max())
        across, within = list[Rows](), list[Rows]()
        for rows in groups:
            (across if len(set(self.collection.splits[rows])) > 1 else within).append(rows)
        return across, within

    def path(self, row: int) -> str:
        return str(self.collection.samples[row].path)

    def label(self, row: int) -> str:
        return label_of(self.columns, row)

    def public(self, page: Path, table: Path) -> Audit:
        across, within = self.groups
        copies = [list(map(self.path, rows.tolist())) for rows in across + within]
        suspects, outliers = (list(map(self._plain, findings)) for findings in (self.suspects, self.outliers))
        return Audit(len(self.collection.samples), suspects, copies, len(across), outliers, str(page), str(table))

    def table(self) -> str:
        """With a byte order mark, without which Excel takes it for another encoding."""
        writer = csv.DictWriter(text := io.StringIO(), HEADER)
        writer.writeheader()
        across, within = self.groups
        for row in (
            *self._spare(across, f"{NEAR_COPY} across splits"),
            *map(self._plain, self.suspects),
            *self._spare(within, NEAR_COPY),
            *map(self._plain, self.outliers),
        ):
            cells = row | {"box": " ".join(map(str, row.get("box", ())))}
            writer.writerow({name: spreadsheet_text(str(cell), name in PATHS) for name, cell in cells.items()})
        return f"\ufeff{text.getvalue()}"

    def _plain(self, doubt: Doubt) -> dict[str, Any]:
        return {
            "path": self.path(doubt.row),
            "problem": doubt.problem,
            "label": doubt.label,
            "suggested": doubt.suggested,
            "score": round(doubt.score, 4),
            "split": self.collection.splits[doubt.row],
        } | ({"box": [round(edge, 1) for edge in doubt.box]} if doubt.box else {})

    def _spare(self, groups: list[Rows], problem: str) -> Iterator[dict[str, Any]]:
        """The copies of a file that stays. Files outside training stay before those in it, and then the larger ones."""
        for rows in groups:
            areas = self.collection.samples[rows].sizes.prod(axis=1)
            staying_first = rows[np.lexsort((-areas, self.collection.splits[rows] == TRAIN))]
            for row, original, likeness in self.copies.spares(staying_first):
                doubt = Doubt(row, problem, self.label(row), "", likeness)
                yield self._plain(doubt) | {"copy_of": self.path(original)}
