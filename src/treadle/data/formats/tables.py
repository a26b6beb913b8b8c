"""Tables with a row for a picture or a clip, as people and programs save them."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.dtypes import StringDType
from numpy.typing import NDArray

from treadle.data import spelling
from treadle.data.formats import grids, records
from treadle.data.formats.grids import Grid, Line
from treadle.data.listing import Files, Numbers, OnDisk
from treadle.data.reading.choice import NoPicturesError
from treadle.data.reading.index import LONGEST_PATH, Index, NameList, Unfound, follow_paths
from treadle.data.reading.tree import Tree, suffix_of, words_of
from treadle.data.samples import require_few_odd
from treadle.data.sources import images, recordio
from treadle.data.sources.clips import VIDEO_SUFFIXES
from treadle.data.sources.images import DamagedImageError
from treadle.errors import UserError
from treadle.messages import count, some

FRAME, TIME = "frame", "time"

SUFFIXES = (*grids.TEXT_SUFFIXES, recordio.SUFFIX, *grids.OTHER_SUFFIXES)
PICTURE_COLUMN = re.compile("image|img|file|path|photo|picture|video|clip", re.IGNORECASE)
ID_COLUMN = re.compile(rf"(^|[\W_])(id|name)$|^id|{PICTURE_COLUMN.pattern}", re.IGNORECASE)
ROWS_PROBED = 200
KINETICS = ("youtube_id", "time_start", "time_end")

Header = list[str] | None


def is_video(cell: str) -> bool:
    return suffix_of(cell) in VIDEO_SUFFIXES


def with_pictures(tree: Tree, table: Path, lines: list[Line]) -> list[Line]:
    """Put a picture of the frame in the place of each row's video, and blank the columns that said which frame."""
    header = next((names for _, cells in lines[:20] if FRAME in (names := list(map(str.casefold, cells)))), None)
    if header is None or not any(is_video(cell) for _, cells in lines for cell in cells):
        return lines
    wanted = defaultdict[str, dict[int, list[list[str]]]](dict)
    for _, cells in lines:
        written = spelling.whole("".join(cells[header.index(FRAME) :][:1]))
        if (video := next(filter(is_video, cells), None)) and written.isdigit():
            wanted[video].setdefault(int(written), []).append(cells)
    for video, rows in wanted.items():
        pictures = _unpack(tree, table, video, set(rows))
        for number, cells in ((number, cells) for number, frame_cells in rows.items() for cells in frame_cells):
            cells[cells.index(video)] = str(pictures.get(number, f"{video}/{number:06}.jpg"))
    moment = {place for place, name in enumerate(header) if name in (FRAME, TIME)}
    return [(line, ["" if place in moment else cell for place, cell in enumerate(cells)]) for line, cells in lines]


def _unpack(tree: Tree, table: Path, video: str, numbers: set[int]) -> dict[int, Path]:
    """Write the frames to the cache. Those that are missing are named later, as any missing picture is."""
    from treadle.data.sources import videos  # PyAV loads FFmpeg, which only video files need.

    pictures: dict[int, Path] = {}
    if (path := tree.disk.locate(table.parent, video)) is None:
        return pictures
    tree.use(path)
    tree.disk.watch(path)
    folder = "-".join(part for part in Path(tree.name(path)).parts if part != "..")
    try:
        for number, frame in zip(
            range(max(numbers) + 1), videos.decode_frames(path, tree.context.max_pixels), strict=False
        ):
            if number in numbers:
                frame.picture().save(jpeg := io.BytesIO(), "JPEG", quality=95, subsampling=0)
                pictures[number] = tree.unpack(table, f"{folder}/{number:06}.jpg", jpeg.getvalue())
    except DamagedImageError as error:
        tree.skip(path, str(error))
    return pictures


