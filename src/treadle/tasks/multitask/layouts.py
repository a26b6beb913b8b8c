"""Reading a table of images and their columns."""

import csv
from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image

from treadle.data.context import DataContext
from treadle.data.formats import label_tables
from treadle.data.formats.folders import name_within
from treadle.data.samples import Dataset, Sample
from treadle.data.sources.cache import fingerprint
from treadle.data.toy import digits
from treadle.errors import UserError
from treadle.tasks.multitask.cells import Entry
from treadle.tasks.multitask.heads import spelt


def read(source: Path, context: DataContext, split_names: Collection[str], group_by: str | None) -> Dataset[Entry]:
    if not (paths := label_tables.find(source, split_names)):
        raise UserError(
            f"Found no table in {source}. Give a CSV of image paths and columns to learn, a RecordIO file, or a "
            "folder with train.csv and val.csv."
        )
    splits: dict[str, list[Sample[Entry]]] = {}
    for split, table, rows in label_tables.rows_by_split(paths):
        columns = tuple(table.columns)
        grouping = spelt(group_by, columns, "--group-by") if group_by else None
        for row in rows:
            cells = {column.casefold(): row.cells[column] for column in columns}
            entry = Entry(cells, table.path, row.line, columns, table.delimiter)
            name, group = name_within(table.path.parent, row.image), entry[grouping].casefold() if grouping else ""
            splits.setdefault(split, []).append(
                Sample(name, row.image, entry, fingerprint(sorted(cells.items())), group=group)
            )
    return Dataset(source, {split: sorted(samples, key=lambda s: s.name) for split, samples in splits.items()}, "table")


def write_digits(root: Path) -> None:
    with (root / "digits.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "digit", "ink", "traits"])
        for index, (pixels, digit) in enumerate(zip(*digits.load(), strict=True)):
            Image.fromarray(pixels).save(root / f"{index:04}.png")
            traits = ["odd" if digit % 2 else "even", *["looped"] * (digit in (0, 6, 8, 9))]
            table.writerow([f"{index:04}.png", f"digit {digit}", f"{np.mean(pixels):.2f}", "|".join(traits)])
