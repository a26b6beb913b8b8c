"""Tables of path and label: one, perhaps with a `split` column, or one per split."""

from collections.abc import Collection, Sequence
from pathlib import Path

from treadle.data.formats import tables
from treadle.data.formats.folders import files_in, name_within
from treadle.data.formats.tables import Table
from treadle.data.samples import UNSPLIT, Dataset, Sample, Skips
from treadle.data.splits import SPLIT_NAMES
from treadle.errors import UserError, did_you_mean
from treadle.messages import some

LABEL_COLUMNS = ("label", "class", "category", "target", "labels", "class_name")
SPLIT_COLUMNS = ("split", "subset", "set")


def split_tables(folder: Path, split_names: Collection[str] = ()) -> dict[str, Path]:
    """The tables that are named after a split, such as `train.csv`."""
    known = SPLIT_NAMES | {name.casefold() for name in split_names}
    return {path.stem: path for path in files_in(folder, *tables.SUFFIXES) if path.stem.casefold() in known}


def read(source: Path, paths: dict[str, Path], label_column: str | None, skips: Skips) -> Dataset[str]:
    """Read the table of each split in `paths`, or the one under `UNSPLIT`."""
    splits: dict[str, list[Sample[str]]] = {}
    for split, path in paths.items():
        table = tables.read(path)
        split_column = table.column(*SPLIT_COLUMNS) if split == UNSPLIT else None
        column = _label_column(table, label_column, [c for c in table.columns if c != split_column])
        for row in table.rows:
            if label := row.cells[column]:
                sample = Sample(name_within(path.parent, row.image), row.image, label, label=label, stratum=label)
                splits.setdefault(row.cells[split_column].casefold() if split_column else split, []).append(sample)
            else:
                skips.add(row.image, f"no label on line {row.line} of {path.name}")
        if split_column and UNSPLIT in splits and len(splits) > 1:
            raise UserError(f"{path}: {splits[UNSPLIT][0].name} has no {split_column}. Fill in every row's.")
    # Sorted, so that reordering the rows does not make another dataset.
    return Dataset(source, {split: sorted(samples, key=lambda s: s.name) for split, samples in splits.items()})


def _label_column(table: Table, asked: str | None, candidates: Sequence[str]) -> str:
    if column := table.column(asked) if asked else table.column(*LABEL_COLUMNS):
        return column
    if not asked and len(candidates) == 1:
        return candidates[0]
    problem = f"has no column {asked}" if asked else "has no single column of labels"
    raise UserError(
        f"{table.path} {problem}. Choose one with --label-column: {some(candidates, 20) or 'it has none'}."
        + did_you_mean(asked or "", candidates)
    )