@dataclass(frozen=True, eq=False)
class SampleTable:
    """Row i is about the file `places[i]`. `columns` are those beside the paths, numbered where there is no header."""

    path: Path
    columns: list[str]
    cells: NDArray[np.str_]
    lines: NDArray[np.int64]
    files: Files
    places: Numbers
    delimiter: str = ","
    sheet: str = ""
    typed: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, column: str) -> list[str]:
        return self.cells[:, self.columns.index(column)].tolist()

    @property
    def has_header(self) -> bool:
        return not all(map(str.isdigit, self.columns))

    def column(self, *names: str) -> str | None:
        """Return the table's own spelling of the first of `names` that it has, whatever parts the words."""
        exact, loose = (
            {column.casefold(): column for column in self.columns},
            {_letters(column): column for column in self.columns},
        )
        return next(filter(None, (exact.get(name.casefold()) or loose.get(_letters(name)) for name in names)), None)

    def where(self, keep: Sequence[bool]) -> Self:
        rows = np.flatnonzero(keep)
        return replace(self, cells=self.cells[rows], lines=self.lines[rows], places=self.places[rows])

    def without(self, column: str) -> Self:
        kept = [place for place, name in enumerate(self.columns) if name != column]
        return replace(self, columns=[self.columns[place] for place in kept], cells=self.cells[:, kept])

    def locations(self) -> Iterator[str]:
        return map(self.files.location, self.places)

    def at(self, row: int) -> str:
        return f"line {self.lines[row]} of {self.path.name}"


class Subjects:
    """What a table's rows can be about: the tree's pictures, or else the `clips` given."""

    def __init__(
        self, tree: Tree, suffixes: Collection[str] = images.SUFFIXES, clips: Callable[[], list[Path]] | None = None
    ) -> None:
        self.tree, self.suffixes, self._clips = tree, suffixes, clips

    @cached_property
    def index(self) -> Index:
        return Index(self.tree, self._clips() if self._clips else self.tree.pictures)

    def is_path(self, cell: str) -> bool:
        return len(cell) < LONGEST_PATH and "\n" not in cell and suffix_of(cell) in self.suffixes

    def _is_file(self, cell: str) -> bool:
        return self.is_path(cell) or is_video(cell)

    def is_id(self, cell: str) -> bool:
        return len(cell) < LONGEST_PATH and self.index.knows(spelling.whole(cell))

    def fitness(self, lines: list[Line]) -> tuple[int, int, int]:
        """Count how many rows a delimiter makes sense of, and into how many cells."""
        rows = [cells for _, cells in lines if len(cells) > 1 and any(map(self._is_file, cells))]
        if rows or any(self.is_path(cells[0]) for _, cells in lines):
            return 1, len(rows), min(map(len, rows), default=0)
        rows = [cells for _, cells in lines[:ROWS_PROBED] if len(cells) > 1 and any(map(self.is_id, cells))]
        return 0, len(rows), min(map(len, rows), default=0)

    def find(self, table: Path, written: list[str]) -> list[Path | Unfound]:
        """Find the file for each written name.

        Paths are relative to the table, to `images/` or to a folder of its name. Others are searched for.
        """
        bases = [table.parent, table.parent / "images", table.with_suffix("")]
        paths = follow_paths(self.tree, bases, written, to_folders=self._clips is not None)
        if 2 * (followed := sum(map(bool, paths))) <= len(written):
            names = NameList([*map(spelling.whole, written)], table, self.tree.split_annotated_by(table))
            found = self.index.find(names)
            if sum(isinstance(path, Path) for path in found) >= followed:
                return found
        return [path or Unfound() for path in paths]


def read(subjects: Subjects, path: Path) -> list[SampleTable]:
    """Read the file's table, or one for each sheet that names pictures."""
    if path.suffix.lower() == recordio.SUFFIX:
        return [_of_records(subjects.tree, path)]
    found, problem = [], NoPicturesError(f"{path} is empty. Fill it in.")
    for grid in grids.read(subjects.tree, path, subjects.fitness):
        try:
            found.append(of_grid(subjects, path, grid))
        except NoPicturesError as error:
            problem = error
    if not found:
        raise problem
    return found


