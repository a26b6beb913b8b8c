"""Recognising a classification dataset, and numbering its classes."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.data import spelling
from treadle.data.context import DataContext
from treadle.data.formats import class_folders, file_names, label_tables
from treadle.data.formats.tables import Subjects
from treadle.data.formats.tools import exports
from treadle.data.listing import Samples
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset
from treadle.errors import UserError, did_you_mean

NOTHING_FOUND = (
    "Found no labelled images in {}. Give a folder with a folder per class, directly or inside train/ and val/; a "
    "table of path and label; or a RecordIO file. For labels at the start of file names, give --layout names."
)


def read(
    source: Path, context: DataContext, split_names: Collection[str], label_column: str | None = None
) -> Dataset[str]:
    return recognition.read(source, context, split_names, layouts(label_column), NOTHING_FOUND, ["class", label_column])


def layouts(label_column: str | None, names_unasked: bool = False) -> list[Layout[str]]:
    """List the layouts of classes. Without `names_unasked`, labels in file names are read only under --layout."""

    def folders(tree: Tree, plain_only: bool) -> Dataset[str] | None:
        return class_folders.read(tree, class_folders.pictures(tree), plain_only) if tree.is_folder else None

    def tagged(tree: Tree, tool: exports.Tool) -> Dataset[str] | None:
        found = exports.tags(tree, tool)
        return label_tables.label_samples(tree, found, label_column, tool.NAME) if found else None

    def names(tree: Tree, with_cameras: bool) -> Dataset[str] | None:
        return file_names.read(tree, with_cameras) if names_unasked or tree.context.layout else None

    return [
        Layout("table", lambda tree: label_tables.read_stated(Subjects(tree), label_column), overrides=True),
        Layout("names", partial(names, with_cameras=True), overrides=True),
        Layout("folders", partial(folders, plain_only=True)),
        Layout("table", lambda tree: label_tables.read_named(Subjects(tree), label_column)),
        *(Layout(name, partial(tagged, tool=tool)) for name, tool in exports.TOOLS.items()),
        Layout("table", partial(label_tables.read_records, asked=label_column), last_resort=True),
        Layout("table", lambda tree: label_tables.read(Subjects(tree), label_column), last_resort=True),
        Layout("names", partial(names, with_cameras=False), last_resort=True),
        Layout("folders", partial(folders, plain_only=False), last_resort=True),
    ]


def labels_of(samples: Samples[Any]) -> list[str]:
    return samples.coded(lambda annotation: annotation.label)[0]


def classes_of(train: Samples[Any]) -> tuple[str, ...]:
    classes = tuple(labels_of(train))
    if len(classes) < 2:
        raise UserError(
            f"The training data has only the class {classes[0]}. Add samples of another class, or learn from good "
            "pictures alone with: treadle train anomaly"
        )
    return classes


def class_numbers(samples: Samples[Any], classes: Sequence[str]) -> NDArray[np.int64]:
    """Number the samples' labels. Labels go by name, so a class that one split lacks never shifts the others."""
    labels, codes = samples.coded(lambda annotation: annotation.label)
    numbers = spelling.places(labels, classes)
    if -1 in numbers:
        code = numbers.index(-1)
        raise UserError(
            f"{samples[codes == code][0].path} is of the class {labels[code]}, which the training data lacks. "
            f"Remove it, or train on that class too.{did_you_mean(labels[code], classes)}"
        )
    return np.array(numbers, np.int64)[codes]
