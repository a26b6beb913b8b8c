"""The groups that a dataset states itself, in a table's column or in its files' names, and those of `--group-by`."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from treadle.data import spelling
from treadle.data.arrays import Digests
from treadle.data.context import DataContext
from treadle.data.formats import tables
from treadle.data.formats.tables import Subjects
from treadle.data.listing import Samples
from treadle.data.memo import remember
from treadle.data.reading.disk import Footprint
from treadle.data.reading.tree import Tree, suffix_of
from treadle.data.samples import fold_case
from treadle.data.scan import name_digest
from treadle.data.sources import recordio
from treadle.data.sources.clips import VIDEO_SUFFIXES, clips_under
from treadle.errors import UserError, did_you_mean
from treadle.messages import some
from treadle.own_files import has_ledger

FOLDER = "folder"
PEOPLE = "patient|subject|participant"
THINGS = (
    "person|individual|animal|case|study|exam|series|lesion|slide|specimen|part|item|product|object|lot|group|session|"
    "scene|burst|video|clip|sequence"
)
NUMBER = r"[\W_]?(?:id|uid|no|nr|num|number)"
GROUP_COLUMN = re.compile(rf"(?:{PEOPLE})(?:{NUMBER})?|(?:{THINGS}){NUMBER}", re.IGNORECASE)
NO_VALUE = frozenset(["", "-", "?", "n/a", "na", "nan", "none", "null", "unknown"])
MOST_TABLES_IN_A_FOLDER = 30

ROBOFLOW_COPY = re.compile(r"(?:^|/)([^/]+)\.rf\.[0-9a-z]{20,}", re.IGNORECASE)
VIDEO_KINDS = "|".join(suffix[1:] for suffix in VIDEO_SUFFIXES)
VIDEO_FRAME = re.compile(rf"(?:^|/)([^/]+?)(?:[._](?:{VIDEO_KINDS})[-_/#]|[-_. ]frame[-_ ]?\d)", re.IGNORECASE)
PREDICTED_FRAME = re.compile(r"(?:^|/)([^/]+)-\d{6}\.jpg$")


class Statement(NamedTuple):
    """Samples with the same key belong together, and a key of 0 says nothing. A `firm` one is never overruled."""

    source: str
    keys: Digests
    firm: bool = False


@dataclass(frozen=True)
class _Columns:
    """`keys` has the key of each file's path, for each column that states groups. `names` are all that were seen."""

    keys: dict[str, dict[str, int]]
    names: list[str]
    footprint: Footprint


class Statements:
    """Reads what the datasets at `sources` say about which of their samples belong together."""

    def __init__(self, sources: Sequence[Path], clips: bool, group_by: str | None, context: DataContext) -> None:
        self._group_by = group_by
        self._columns = [_remembered_columns(source, clips, group_by, context) for source in dict.fromkeys(sources)]
        self._has_predictions = any(has_ledger(source if source.is_dir() else source.parent) for source in sources)

    def about(self, samples: Samples[Any]) -> list[Statement]:
        """List every kind of statement, in the same order for any samples."""
        groups, codes = samples.coded_by("group")
        names = list(samples.names())
        found = [Statement("their labels", _keys(groups)[codes], firm=True)]
        for column in dict.fromkeys(name for columns in self._columns for name in columns.keys):
            is_asked = _is_called(self._group_by, column)
            found.append(Statement(f"the column {column}", self._in_column(column, samples), is_asked))
        if self._group_by and not any(statement.firm for statement in found[1:]):
            found.append(Statement(f"--group-by {self._group_by}", self._asked(samples, names), firm=True))
        # Sources in two classes may have one name, such as 1.jpg, and be two pictures.
        strata, stratum_of = samples.coded_by("stratum")
        sources = zip(stratum_of.tolist(), map(partial(_match_names, [ROBOFLOW_COPY]), names), strict=True)
        found.append(
            Statement(
                "Roboflow's names", _keys(original and f"{strata[code]}/{original}" for code, original in sources)
            )
        )
        frames = [VIDEO_FRAME, PREDICTED_FRAME] if self._has_predictions else [VIDEO_FRAME]
        found.append(Statement("the names of videos", _keys(_match_names(frames, name) for name in names)))
        return found

    def require_asked(self, samples: Samples[Any]) -> None:
        """Refuse a `--group-by` that says nothing about these samples."""
        if not self._group_by or any(statement.firm and statement.keys.any() for statement in self.about(samples)[1:]):
            return
        if any(samples.coded(lambda annotation: annotation.group if annotation.group != annotation.label else "")[0]):
            return  # The job's own reader found the column.
        columns = [name for column in self._columns for name in column.names]
        raise UserError(
            f"--group-by {self._group_by} is no column of a table in the dataset, and matches no file name such as "
            f"{Path(samples[0].name).name}. Give {FOLDER}, a regular expression such as '^([^_]+)_', or a column"
            + (f": {some(columns, 20)}." if columns else ".")
            + did_you_mean(self._group_by, [FOLDER, *columns])
        )

    def _in_column(self, column: str, samples: Samples[Any]) -> Digests:
        known = {path: key for columns in self._columns for path, key in columns.keys.get(column, {}).items()}
        return np.fromiter((known.get(os.path.normpath(location), 0) for location in samples.locations()), np.uint64)

    def _asked(self, samples: Samples[Any], names: list[str]) -> Digests:
        asked = self._group_by or ""
        if asked.casefold() == FOLDER:
            return _keys(f"{name.rpartition('/')[0]}/" for name in names)
        if re.fullmatch(r"[\w ]+", asked):  # A plain word names a column.
            return np.zeros(len(samples), np.uint64)
        try:
            pattern = re.compile(asked)
        except re.error as error:
            raise UserError(f"--group-by {asked} is not a regular expression: {error}. Try '^([^_]+)_'.") from None
        return _keys(_match_names([pattern], name if "/" in asked else name.rpartition("/")[2]) for name in names)


