"""Recognising a classification dataset, and numbering its classes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.data.context import DataContext
from treadle.data.formats import class_folders, file_names, grids, label_tables
from treadle.data.formats.tables import Subjects
from treadle.data.formats.tools import exports
from treadle.data.listing import Samples
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset
from treadle.errors import UserError, did_you_mean
from treadle.messages import log, some

NOTHING_FOUND = (
    "Found no labelled images in {}. Give a folder with a folder per class, directly or inside train/ and val/; a "
    "table of path and label; or a RecordIO file. For labels at the start of file names, give --layout names."
)


def read(
    source: Path, context: DataContext, split_names: Collection[str], label_column: str | None = None
) -> Dataset[str]:
    return recognition.read(source, context, split_names, layouts(label_column), NOTHING_FOUND, ["class", label_column])


def layouts(label_column: str | None, names_unasked: bool = False) -> list[Layout[str]]:
    def table(tree: Tree, leading: bool) -> Dataset[str] | None:
        return label_tables.read(Subjects(tree), label_column) if label_tables.leads(tree) == leading else None

    def folders(tree: Tree) -> Dataset[str] | None:
        return class_folders.read(tree, class_folders.pictures(tree)) if tree.is_folder else None

    def tagged(tree: Tree, tool: exports.Tool) -> Dataset[str] | None:
        found = exports.tags(tree, tool)
        return label_tables.label_samples(tree, found, label_column, tool.NAME) if found else None

    return [
        Layout("table", partial(table, leading=True)),
        Layout("folders", folders),
        Layout("table", partial(table, leading=False)),
        *(Layout(name, partial(tagged, tool=tool)) for name, tool in exports.TOOLS.items()),
        Layout("names", partial(file_names.read, unasked=names_unasked)),
    ]


def labels_of(samples: Samples[Any]) -> list[str]:
    return samples.coded(lambda annotation: annotation.label)[0]


def classes_of(train: Samples[Any]) -> tuple[str, ...]:
    classes = tuple(labels_of(train))
    if len(classes) < 2:
        raise UserError(f"The training data has only the class {classes[0]}. Add samples of another class.")
    for spellings in _by_letters(classes).values():
        if len(spellings) > 1:
            log.warning(f"The classes {some(spellings)} differ only in letter case. If they are one, spell them alike.")
    return classes


def class_numbers(samples: Samples[Any], classes: Sequence[str]) -> NDArray[np.int64]:
    """Number the samples' labels. Labels go by name, so a class that one split lacks never shifts the others."""
    numbers = {name: number for number, name in enumerate(classes)}
    alike = _by_letters(classes)
    labels, codes = samples.coded(lambda annotation: annotation.label)
    for code, label in enumerate(labels):
        if label not in numbers:
            if len(spellings := alike.get(grids.key(label), [])) != 1:
                raise UserError(
                    f"{samples[codes == code][0].path} is of the class {label}, which the training data lacks. "
                    f"Remove it, or train on that class too.{did_you_mean(label, classes)}"
                )
            numbers[label] = numbers[spellings[0]]
    return np.array([numbers[label] for label in labels], np.int64)[codes]


def _by_letters(classes: Sequence[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[grids.key(name)].append(name)
    return spellings
