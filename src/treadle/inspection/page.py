"""Showing an audit's findings side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from treadle.data.related.thumbnails import pictures_of
from treadle.data.sources.images import Decoder
from treadle.data.sources.store import Rows
from treadle.inspection.findings import AuditFindings
from treadle.jobkit.doubts import Doubt
from treadle.messages import count
from treadle.report import pictures
from treadle.report.cards import Card, Section, card
from treadle.report.figures import TILE_SIZE

MOST_CARDS, MOST_OF_A_GROUP = 60, 4
ACROSS = "Scores flatter a model that has trained on copies of what it is scored on."
SUSPECTS = "A model disagrees with these. It can be wrong too, more often the lower the score."
WITHIN = "They add little to training, and count more than once in a score."
OUTLIERS = "Blanks, screenshots and strays, or just rare cases."


@dataclass(frozen=True)
class Page:
    findings: AuditFindings
    decoder: Decoder
    frames: int

    def sections(self, has_suspects: bool) -> Iterator[Section]:
        across, within = self.findings.groups
        yield self._of_groups("Near copies across splits", ACROSS, across)
        if has_suspects:
            yield self._of_doubts("Doubtful labels", SUSPECTS, self.findings.suspects)
        yield self._of_groups("Near copies within a split", WITHIN, within)
        yield self._of_doubts("Unlike the others", OUTLIERS, self.findings.outliers)

    def _of_groups(self, title: str, note: str, groups: Sequence[Rows]) -> Section:
        return Section(title, note, len(groups), list(map(self._of_group, groups[:MOST_CARDS])))

    def _of_doubts(self, title: str, note: str, doubts: Sequence[Doubt]) -> Section:
        return Section(title, note, len(doubts), list(map(self._of_doubt, doubts[:MOST_CARDS])))

    def _of_group(self, rows: Rows) -> Card:
        """Of a large group it shows the closest pairs, and first those that cross splits."""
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
