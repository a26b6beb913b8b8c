"""Which of a dataset's tables hold its labels, and which split each row is in."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from treadle.data.formats import grids, tables
from treadle.data.formats.tables import SampleTable, Subjects
from treadle.data.reading.account import LABELS_NAME
from treadle.data.reading.choice import MisfitError, NoPicturesError
from treadle.data.reading.split_lists import split_listed_by
from treadle.data.reading.tree import Tree, words_of
from treadle.data.samples import UNSPLIT
from treadle.data.splits import role
from treadle.errors import UserError
from treadle.messages import some

SPLIT_COLUMNS = ("split", "subset", "set")
# These have other meanings too, so their cells must all name splits.
LIKELY_SPLIT_COLUMNS = ("partition", "phase", "stage", "usage", "dataset", "data split")
NEVER = re.compile(r"submission|class_dict|manifest\.jsonl|_test_split\d\.txt", re.IGNORECASE)
SHARD = re.compile(r"-\d+-of-\d+")
DEEPEST, MOST_IN_A_FOLDER = 3, 30

SplitTables = list[tuple[str, SampleTable]]


def find(subjects: Subjects, suits: Callable[[SampleTable], bool]) -> SplitTables:
    """Find the table of each split, such as `train.csv` or `valid/_classes.csv`, or else the only one.

    Tables that name pictures and do not suit the job, such as a test set without labels, are left for others.
    """
    tree, by_split = subjects.tree, defaultdict(list)
    for path in _candidates(tree):
        by_split[split_of(tree, path)].append(path)
    found: SplitTables = []
    problems: dict[str, UserError] = {}
    for split in sorted(by_split, key=lambda split: (split == UNSPLIT, split)):
        if split == UNSPLIT and any(role(taken) in ("train", "trainval") for taken, _ in found):
            break
        try:
            found += [
                part for table in _of_split(subjects, by_split[split], suits) for part in _divide(tree, split, table)
            ]
        except NoPicturesError as error:
            problems[split] = error
    for split, problem in problems.items():
        # Beside a table to train on, one that should validate is cut or garbled.
        if found and role(split) == "val" and by_split[split][0].suffix == found[0][1].path.suffix:
            raise UserError(*problem.args)
        if not found and (not tree.is_folder or any(path.suffix != ".txt" for path in by_split[split])):
            raise problem
    return found


def split_of(tree: Tree, path: Path) -> str:
    """Return the split that a table is named after.

    A name with two splits in it, such as `train_val.csv`, is of neither.
    """
    named = {split for word in words_of(path.stem) if (split := tree.split_in([word]))}
    if not tree.is_folder or len(named) > 1:
        return UNSPLIT
    return tree.split_in([path.stem]) or tree.split_annotated_by(path) or split_listed_by(tree, path)


def has_loose_table(tree: Tree) -> bool:
    """Say whether a table lies in the tree that is not named after a split."""
    return any(not split_of(tree, path) for path in tree.with_suffix(*tables.SUFFIXES))


def is_metadata(path: Path) -> bool:
    """Say whether a file has Hugging Face's name for the table of a folder."""
    return path.stem.casefold() == "metadata"


def _candidates(tree: Tree) -> Iterator[Path]:
    paths = tree.candidates(*tables.SUFFIXES, ".txt")
    alike = Counter((path.parent, path.suffix) for path in paths)
    for path in paths:
        # Where a folder has very many, each is about one picture.
        if alike[path.parent, path.suffix] > MOST_IN_A_FOLDER and not (SHARD.search(path.stem) or path.stem.isalpha()):
            continue
        depth = len(tree.folders_of(path))
        is_list = path.suffix.lower() != ".txt" or split_listed_by(tree, path) or LABELS_NAME.search(path.stem)
        is_shallow = depth < DEEPEST or is_metadata(path)
        if not tree.is_folder or (is_list and is_shallow and not NEVER.search(path.name) and path.name[:2] != "~$"):
            yield path