def of_grid(subjects: Subjects, path: Path, grid: Grid) -> SampleTable:
    """Take the rows that name a picture. Titles, notes, totals, blank rows and blank columns are passed over."""
    lines = _with_plain_ids(subjects, grid.lines)
    if subjects.suffixes is images.SUFFIXES:
        lines = with_pictures(subjects.tree, path, lines)
    if path.suffix.lower() not in grids.OTHER_SUFFIXES:
        _refuse_open_quotes(subjects, path, lines, grid.delimiter)
    at, first, header = _shape(subjects, path, lines)
    names = header or [str(place + 1) if cell else "" for place, cell in enumerate(lines[first][1])]
    columns = {place: name for place, name in enumerate(names) if name and place != at}
    if len(set(columns.values())) < len(columns):
        raise UserError(f"{path} has two columns of one name. Rename one.")
    body = [(line, cells) for line, cells in lines[first:] if cells != header]
    written = [_cell(cells, at) for _, cells in body]
    found = subjects.find(path, written)
    if _numbers_something_else(subjects, path, _cell(header, at) if header else "", written, found):
        raise NoPicturesError(f"The numbers in {path} are too few to be ids of pictures. Call their column image.")
    if not any(isinstance(picture, Path) for picture in found):
        problem = found[0] if found[0] != Unfound() else "is missing"
        raise (UserError if columns else NoPicturesError)(
            f"None of the images in {path} is found: {written[0]} {problem}. Give paths relative to the table."
        )
    tree, files, rows, pathless = subjects.tree, OnDisk(), [], []
    shape = _shape_of(next(name for name, picture in zip(written, found, strict=True) if isinstance(picture, Path)))
    for (line, cells), name, picture in zip(body, written, found, strict=True):
        if isinstance(picture, Path):
            if any(cells[max(at, *columns, 0) + 1 :]):
                remedy = f"Quote values that hold {grid.delimiter!r}."
                tree.skip_odd(picture, f"{path}, line {line}, has more cells than the header. {remedy}")
                continue
            files.append(tree.name(picture), picture)
            rows.append((line, cells))
        elif subjects.is_path(name) or _shape_of(name) == shape:
            tree.skip(path.parent / name, f"it is listed on line {line} of {path.name}, but {picture}")
        else:
            pathless.append(line)
    if not rows:
        require_few_odd([*tree.ledger.oddities.values()], 0)
    if pathless:
        tree.warn(f"{path}: ignoring {count(len(pathless), 'row')} without an image's path, on line {some(pathless)}.")
    content = np.array([[_cell(cells, place) for place in columns] for _, cells in rows], StringDType())
    numbers, places = np.array([line for line, _ in rows]), np.arange(len(rows), dtype=np.int32)
    return SampleTable(
        path, list(columns.values()), content, numbers, files, places, grid.delimiter, grid.sheet, grid.typed
    )


def _numbers_something_else(
    subjects: Subjects, path: Path, column: str, written: list[str], found: list[Path | Unfound]
) -> bool:
    """Say whether a column of numbers holds something other than ids of pictures.

    A list of numbered classes, or a log, names a few pictures by accident where those are numbered too.
    """
    tree = subjects.tree
    is_meant = not tree.is_folder or tree.split_in(words_of(path.stem)) or PICTURE_COLUMN.search(column)
    if is_meant or not all(spelling.whole(name).isdigit() for name in written):
        return False
    pictures = [picture for picture in found if isinstance(picture, Path)]
    return not pictures or 2 * len(pictures) <= subjects.index.neighbours(pictures)


