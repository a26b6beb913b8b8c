"""Finding a dataset's tables, which are one with perhaps a `split` column or one per split, and their labels."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from treadle.data.formats import records, tables
from treadle.data.formats.folders import files_in, name_within
from treadle.data.formats.tables import Row, Table
from treadle.data.formats.tree import words_of
from treadle.data.samples import UNSPLIT, Dataset, Sample, Skips
from treadle.data.sources import recordio
from treadle.data.splits import SPLIT_NAMES
from treadle.errors import UserError, did_you_mean
from treadle.messages import some

LABEL_COLUMNS = ("label", "class", "category", "target", "labels", "class_name")
SPLIT_COLUMNS = ("split", "subset", "set")


def find(source: Path, split_names: Collection[str] = ()) -> dict[str, Path]:
    """The table of each split, such as `train.csv` or `val_labels.csv`, or else the only one, under `UNSPLIT`."""
    if not source.is_dir():
        return {UNSPLIT: source} if source.suffix.lower() in (*tables.SUFFIXES, ".txt") else {}
    known = SPLIT_NAMES | {name.casefold() for name in split_names}
    paths = files_in(source, *tables.SUFFIXES)
    # The shortest name comes last and wins, so that train.csv outranks train_notes.csv.
    by_length = sorted(paths, key=lambda path: -len(path.stem))
    per_split = {word: path for path in by_length for word in {path.stem.casefold(), *words_of(path.stem)} & known}
    return dict(sorted(per_split.items())) or ({UNSPLIT: paths[0]} if len(paths) == 1 else {})


def rows_by_split(paths: dict[str, Path]) -> Iterator[tuple[str, Table, list[Row]]]:
    """Each split's rows, with their table less any column that names the split."""
    for split, path in paths.items():
        table = tables.read(path)
        if split != UNSPLIT or (column := table.column(*SPLIT_COLUMNS)) is None:
            yield split, table, table.rows
            continue
        splits: dict[str, list[Row]] = {}
        for row in table.rows:
            if not row.cells[column]:
                raise UserError(f"{path}, line {row.line}, has no {column}. Fill in every row's.")
            splits.setdefault(row.cells[column].casefold(), []).append(row)
        table = replace(table, columns=[name for name in table.columns if name != column])
        yield from ((name, table, rows) for name, rows in splits.items())


def read(source: Path, paths: dict[str, Path], label_column: str | None, skips: Skips) -> Dataset[str]:
    if all(path.suffix.lower() == recordio.SUFFIX for path in paths.values()):
        return Dataset(source, {split: _of_records(p, label_column, skips) for split, p in paths.items()}, "RecordIO")
    splits: dict[str, list[Sample[str]]] = {}
    for split, table, rows in rows_by_split(paths):
        column = _label_column(table, label_column)
        spellings = tables.usual_spellings([row.cells[column] for row in table.rows])
        for row in rows:
            if label := spellings[row.cells[column]]:
                sample = Sample(name_within(table.path.parent, row.image), row.image, label, label=label, stratum=label)
                splits.setdefault(split, []).append(sample)
            else:
                skips.add(row.image, f"no label on line {row.line} of {table.path.name}")
    # Sorted, so that reordering the rows does not make another dataset.
    return Dataset(source, {split: sorted(samples, key=lambda s: s.name) for split, samples in splits.items()}, "table")


def _of_records(path: Path, label_column: str | None, skips: Skips) -> Sequence[Sample[str]]:
    found = records.read(path)
    return records.labelled(found, _label_column(Table(path, found.columns, []), label_column), skips)


def _label_column(table: Table, asked: str | None) -> str:
    candidates = table.columns
    if column := table.column(asked) if asked else table.column(*LABEL_COLUMNS):
        return column
    if not asked and len(candidates) == 1:
        return candidates[0]
    problem = f"has no column {asked}" if asked else "has no single column of labels"
    raise UserError(
        f"{table.path} {problem}. Choose one with --label-column: {some(candidates, 20) or 'it has none'}."
        + did_you_mean(asked or "", candidates)
    )
