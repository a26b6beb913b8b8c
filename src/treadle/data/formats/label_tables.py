"""Tables that give each picture or clip one class: in a column of labels, or in a column for each class."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from treadle.data import spelling
from treadle.data.formats import grids, records, table_files, tables
from treadle.data.formats.grids import JOINER
from treadle.data.formats.table_files import SplitTables
from treadle.data.formats.tables import SampleTable, Subjects
from treadle.data.listing import Samples
from treadle.data.reading.account import NO_LABELS
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, Sample, class_sample
from treadle.data.sources import recordio
from treadle.data.splits import by_split, role
from treadle.errors import UserError, did_you_mean
from treadle.messages import some

LABEL_COLUMNS = ("label", "class", "category", "target", "labels", "class_name", "class_id", "category_id", "choice")
CAPTION_COLUMNS = ("text", "caption", "prompt", "description")
CLASS_WORDS = re.compile("label|class|categor|species|breed|diagnos|disease|defect|emotion|kind|grade", re.IGNORECASE)
UNLABELLED = "unlabeled"  # Roboflow's column for pictures without a class.

Labelled = tuple[str, Sample[str]]
Fits = Callable[[Tree, SplitTables], bool]


def leads(tree: Tree) -> bool:
    """Return whether DATA is a table, or has one called train at its top. That is then believed before any folder."""
    tops = _at_the_top(tree)
    return not tree.is_folder or any(role(table_files.split_of(tree, path)).startswith("train") for path in tops)


def _at_the_top(tree: Tree) -> list[Path]:
    return [path for path in tree.candidates(".csv", ".tsv", recordio.SUFFIX) if path.parent == tree.root]


def may_label(tree: Tree, table: SampleTable) -> bool:
    """Say whether a table may hold labels.

    Beside a table that leads, a bare list for testing counts too. Elsewhere it divides another layout.
    """
    return bool(table.columns) or (leads(tree) and role(table_files.split_of(tree, table.path)) in ("val", "test"))


def read(subjects: Subjects, asked: str | None, fits: Fits = lambda tree, found: True) -> Dataset[str] | None:
    """Read the tree's tables as labels, if they pass `fits`."""
    tree = subjects.tree
    found = table_files.find(subjects, partial(may_label, tree))
    if not any(table.columns for _, table in found) or not fits(tree, found):
        return None
    return label_samples(tree, found, asked, "table")


def read_stated(subjects: Subjects, asked: str | None) -> Dataset[str] | None:
    """Read tables that can only be meant as the labels: one that leads, has the column asked for, or is metadata."""
    tree = subjects.tree
    if leads(tree) or asked:
        return read_records(tree, asked) or read(subjects, asked)
    has_metadata = any(map(table_files.is_metadata, tree.candidates(*tables.SUFFIXES)))
    return read(subjects, None, _is_labelled_metadata) if has_metadata else None


def read_named(subjects: Subjects, asked: str | None) -> Dataset[str] | None:
    """Read other tables, if their names or their columns' names speak of labels."""
    if leads(subjects.tree) or asked or _record_files(subjects.tree):
        return None
    return read(subjects, None, _speaks_of_labels)


def read_records(tree: Tree, asked: str | None) -> Dataset[str] | None:
    splits = {split: _of_records(tree, path, asked) for split, path in _record_files(tree).items()}
    return Dataset(tree.source, splits, "RecordIO") if splits else None


def label_samples(tree: Tree, found: SplitTables, asked: str | None, layout: str) -> Dataset[str]:
    samples: list[Labelled] = []
    bare: SplitTables = []
    # Training's table goes first, so that one with fewer columns is seen to have no labels.
    ordered = sorted(found, key=lambda pair: (-len(pair[1].columns), role(pair[0]) != "train"))
    columns: list[str] = []
    for split, table in ordered:
        if _lacks_labels(table, columns) and (role(split) == "test" or not table.columns):
            bare.append((split, table))
            continue
        used, labels = _labels(tree, table, asked, columns)
        columns = columns or used
        samples += _samples(tree, split, table, labels)
    samples = reconcile(tree, samples)
    for split, table in bare:
        files = [(table.files.name(place), table.files.path(place)) for place in table.places]
        samples += [(split, sample) for sample in by_their_folders(tree, table.path, files, samples)]
    return Dataset(tree.source, by_split(samples), layout)


def by_their_folders(
    tree: Tree, listing: Path, files: list[tuple[str, Path]], known: Iterable[Labelled]
) -> list[Sample[str]]:
    """Make samples for a list without labels, if each of its files lies in a folder that has one class."""
    labels = defaultdict(set)
    for _, sample in known:
        labels[sample.path.parent.name].add(sample.label)
    if len(labels) > 1 and all(len(labels.get(path.parent.name, ())) == 1 for _, path in files):
        tree.say(f"{listing.name} has no labels, so its files take those of their folders.")
        return [class_sample(name, path, *labels[path.parent.name]) for name, path in files]
    tree.say(f"{listing.name} has no labels, so its files are not used.")
    tree.set_aside(path for _, path in files)
    return []


def _has_label_column(found: SplitTables) -> bool:
    return any(table.column(*LABEL_COLUMNS) or _flag_columns(table) for _, table in found)


def _is_labelled_metadata(tree: Tree, found: SplitTables) -> bool:
    return _has_label_column(found) and any(table_files.is_metadata(table.path) for _, table in found)


