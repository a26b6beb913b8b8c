"""Recognising a classification dataset, and numbering its classes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.data.context import DataContext
from treadle.data.formats import class_folders, label_tables
from treadle.data.formats.folders import images_under
from treadle.data.listing import Samples
from treadle.data.samples import UNSPLIT, Dataset
from treadle.errors import UserError, did_you_mean
from treadle.messages import log, some


def read(
    source: Path, context: DataContext, split_names: Collection[str], label_column: str | None = None
) -> Dataset[str]:
    found = label_tables.find(source, split_names)
    # A lone table beside class folders is more likely a note about them.
    if source.is_dir() and found.keys() <= {UNSPLIT}:
        folders = class_folders.read(source, images_under, split_names)
        if folders and (not found or any(len(labels_of(Samples.of(side))) > 1 for side in folders.splits.values())):
            return folders
    if found:
        return label_tables.read(source, found, label_column, context.skips)
    raise UserError(
        f"Found no labelled images in {source}. Give a folder with a folder per class, directly or inside train/ "
        "and val/; a CSV of path and label; or a RecordIO file."
    )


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
    """Labels go by name, so a class that one split lacks never shifts the others."""
    numbers = {name: number for number, name in enumerate(classes)}
    alike = _by_letters(classes)
    labels, codes = samples.coded(lambda annotation: annotation.label)
    for code, label in enumerate(labels):
        if label not in numbers:
            if len(spellings := alike.get(label.casefold(), [])) != 1:
                raise UserError(
                    f"{samples[codes == code][0].path} is of the class {label}, which the training data lacks. "
                    f"Remove it, or train on that class too.{did_you_mean(label, classes)}"
                )
            numbers[label] = numbers[spellings[0]]
    return np.array([numbers[label] for label in labels], np.int64)[codes]


def _by_letters(classes: Sequence[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(name)
    return spellings
