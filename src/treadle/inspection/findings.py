"""What an audit found: as data, as a table that `train --exclude` reads, and as a page."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from treadle.data.arrays import Rows
from treadle.data.exclusions import NEAR_COPY
from treadle.data.related.thumbnails import pictures_of
from treadle.data.sources.images import Decoder
from treadle.files import spreadsheet_text
from treadle.inspection.collection import TRAIN, Collection
from treadle.inspection.copies import NearCopies
from treadle.jobkit.doubts import Column, Doubt, label_of
from treadle.messages import count
from treadle.report import pictures
from treadle.report.figures import TILE_SIZE
from treadle.report.page import Card, Section, card

HEADER = ("path", "problem", "label", "suggested", "score", "split", "box", "copy_of")
PATHS = ("path", "copy_of")

MOST_CARDS, MOST_PAGES, MOST_OF_A_GROUP = 60, 50, 4
ACROSS = "Scores flatter a model that has trained on copies of what it is scored on."
SUSPECTS = "A model disagrees with these. It can be wrong too, more often the lower the score."
WITHIN = "They add little to training, and count more than once in a score."
OUTLIERS = "Blanks, screenshots and strays, or just rare cases."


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

    @property
    def pages(self) -> int:
        longest = max(1, *map(len, self.groups), len(self.suspects), len(self.outliers))
        return min(MOST_PAGES, math.ceil(longest / MOST_CARDS))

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
        """Write the findings as CSV. With a byte order mark, without which Excel takes it for another encoding."""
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
        """Find the copies of a file that stays.

        Files outside training stay before those in it, and then the larger ones.
        """
        for rows in groups:
            areas = self.collection.samples[rows].sizes.prod(axis=1)
            staying_first = rows[np.lexsort((-areas, self.collection.splits[rows] == TRAIN))]
            for row, original, likeness in self.copies.spares(staying_first):
                doubt = Doubt(row, problem, self.label(row), "", likeness)
                yield self._plain(doubt) | {"copy_of": self.path(original)}


@dataclass(frozen=True)
class Page:
    findings: AuditFindings
    decoder: Decoder
    frames: int
    number: int = 0

    @property
    def shown(self) -> slice:
        return slice(self.number * MOST_CARDS, (self.number + 1) * MOST_CARDS)

    def sections(self, has_suspects: bool) -> Iterator[Section]:
        across, within = self.findings.groups
        yield self._of_groups("Near copies across splits", ACROSS, across)
        if has_suspects:
            yield self._of_doubts("Doubtful labels", SUSPECTS, self.findings.suspects)
        yield self._of_groups("Near copies within a split", WITHIN, within)
        yield self._of_doubts("Unlike the others", OUTLIERS, self.findings.outliers)

    def _of_groups(self, title: str, note: str, groups: Sequence[Rows]) -> Section:
        return Section(title, note, len(groups), list(map(self._of_group, groups[self.shown])), self.shown.start)

    def _of_doubts(self, title: str, note: str, doubts: Sequence[Doubt]) -> Section:
        return Section(title, note, len(doubts), list(map(self._of_doubt, doubts[self.shown])), self.shown.start)

    def _of_group(self, rows: Rows) -> Card:
        """Make the card for a group of copies.

        Of a large group it shows the closest pairs, and first those that cross splits.
        """
        copies, splits = self.findings.copies, self.findings.collection.splits
        pair_rows = np.flatnonzero(np.isin(copies.pairs[:, 0], rows))
        pairs = copies.pairs[
            pair_rows[np.lexsort((-copies.likeness[pair_rows], np.equal(*splits[copies.pairs[pair_rows].T])))]
        ]
        shown = list(dict.fromkeys(pairs.ravel().tolist()))[:MOST_OF_A_GROUP]
        labels = set(map(self.findings.label, rows.tolist()))
        heading = count(len(rows), "file") + f", with {len(labels)} different labels" * (len(labels) > 1)
        return card(heading, [self._tile(row, self.findings.label(row)) for row in shown])

    def _of_doubt(self, doubt: Doubt) -> Card:
        if doubt.draw:
            drawn = doubt.draw(self.decoder(self.findings.collection.samples[doubt.row].path))
            tiles = [(picture, [caption]) for picture, caption in drawn]
            tiles[0][1].append(self._whereabouts(doubt.row))
        else:
            tiles = [self._tile(doubt.row, doubt.label and f"labelled {doubt.label}")]
            tiles += [] if doubt.alike is None else [self._tile(doubt.alike, f"{doubt.suggested}, to compare")]
        suggestion = f": perhaps {doubt.suggested}" * bool(doubt.suggested)
        return card(f"{doubt.problem.capitalize()}{suggestion} ({doubt.score:.2f})", tiles)

    def _tile(self, row: int, label: str) -> tuple[Image.Image, list[str]]:
        frames = pictures_of(self.findings.collection.samples[row].path, self.frames, self.decoder, TILE_SIZE)
        return pictures.in_a_row(frames), [label, self._whereabouts(row)]

    def _whereabouts(self, row: int) -> str:
        collection = self.findings.collection
        split, name = collection.splits[row], collection.samples[row].name
        return name if name.startswith(f"{split}/") else f"{split}: {name}"