def _speaks_of_labels(tree: Tree, found: SplitTables) -> bool:
    if _has_label_column(found):
        return not _is_labelled_metadata(tree, found)  # That has been read already.
    is_named = any(table_files.is_named_as_labels(tree, table.path) for _, table in found)
    no_notes = (table for _, table in found if not NO_LABELS.search(table.path.stem))
    return is_named or any(CLASS_WORDS.search(column) for table in no_notes for column in table.columns)


def _lacks_labels(table: SampleTable, columns: list[str]) -> bool:
    if not columns or not table.columns:
        return not table.columns
    present = [column for column in map(table.column, columns) if column]
    return not any(cell for column in present for cell in table[column]) and (
        bool(present) or not table.column(*LABEL_COLUMNS)
    )


def _labels(tree: Tree, table: SampleTable, asked: str | None, earlier: list[str]) -> tuple[list[str], list[list[str]]]:
    """Return the columns that hold the labels, and each row's labels."""
    if not asked and not table.column(*LABEL_COLUMNS) and (flags := _flag_columns(table)):
        tree.say(f"Reading the columns {some(flags)} of {table.path.name} as a class each.")
        rows = zip(*(map(grids.flag, table[name]) for name in flags), strict=True)
        return flags, [[name for name, flag in zip(flags, row, strict=True) if flag == 1] for row in rows]
    labels = grids.labels(table[column := label_column(table, asked, earlier, tree)])
    if column == "PredictionString":  # ImageNet's on Kaggle: the class, and then boxes.
        labels = [label.partition(" ")[0] for label in labels]
    return [column], [(label.split(JOINER) if table.typed else [label]) if label else [] for label in labels]


def _flag_columns(table: SampleTable) -> list[str]:
    flags = [name for name in table.columns if {grids.flag(cell or "0") for cell in set(table[name])} <= {0, 1}]
    flags = [name for name in flags if any(table[name])]
    is_enough = len(flags) > 1 and table.has_header and 2 * len(flags) > len(table.columns)
    return [name for name in flags if name.casefold() != UNLABELLED] if is_enough else []


def label_column(table: SampleTable, asked: str | None, earlier: Iterable[str] = (), tree: Tree | None = None) -> str:
    if column := table.column(asked) if asked else table.column(*LABEL_COLUMNS, *earlier):
        return column
    candidates = table.columns
    if not asked:
        # Or the one whose cells are all names of the dataset's folders.
        folders = {os.path.basename(folder) for folder in tree.disk.footprint.listings} if tree else set()  # noqa: PTH119
        plain = [name for name in candidates if name.casefold() not in CAPTION_COLUMNS]
        likely = plain if len(candidates) == 1 else [name for name in plain if folders >= set(table[name])]
        if len(likely) == 1:
            return likely[0]
    problem = f"has no column {asked}" if asked else "has no single column of labels"
    raise UserError(
        f"{table.path} {problem}. Choose one with --label-column: {some(candidates, 20) or 'it has none'}."
        + did_you_mean(asked or "", candidates)
    )


def _samples(tree: Tree, split: str, table: SampleTable, labels: list[list[str]]) -> Iterator[Labelled]:
    for row, (place, row_labels) in enumerate(zip(table.places, labels, strict=True)):
        path = table.files.path(place)
        yield from ((split, class_sample(table.files.name(place), path, label)) for label in row_labels)
        if not row_labels:
            tree.skip(path, f"no label on {table.at(row)}")


def reconcile(tree: Tree, samples: list[Labelled]) -> list[Labelled]:
    """Return the samples with one spelling for each number, and without the files that have several labels."""
    labels: defaultdict[str, dict[str, Sample[str]]] = defaultdict(dict)
    for _, sample in samples:
        labels[sample.name][spelling.key(sample.label) if len(sample.label) > 1 else sample.label] = sample
    conflicts = {name: list(by_label.values()) for name, by_label in labels.items() if len(by_label) > 1}
    for rivals in conflicts.values():
        names = some([sample.label for sample in rivals])
        if 2 * len(conflicts) > len(labels):
            raise UserError(
                f"Most pictures in {tree.source} have several labels, as {rivals[0].path} has {names}. Give each one "
                "class, or train multitask on tags or detect on boxes."
            )
        tree.skip(rivals[0].path, f"it has several labels: {names}")
    for name in labels.keys() - conflicts.keys():
        tree.ledger.skipped.pop(str(next(iter(labels[name].values())).path), None)  # Another row gave it a label.
    numbers = {label for label in {s.label for _, s in samples} if spelling.whole(label).lstrip("-").isdigit()}
    spellings = spelling.usual(numbers)
    kept = ((split, sample) for split, sample in samples if sample.name not in conflicts)
    return [(split, class_sample(s.name, s.path, spellings.get(s.label, s.label))) for split, s in kept]


def _record_files(tree: Tree) -> dict[str, Path]:
    """Find the RecordIO files at the top, unless a table has as good a name."""
    paths = _at_the_top(tree)
    found = {table_files.split_of(tree, path): path for path in sorted(paths, key=lambda path: -len(path.stem))}
    named = {split: path for split, path in sorted(found.items()) if split} or found
    if not named or any(path.suffix.lower() != recordio.SUFFIX for path in named.values()):
        return {}
    if "" in named and sum(path.suffix.lower() == recordio.SUFFIX for path in paths) > 1:
        raise UserError(f"{tree.source} has several RecordIO files, none of them called train. Give one as DATA.")
    return named


def _of_records(tree: Tree, path: Path, asked: str | None) -> Samples[str]:
    found = records.in_tree(tree, path)
    empty = np.empty(0, np.int32)
    header = SampleTable(
        path, found.columns, np.empty((0, len(found.columns)), str), empty.astype(np.int64), found, empty
    )
    return records.label_records(tree, found, label_column(header, asked))
