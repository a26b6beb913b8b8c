"""`--exclude`: leaving out the files that a list names."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.arrays import Flags
from treadle.data.context import DataContext
from treadle.data.formats import grids
from treadle.data.listing import Samples
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, portable
from treadle.errors import UserError
from treadle.messages import count, log, some

COLUMN = "path"
NEAR_COPY = "near copy"
"""How the problem begins in those rows of an audit's table that no model had a part in."""


@dataclass(frozen=True)
class Exclusions:
    """The locations of the files to leave out `everywhere`, and of those that an audit's model `doubted`.

    Doubts leave only training. A score on the samples that a model agrees with would say nothing.
    """

    everywhere: frozenset[str] = frozenset()
    doubted: frozenset[str] = frozenset()

    def applied(self, dataset: Dataset[Any]) -> Dataset[Any]:
        """Take the files that are left out everywhere from each split."""
        if not self.everywhere:
            return dataset
        listed = {name: Samples.of(samples) for name, samples in dataset.splits.items()}
        kept = {name: samples.where(~_among(samples, self.everywhere)) for name, samples in listed.items()}
        return replace(dataset, splits={name: samples for name, samples in kept.items() if samples})

    def from_training(self, samples: Samples[Any]) -> Samples[Any]:
        return samples.where(~_among(samples, self.doubted)) if self.doubted else samples

    def listed(self, samples: Samples[Any]) -> Samples[Any]:
        return samples[_among(samples, self.everywhere | self.doubted)]


def read(
    listing: Path, datasets: Sequence[Dataset[Any]], context: DataContext, others: Sequence[Dataset[Any]] = ()
) -> Exclusions:
    """Find the files of the list in these datasets, or else in the `others`."""
    rows = [(_plain(entry), is_doubt) for entry, is_doubt in _entries(listing, context)]
    file_names = {entry.rpartition("/")[2] for entry, _ in rows}
    first, second = (_PathFinder(searched, listing, file_names) for searched in (datasets, others))
    found = {entry: first.locations(entry) or second.locations(entry) for entry, _ in rows}
    if rows and not any(found.values()):
        raise UserError(
            f"--exclude {listing} names no file of {datasets[0].source}: there is no {rows[0][0]}. "
            f"Give one path a line, or a table with a column called {COLUMN}."
        )
    if unknown := [entry for entry, locations in found.items() if not locations]:
        log.warning(f"{listing} lists {count(len(unknown), 'file')} that the dataset lacks: {some(unknown)}.")
    everywhere = frozenset(location for entry, is_doubt in rows if not is_doubt for location in found[entry])
    doubted = frozenset(location for entry, is_doubt in rows if is_doubt for location in found[entry]) - everywhere
    if everywhere or not doubted:
        log.info(f"Leaving out {count(len(everywhere), 'file')}, as listed in {listing}.")
    if doubted:
        log.info(f"Not training on the {count(len(doubted), 'file')} that {listing} doubts. They can still validate.")
    return Exclusions(everywhere, doubted)


def _among(samples: Samples[Any], locations: frozenset[str]) -> Flags:
    return np.fromiter((place in locations for place in samples.locations()), bool, len(samples))


def _entries(listing: Path, context: DataContext) -> list[tuple[str, bool]]:
    """List each path, and whether its row is an audit's doubt."""
    if not listing.is_file():
        raise UserError(f"--exclude {listing}: there is no such file.")
    tree = Tree(listing, context)
    sheets = grids.read(tree, listing, lambda lines: (_header(lines) is not None,))
    for sheet in sheets:
        if sheet.delimiter != " " and (row := _header(sheet.lines)) is not None:
            names = [name.casefold() for name in sheet.lines[row][1]]
            records = (dict(zip(names, cells, strict=False)) for _, cells in sheet.lines[row + 1 :])
            is_audit = "problem" in names and not {"score", "suggested", "split"}.isdisjoint(names)
            return [(record[COLUMN], is_audit and _is_doubt(record)) for record in records if record.get(COLUMN)]
    if listing.suffix.lower() in grids.OTHER_SUFFIXES:
        return [(cells[0], False) for sheet in sheets for _, cells in sheet.lines if any(cells[:1])]
    return [(line.strip('"'), False) for line in tree.lines(listing)]


def _is_doubt(record: dict[str, str]) -> bool:
    """Say whether a row of an audit's table is a model's doubt. A row that the user added has no problem."""
    problem = record.get("problem", "").casefold()
    return bool(problem) and not problem.startswith(NEAR_COPY)


def _header(lines: list[grids.Line]) -> int | None:
    """Find the row of headings, which may have a title above it."""
    return next((row for row, (_, cells) in enumerate(lines) if COLUMN in map(str.casefold, cells)), None)


class _PathFinder:
    """Finds a sample by its path, or by its name in the dataset. Only those with one of `file_names` are indexed."""

    def __init__(self, datasets: Sequence[Dataset[Any]], listing: Path, file_names: set[str]) -> None:
        self._listing = listing
        self._by_place, self._by_name, self._by_tail = (defaultdict[str, set[str]](set) for _ in range(3))
        for samples in (Samples.of(split) for dataset in datasets for split in dataset.splits.values()):
            for location, name in zip(samples.locations(), samples.names(), strict=True):
                if not file_names.isdisjoint(_plain(spelling).rpartition("/")[2] for spelling in (location, name)):
                    self._by_place[_place(Path(location))].add(location)
                    self._by_name[_plain(name)].add(location)
                    for tail in _tails(_plain(location)):
                        self._by_tail[tail].add(location)

    def locations(self, entry: str) -> set[str]:
        found = self._by_place[_place(Path(entry))] or self._by_name[entry]
        found = found or self._by_place[_place(self._listing.parent / entry)] or self._by_tail[entry]
        if not found and not os.path.isdir(Path(entry).parent):  # noqa: PTH112 - Path's raises for a long name.
            # The list was made elsewhere, or the dataset has moved.
            found = next(filter(None, map(self._by_name.get, _tails(entry))), set())
        if len(found) > 1:
            raise UserError(f"{self._listing} lists {entry}, which could be {some(sorted(found))}. Give its folder.")
        return found


def _plain(path: str) -> str:
    return portable(path).replace("\\", "/").replace("\0", "").removeprefix("./")


def _place(path: Path) -> str:
    """Return a path's real place. Links among its folders are followed. A link to a file is a sample of its own."""
    return _plain(f"{os.path.realpath(path.parent)}/{path.name}")


def _tails(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
