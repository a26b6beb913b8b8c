"""Recognising a classification dataset, and numbering its classes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from treadle.data import images
from treadle.data.formats import class_folders, label_tables
from treadle.data.samples import UNSPLIT, Dataset, Sample, Skips
from treadle.errors import UserError, did_you_mean
from treadle.messages import log, some


def read(source: Path, label_column: str | None, split_names: Collection[str], skips: Skips) -> Dataset[str]:
    found = label_tables.find(source, split_names)
    # A lone table beside class folders is more likely a note about them.
    if source.is_dir() and found.keys() <= {UNSPLIT}:
        folders = class_folders.read(source, images.is_image, split_names)
        if folders and (not found or len({s.target for samples in folders.splits.values() for s in samples}) > 1):
            return folders
    if found:
        return label_tables.read(source, found, label_column, skips)
    raise UserError(
        f"Found no labelled images in {source}. Give a folder with a folder per class, directly or inside train/ "
        "and val/; a CSV of path and label; or a RecordIO file."
    )


def classes_of(train: Sequence[Sample[str]]) -> tuple[str, ...]:
    classes = tuple(sorted({sample.target for sample in train}))
    if len(classes) < 2:
        raise UserError(f"The training data has only the class {classes[0]}. Add images of another class.")
    for spellings in _by_letters(classes).values():
        if len(spellings) > 1:
            log.warning(f"The classes {some(spellings)} differ only in letter case. If they are one, spell them alike.")
    return classes


def class_numbers(samples: Sequence[Sample[str]], classes: Sequence[str]) -> NDArray[np.int64]:
    """Labels go by name, so a class that one split lacks never shifts the others."""
    numbers = {name: number for number, name in enumerate(classes)}
    alike = _by_letters(classes)
    for sample in samples:
        if sample.target not in numbers:
            if len(spellings := alike.get(sample.target.casefold(), [])) != 1:
                raise UserError(
                    f"{sample.path} is of the class {sample.target}, which the training data lacks. Remove it, or "
                    f"train on that class too.{did_you_mean(sample.target, classes)}"
                )
            numbers[sample.target] = numbers[spellings[0]]
    return np.array([numbers[sample.target] for sample in samples], np.int64)


def _by_letters(classes: Sequence[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(name)
    return spellings