def _match_names(patterns: Iterable[re.Pattern[str]], name: str) -> str:
    """Give what the first pattern that fits has in its brackets, or all that it matches if it has none."""
    for pattern in patterns:
        if match := pattern.search(name):
            return "/".join(match.groups("")) or match[0]
    return ""


def _keys(texts: Iterable[str]) -> Digests:
    return np.fromiter((name_digest(text) if text else 0 for text in texts), np.uint64)


def _is_called(name: str | None, column: str) -> bool:
    return name is not None and re.sub(r"[\s_-]", "", fold_case(name)) == re.sub(r"[\s_-]", "", fold_case(column))


def _remembered_columns(source: Path, clips: bool, group_by: str | None, context: DataContext) -> _Columns:
    key = ["groups", source, source.resolve(), clips, group_by, context.encoding]
    read: Callable[[], _Columns] = partial(_read_columns, Tree(source, context), clips, group_by)
    return remember(context.cache, key, read, lambda kept: kept.footprint.is_current())


def _read_columns(tree: Tree, clips: bool, group_by: str | None) -> _Columns:
    subjects = Subjects(tree, VIDEO_SUFFIXES, lambda: list(clips_under(tree.root))) if clips else Subjects(tree)
    found = _Columns({}, [], tree.disk.footprint)
    for path in _tables(tree):
        if not (group_by or suffix_of(path.name).startswith(".xls") or GROUP_COLUMN.search(tree.disk.glimpse(path))):
            continue
        with suppress(UserError):  # It is about something else, or its reader has said what is wrong.
            for table in tables.read(subjects, path):
                found.names.extend(name for name in table.columns if name not in found.names)
                for column in table.columns:
                    if GROUP_COLUMN.fullmatch(column) or _is_called(group_by, column):
                        cells = (fold_case(spelling.whole(cell)) for cell in table[column])
                        keys = _keys("" if cell in NO_VALUE else cell for cell in cells).tolist()
                        paths = map(os.path.normpath, table.locations())
                        found.keys.setdefault(fold_case(column), {}).update(zip(paths, keys, strict=True))
    return found


def _tables(tree: Tree) -> Iterator[Path]:
    """List DATA itself, or the tables at its top and in the folders there."""
    suffixes = {*tables.SUFFIXES} - {recordio.SUFFIX}
    if not tree.is_folder:
        yield from tree.candidates(*suffixes)
        return
    for folder in [tree.root, *tree.subfolders(tree.root)]:
        paths = [
            folder / name
            for name, kind in tree.visible(folder).items()
            if kind == "file" and suffix_of(name) in suffixes
        ]
        yield from paths if len(paths) <= MOST_TABLES_IN_A_FOLDER else ()
