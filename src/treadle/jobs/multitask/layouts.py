"""Reading a table of images and their columns."""

import csv
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from treadle.data import spelling
from treadle.data.context import DataContext
from treadle.data.formats import table_files
from treadle.data.formats.label_tables import LABEL_COLUMNS, may_label
from treadle.data.formats.table_files import SplitTables
from treadle.data.formats.tables import SampleTable, Subjects
from treadle.data.formats.tools import exports
from treadle.data.listing import Annotations, OnDisk, Samples
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset
from treadle.data.sources.cache import fingerprint
from treadle.data.splits import role
from treadle.data.toy import digits
from treadle.errors import UserError
from treadle.jobs.multitask.heads import is_named_like_an_id
from treadle.jobs.multitask.targets import Entries, Entry

NOTHING_FOUND = (
    "Found no table in {}. Give a table of image paths and columns to learn, a RecordIO file, a folder with train.csv "
    "and val.csv, or a labelling tool's export with tags."
)


def read(source: Path, context: DataContext, split_names: Collection[str], group_by: str | None) -> Dataset[Entry]:
    def table(tree: Tree) -> Dataset[Entry] | None:
        found = table_files.find(Subjects(tree), partial(may_label, tree))
        return _dataset(tree, found, group_by, "table")

    def tagged(tree: Tree, tool: exports.Tool) -> Dataset[Entry] | None:
        return _dataset(tree, exports.tags(tree, tool), group_by, tool.NAME)

    known = [
        Layout("table", table, overrides=True),
        *(Layout(name, partial(tagged, tool=tool)) for name, tool in exports.TOOLS.items()),
    ]
    return recognition.read(source, context, split_names, known, NOTHING_FOUND, ["multitask", group_by])


def _dataset(tree: Tree, found: SplitTables, group_by: str | None, layout: str) -> Dataset[Entry] | None:
    by_split = defaultdict(list)
    for split, table in found:
        others = (other for other_split, other in found if other_split != split)
        if not table.columns or (role(split) == "test" and any(_is_unlabelled(table, other) for other in others)):
            tree.say(f"{table.path.name} has no labels, so its files are not used.")
            tree.set_aside(map(Path, table.locations()))
        else:
            by_split[split].append(table)
    splits = {split: _samples(tree, parts, group_by) for split, parts in by_split.items()}
    return Dataset(tree.source, splits, layout) if splits else None


def _is_unlabelled(test: SampleTable, train: SampleTable) -> bool:
    filled = {column.casefold() for column in test.columns if any(test[column])}
    label = train.column(*LABEL_COLUMNS)
    return label.casefold() not in filled if label else filled.isdisjoint(map(str.casefold, train.columns))


def _samples(tree: Tree, tables: list[SampleTable], group_by: str | None) -> Samples[Entry]:
    rows = [
        (table.files.name(p), number, row) for number, table in enumerate(tables) for row, p in enumerate(table.places)
    ]
    rows.sort(key=lambda row: row[0])  # So that reordering the rows does not make another dataset.
    entries, files = Entries(tuple(tables), np.array([row[1:] for row in rows])), OnDisk()
    for name, number, row in rows:
        files.append(name, tables[number].files.location(tables[number].places[row]))
    labels = (fingerprint(sorted(entries[row].cells.items())) for row in range(len(entries)))
    grouping = tables[0].column(group_by) if group_by else None
    groups = (entries[row][grouping].casefold() for row in range(len(entries))) if grouping else ()
    annotations = Annotations.of(entries, labels, groups)
    return _without_conflicts(tree, Samples.unscanned(files, annotations, np.arange(len(rows), dtype=np.int32)))


def _without_conflicts(tree: Tree, samples: Samples[Entry]) -> Samples[Entry]:
    names, conflicts = list(samples.names()), dict[str, str]()
    for row in (row for row in range(1, len(names)) if names[row] == names[row - 1]):
        first, second = samples[row - 1].target, samples[row].target
        for column in (column for column in first.columns if column in second.columns):
            cells = {spelling.key(entry[column]) for entry in (first, second) if entry[column]}
            if len(cells) > 1 and not is_named_like_an_id(column):
                conflicts[names[row]] = f"lines {first.line} and {second.line} of {first.table.name} differ in {column}"
                tree.skip(samples[row].path, conflicts[names[row]])
    if 2 * len(conflicts) > len(set(names)):
        raise UserError(
            f"Most pictures in {tree.source} have several rows: {next(iter(conflicts.values()))}. Give each one row, "
            "with its tags in one cell, such as cat|dog."
        )
    return samples.where([name not in conflicts for name in names])


def write_digits(root: Path) -> None:
    with (root / "digits.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "digit", "ink", "traits"])
        for index, (pixels, digit) in enumerate(zip(*digits.load(), strict=True)):
            Image.fromarray(pixels).save(root / f"{index:04}.png")
            traits = ["odd" if digit % 2 else "even", *["looped"] * (digit in (0, 6, 8, 9))]
            table.writerow([f"{index:04}.png", f"digit {digit}", f"{np.mean(pixels):.2f}", "|".join(traits)])