def _of_split(subjects: Subjects, paths: list[Path], suits: Callable[[SampleTable], bool]) -> list[SampleTable]:
    """Read the tables at the least depth that has any. Several folders there may each have their own."""
    tree, problems = subjects.tree, list[UserError]()
    for depth in sorted({len(path.parts) for path in paths}):
        chosen: dict[Path, list[SampleTable]] = {}
        for path in sorted((path for path in paths if len(path.parts) == depth), key=_precedence):
            if (earlier := chosen.get(path.parent)) and not _is_rival(tree, path, earlier[0].path):
                continue
            try:
                suitable = _suitable(subjects, path, suits)
            except NoPicturesError as error:
                problems.append(error)
                continue
            if suitable and earlier and not SHARD.search(path.stem):
                names = some([earlier[0].path.name, path.name])
                refusal = UserError if is_named_as_labels(tree, path) else MisfitError
                raise refusal(f"{path.parent} has several tables that name its pictures: {names}. Give one as DATA.")
            if suitable:
                chosen.setdefault(path.parent, []).extend(suitable)
        if chosen:
            return [table for folder_tables in chosen.values() for table in folder_tables]
    if problems:
        raise problems[0]
    return []


def _suitable(subjects: Subjects, path: Path, suits: Callable[[SampleTable], bool]) -> list[SampleTable]:
    """Read a file's tables that suit the job.

    The file counts as read only if it has such a table. If it is broken, its name says how much that matters.
    """
    tree = subjects.tree
    try:
        with tree.trial() as ledger:
            found = _sheets(tree, [table for table in tables.read(subjects, path) if suits(table)])
    except UserError as error:
        if isinstance(error, NoPicturesError) or not (is_named_as_labels(tree, path) or is_metadata(path)):
            raise NoPicturesError(*error.args) from None
        tree.use(path)
        raise
    if found:
        tree.ledger.absorb(ledger)
    return found


def is_named_as_labels(tree: Tree, path: Path) -> bool:
    is_of_a_split = tree.split_in(words_of(path.stem)) or split_listed_by(tree, path)
    return bool(not tree.is_folder or is_of_a_split or LABELS_NAME.search(path.stem))


def _precedence(path: Path) -> tuple[bool, bool, bool, int, int]:
    """Rank a table among those of its folder.

    So that train.csv outranks train_notes.csv and train.xlsx, and labels.csv outranks notes.csv.
    """
    order = [*tables.SUFFIXES, ".txt"].index(path.suffix.lower())
    is_plain = role(path.stem) in ("train", "val", "test")
    return path.suffix.lower() == ".txt", not is_plain, not LABELS_NAME.search(path.stem), len(path.stem), order


def _is_rival(tree: Tree, path: Path, chosen: Path) -> bool:
    """Return whether a second table in a folder has as good a claim as the first, or is its next part."""
    if SHARD.search(path.stem):
        return True
    is_alike = _precedence(path)[:3] == _precedence(chosen)[:3]
    return is_alike and path.stem != chosen.stem and not split_of(tree, path)


def _sheets(tree: Tree, sheets: list[SampleTable]) -> list[SampleTable]:
    """Choose all of a workbook's sheets if they are named after splits, and else the first."""
    if len(sheets) < 2 or all(tree.split_in([table.sheet]) for table in sheets):
        return sheets
    others = some([table.sheet for table in sheets[1:]])
    tree.warn(f"Reading the sheet {sheets[0].sheet} of {sheets[0].path}, and not {others}. Put the one you mean first.")
    return sheets[:1]


def _divide(tree: Tree, split: str, table: SampleTable) -> Iterator[tuple[str, SampleTable]]:
    """Divide the table's rows by split, without any column that names it."""
    split = split or tree.split_in([table.sheet])
    column, splits = _split_column(tree, table)
    if column and split and not (len(set(splits)) > 1 and all(tree.split_in([word]) for word in splits)):
        yield split, table
        return
    if column is None and not split and tree.is_folder:
        by_folders = [tree.split_of(Path(location)) for location in table.locations()]
        if is_metadata(table.path) or {*map(role, set(by_folders))} in ({"val"}, {"test"}):
            splits = by_folders
    if column and "" in splits:
        raise UserError(f"{table.path}, line {table.lines[splits.index('')]}, has no {column}. Fill in every row's.")
    table = table.without(column) if column else table
    for name in dict.fromkeys(splits):
        yield name, table.where([row_split == name for row_split in splits])
    if not splits:
        yield split, table


def _split_column(tree: Tree, table: SampleTable) -> tuple[str | None, list[str]]:
    if column := table.column(*SPLIT_COLUMNS):
        return column, [cell.casefold() for cell in table[column]]
    if (column := table.column("is_valid")) and all(grids.flag(cell) in (0, 1) for cell in set(table[column])):
        return column, ["val" if grids.flag(cell) else "train" for cell in table[column]]  # As fastai has it.
    for column in filter(None, map(table.column, LIKELY_SPLIT_COLUMNS)):
        if all(tree.split_in([cell]) for cell in set(table[column])):
            return column, [cell.casefold() for cell in table[column]]
    return None, []