def _shape(subjects: Subjects, path: Path, lines: list[Line]) -> tuple[int, int, Header]:
    """Find the column of paths or ids, the first row of data, and the header."""
    width = min(2, max((len(cells) for _, cells in lines), default=0))
    rows = ((row, cells) for row, (_, cells) in enumerate(lines) if len(cells) >= width)
    first, cells = next(((row, cells) for row, cells in rows if any(map(subjects.is_path, cells))), (None, []))
    if first is not None:
        at = next(place for place, cell in enumerate(cells) if subjects.is_path(cell))
        headers = [cells for _, cells in lines[:first] if sum(map(bool, cells)) >= width and _cell(cells, at)]
        return at, first, headers[-1] if headers else None
    return _shape_with_ids(subjects, path, [cells for _, cells in lines[:ROWS_PROBED]], width)


def _shape_with_ids(subjects: Subjects, path: Path, rows: list[list[str]], width: int) -> tuple[int, int, Header]:
    """Find the column that names most files without their extensions."""
    most, best = 0, None
    for at in range(max(map(len, rows), default=0)):
        known = {cell for cells in rows if subjects.is_id(cell := _cell(cells, at))}
        first = next((row for row, cells in enumerate(rows) if _cell(cells, at) in known), 0)
        above = [row for row in reversed(range(first)) if sum(map(bool, rows[row])) >= width and _cell(rows[row], at)]
        headers = [row for row in above if not re.search(r"\d", rows[row][at])]
        named = [row for row in headers if ID_COLUMN.search(rows[row][at])]
        # Numbers that count the rows or name classes are ids only by accident, unless their column says so.
        is_accident = not named and all(spelling.whole(cell).isdigit() for cell in known) and (at > 0 or first > 0)
        if len(known) > most and not is_accident:
            header = next(iter(named or headers), None)
            most, best = len(known), (at, 0, None) if header is None else (at, header + 1, rows[header])
    if best is None:
        raise NoPicturesError(f"{path} has no row with an image's path or id and a label, such as photos/1.jpg,cat.")
    return best


def _with_plain_ids(subjects: Subjects, lines: list[Line]) -> list[Line]:
    """Rewrite known kinds of id as plain ones.

    Kaggle may join a picture and a class in one cell, as `a.jpg_1`. Kinetics names a clip by three.
    """
    header = [cell.casefold() for cell in lines[0][1]] if lines else []
    if header[:1] in (["imageid_classid"], ["image_label"]):
        return [(line, [*cells[0].rpartition("_")[::2], *cells[1:]]) for line, cells in lines]
    if {*KINETICS} <= {*header}:
        places = [header.index(name) for name in KINETICS]
        for _, cells in lines[1:]:
            video, start, end = (spelling.whole(_cell(cells, place)) for place in places)
            if len(cells) > places[0] and not subjects.is_id(video):
                cells[places[0]] = f"{video}_{start:0>6}_{end:0>6}"
    return lines


def _refuse_open_quotes(subjects: Subjects, path: Path, lines: list[Line], delimiter: str) -> None:
    """Refuse a table with a quote that is left open.

    A quote that is never closed makes one cell of the rows after it.
    """
    for line, cells in lines:
        for swallowed in (text for cell in cells if "\n" in cell or "\r" in cell for text in cell.splitlines()[1:]):
            swallowed_cells = [cell.strip(' "') for cell in swallowed.split(delimiter)]
            if len(swallowed_cells) > 1 and any(
                subjects.is_path(cell) or subjects.is_id(cell) for cell in swallowed_cells
            ):
                raise UserError(
                    f"{path}, line {line}, opens a quote that takes in the rows after it. Close or remove it."
                )


def _of_records(tree: Tree, path: Path) -> SampleTable:
    found = records.in_tree(tree, path)
    labels, kinds = np.unique(found.labels, return_inverse=True)
    cells = np.array(list(map(records.as_text, labels)), StringDType())[kinds]
    places = np.arange(len(cells), dtype=np.int32)
    return SampleTable(path, found.columns, cells, places + np.int64(1), found, places)


def _shape_of(name: str) -> tuple[bool, bool]:
    """Describe a cell, well enough to tell an id from a note or a total."""
    return bool(re.search(r"\d", name)), " " in name or not name


def _letters(name: str) -> str:
    return re.sub(r"[\s_\-]+", "", name.casefold())


def _cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""
