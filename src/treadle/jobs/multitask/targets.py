"""From cells to what each head should output."""

from collections.abc import Iterator, Sequence

import numpy as np

from treadle.data.augment.geometry import Floats
from treadle.data.formats import values
from treadle.errors import UserError, did_you_mean
from treadle.jobkit.doubts import Column
from treadle.jobs.multitask import cells
from treadle.jobs.multitask.cells import Entry
from treadle.jobs.multitask.spec import Head, spans


def encoded(heads: Sequence[Head], entries: Sequence[Entry]) -> Floats:
    """A row per entry with each head's columns in turn: one-hot, standardised or 0/1, and NaN where unknown."""
    return np.concatenate([_encoded(head, entries) for head in heads], axis=1)


def as_text(heads: Sequence[Head], row: Floats) -> Iterator[str]:
    """Each filled cell of a row that `encoded` gave."""
    for head, span in zip(heads, spans(heads), strict=True):
        if not np.isnan(values := row[span]).all():
            labels = "|".join(label for label, value in zip(head.labels, values, strict=False) if value == 1)
            yield f"{head.name} {labels if head.labels else format(round(values[0] * head.std + head.mean, 5), '.4g')}"


def columns(heads: Sequence[Head], entries: Sequence[Entry]) -> Iterator[Column]:
    """A column for each head, or for each of its tags."""
    for head in heads:
        encoded_cells = _encoded(head, entries)
        if head.kind == "number":
            yield Column(head.name, encoded_cells[:, 0] * head.std + head.mean)
        elif head.kind == "class":
            yield Column(head.name, encoded_cells @ np.arange(head.width), head.labels)
        else:
            yield from (
                Column(tag, flags, ("no", "yes")) for tag, flags in zip(head.labels, encoded_cells.T, strict=True)
            )


def _encoded(head: Head, entries: Sequence[Entry]) -> Floats:
    if head.kind == "number":
        return (np.array(cells.numbers(entries, head.name))[:, None] - head.mean) / head.std
    if head.kind == "tags" and not head.separator:
        return np.array([[_flag(head, entry, column) for column in head.labels] for entry in entries])
    exact = {label: number for number, label in enumerate(head.labels)}
    numbers = {values.key(label): number for label, number in exact.items()} | exact
    rows = np.full((len(entries), head.width), np.nan)
    for row, entry in zip(rows, entries, strict=True):
        if cell := entry[head.name]:
            row[:] = 0
            for label in cells.tags(cell, head.separator) if head.separator else [cell]:
                if (number := numbers.get(label, numbers.get(values.key(label)))) is None:
                    raise UserError(
                        f"{entry.where(head.name)}, and the model has no label {label}. Correct it, or train on that "
                        f"label too.{did_you_mean(label, head.labels)}"
                    )
                row[number] = 1
    return rows


def _flag(head: Head, entry: Entry, column: str) -> float:
    if not entry[column]:
        return np.nan
    if (flag := values.flag(entry[column])) is None:
        raise UserError(f"{entry.where(column)}, and a tag's column holds 0 or 1. Correct it.")
    return flag if flag >= 0 else 0 if head.minus_one == "no" else np.nan
