"""Lists of clips, as GluonCV and MMAction2 write them: `folder frame_count label` or `video.mp4 label`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from treadle.data.formats import grids, label_tables
from treadle.data.reading.split_lists import HMDB_LIST, split_listed_by
from treadle.data.reading.tree import Tree, suffix_of, words_of
from treadle.data.samples import UNSPLIT, Dataset, Sample, class_sample, portable
from treadle.data.sources.clips import VIDEO_SUFFIXES, clip_at
from treadle.data.sources.images import DamagedImageError
from treadle.data.splits import by_split, role
from treadle.errors import UserError
from treadle.messages import some

SUFFIXES = (".txt", ".csv", ".tsv")
ANNOTATIONS = "annotations"
EXTENT_COLUMN = re.compile(r"frame|start|end|count|len|offset|num|first|last")
LONGEST_LINE = 4096


def find(tree: Tree) -> dict[str, Path]:
    """Find the list of each split, beside the clips or in `annotations/`; or else the only list."""
    with tree.trial():
        lists = [path for path in _near_the_top(tree) if _is_list(tree, path)]
    if not tree.is_folder:
        return dict.fromkeys([UNSPLIT] * len(lists), tree.source)
    has_rawframes = any(name.casefold().startswith("rawframes") for name in _subfolders(tree, tree.root))
    per_split: dict[str, Path] = {}
    for path in sorted(lists, key=lambda path: ("rawframes" in path.stem.casefold()) != has_rawframes):
        for word in sorted({path.stem.casefold(), *words_of(path.stem)} & tree.split_names):
            per_split.setdefault(word, path)
    if len(lists) > 1 and not per_split:
        raise UserError(f"{tree.source} has several lists of clips, {some([p.name for p in lists])}. Give one as DATA.")
    return per_split or dict.fromkeys([UNSPLIT] * len(lists), *lists)


def read(tree: Tree) -> Dataset[str] | None:
    if not (lists := find(tree)):
        return None
    tree.say(f"Reading {some([path.name for path in lists.values()])}.")
    samples = [(split, sample) for split, path in lists.items() for sample in _samples(tree, path)]
    if {split for split, _ in samples} != lists.keys():
        raise UserError(f"None of the clips that {some(list(lists.values()))} lists exists. Give paths relative to it.")
    samples = label_tables.reconcile(tree, samples)
    for path in _near_the_top(tree) if tree.is_folder else ():
        is_bare = role(split := split_listed_by(tree, path)) in ("val", "test") and split not in lists
        if is_bare and (clips := [(name, clip) for name in tree.lines(path) if (clip := _clip(tree, path, name))]):
            samples += [(split, sample) for sample in label_tables.by_their_folders(tree, path, clips, samples)]
    return Dataset(tree.source, by_split(samples), "list of clips")


def _near_the_top(tree: Tree) -> list[Path]:
    paths = tree.candidates(*SUFFIXES)
    near = [path for path in paths if [*map(str.casefold, tree.folders_of(path))] in ([], [ANNOTATIONS])]
    return sorted(near, key=lambda path: len(path.parts))


def _is_list(tree: Tree, path: Path) -> bool:
    """Say whether a file lists clips with their labels.

    UCF-101's and HMDB-51's lists only divide class folders, and a header may show a table of another shape.
    """
    if tree.is_folder and (HMDB_LIST.fullmatch(path.name) or re.fullmatch(r"(train|test)list0\d", path.stem)):
        return False
    header = [cell.strip(' "\r') for cell in re.split(r"[,;\t]", tree.disk.glimpse(path).partition("\n")[0].casefold())]
    is_table = header[-1] not in label_tables.LABEL_COLUMNS or not all(map(EXTENT_COLUMN.search, header[1:-1]))
    return not (is_table and {*header} & {*label_tables.LABEL_COLUMNS}) and any(_rows(tree, path))


def _samples(tree: Tree, path: Path) -> Iterator[Sample[str]]:
    for line, name, clip, (*extent, label) in _rows(tree, path):
        try:
            tree.disk.entries(clip)  # So that the listing is made again when frames come or go.
            frames = len(clip_at(clip)) if extent else 0
        except DamagedImageError as error:
            tree.skip(clip, str(error))
            continue
        # A first frame and a last, or an offset and a count, mean the same only where they cover the whole folder.
        is_whole = extent in (["0", str(frames - 1)], ["0", str(frames)], ["1", str(frames)])
        if (len(extent) > 1 and not is_whole) or not all(map(str.isdigit, extent)):
            raise UserError(
                f"{path}, line {line}, may give several labels or a part of a clip. Write each line as "
                "`folder frame_count label`, with a folder for each clip."
            )
        if len(extent) == 1 and int(extent[0]) != frames:
            tree.note(clip, "another number of frames than listed, all of which are used")
        if grids.find_missing([label]):
            tree.skip(clip, f"no label on line {line} of {path.name}")
        else:
            yield class_sample(name, clip, label)


def _rows(tree: Tree, path: Path) -> Iterator[tuple[int, str, Path, list[str]]]:
    """Return each line's number, its clip's name and path, and the cells after it.

    Titles and headers are passed over.
    """
    bases = _bases(tree, path)
    for number, line in enumerate(tree.text(path).splitlines(), 1):
        readings = list(_readings(portable(line.strip()).replace("\\", "/"))) if len(line) < LONGEST_LINE else []
        found = ((name, clip, cells) for name, cells in readings for base in bases if (clip := _at(tree, base, name)))
        if row := next(found, None):
            yield number, *row
        elif readings and re.search(r"[/.]|[\s,;]\d+$", line):
            tree.skip(bases[0] / readings[-1][0], f"it is listed in {path.name}, but is missing")
        elif suffix_of(line.strip()) in VIDEO_SUFFIXES:
            tree.skip(bases[0] / line.strip(), f"no label on line {number} of {path.name}")


def _bases(tree: Tree, path: Path) -> list[Path]:
    is_inside = path.absolute().parent.name.casefold() == ANNOTATIONS
    root = Path(os.path.normpath(path.parent / "..")) if is_inside else path.parent
    return [
        root,
        *(root / n for n in _subfolders(tree, root) if re.match("(raw)?frames|videos|clips", n, re.IGNORECASE)),
    ]


def _clip(tree: Tree, path: Path, name: str) -> Path | None:
    return next(filter(None, (_at(tree, base, name) for base in _bases(tree, path))), None)


def _at(tree: Tree, base: Path, name: str) -> Path | None:
    return tree.disk.locate(base, name) if name.strip("./") else None


def _subfolders(tree: Tree, folder: Path) -> list[str]:
    return [name for name, kind in tree.disk.entries(folder).items() if kind == "folder"]


def _readings(line: str) -> Iterator[tuple[str, list[str]]]:
    """Return the ways to part a line into a name and the cells after it, the longest name first: it may hold spaces."""
    separator = r"\s*[,;\t]\s*" if re.search(r"[,;\t]", line) and not re.search(r"\w \d+ \d+$", line) else r"\s+"
    for cut in reversed(list(re.finditer(separator, line))):
        name = line[: cut.start()].strip('"')
        cells = [cell.strip('"') for cell in re.split(separator, line[cut.end() :]) if cell]
        if name and cells:
            yield name, cells
