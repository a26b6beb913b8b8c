"""`--exclude`: leaving out the files that a list names."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.arrays import Flags
from treadle.data.context import DataContext
from treadle.data.formats import grids
from treadle.data.listing import Samples
from treadle.data.reading.index import Index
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
    found = _locate({entry: None for entry, _ in rows}, listing, datasets, context)
    found |= _locate([entry for entry in found if not found[entry]], listing, others, context)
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


def _locate(
    entries: Collection[str], listing: Path, datasets: Sequence[Dataset[Any]], context: DataContext
) -> dict[str, set[str]]:
    """Find the locations of the samples that each entry means."""
    datasets = [part for dataset in datasets for part in dataset.parts.values() or [dataset]]
    roots = [Tree(dataset.source, context).root for dataset in datasets]
    file_names = {entry.rpartition("/")[2] for entry in entries}
    by_place = defaultdict[str, set[str]](set)
    for root, dataset in zip(roots, datasets, strict=True):
        for location, name in _files_of(dataset):
            if not file_names.isdisjoint(_plain(spelling).rpartition("/")[2] for spelling in (location, name)):
                by_place[_place(Path(location))].add(location)
                by_place[_place(root / name)].add(location)
    found = {}
    for entry in entries:
        places = (_place(base / entry) for base in (Path(), *roots, listing.parent))
        found[entry] = set(next(filter(None, map(by_place.get, places)), ()))
    searched = [entry for entry in entries if not found[entry] and not _has_its_folder(entry)]
    for dataset in datasets if searched else ():
        paths = {Path(location) for location, _ in _files_of(dataset)}
        index = Index(Tree(dataset.source, context), paths)
        for entry in searched:
            found[entry].update(map(str, index.candidates(entry)))
    for entry in (entry for entry in entries if len(found[entry]) > 1):
        raise UserError(f"{listing} lists {entry}, which could be {some(sorted(found[entry]))}. Give its folder.")
    return found


def _files_of(dataset: Dataset[Any]) -> Iterator[tuple[str, str]]:
    """List each sample's location and name."""
    for samples in map(Samples.of, dataset.splits.values()):
        yield from zip(samples.locations(), samples.names(), strict=True)


def _has_its_folder(entry: str) -> bool:
    """Say whether a path's folder is there. It has not moved then, and means no file in another."""
    return "/" in entry and os.path.isdir(Path(entry).parent)  # noqa: PTH112 - Path's raises for a long name.


def _plain(path: str) -> str:
    return portable(path).replace("\\", "/").replace("\0", "").removeprefix("./")


def _place(path: Path) -> str:
    """Return a path's real place. Links among its folders are followed. A link to a file is a sample of its own."""
    return _plain(f"{os.path.realpath(path.parent)}/{path.name}")
