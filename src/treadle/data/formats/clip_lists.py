"""Lists of clips, as GluonCV and MMAction2 write them: `folder frame_count label` or `video.mp4 label`."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from treadle.data.formats.folders import files_in, subfolders
from treadle.data.formats.tables import read_text
from treadle.data.formats.tree import words_of
from treadle.data.samples import UNSPLIT, Dataset, Sample, Skips, portable
from treadle.data.sources.clips import clip_at
from treadle.data.sources.images import DamagedImageError
from treadle.data.splits import SPLIT_NAMES
from treadle.errors import UserError
from treadle.messages import log, some

SUFFIXES = (".txt", ".csv", ".tsv")
ANNOTATIONS = "annotations"


def find(source: Path, split_names: Collection[str]) -> dict[str, Path]:
    """The list of each split, beside the clips or in `annotations/`; or else the only list."""
    if not source.is_dir():
        return {UNSPLIT: source} if source.suffix.lower() in SUFFIXES else {}
    inside = subfolders(source)
    folders = [source, *(folder for folder in inside if folder.name.casefold() == ANNOTATIONS)]
    lists = [path for folder in folders for path in files_in(folder, *SUFFIXES) if any(_rows(path))]
    known = SPLIT_NAMES | {name.casefold() for name in split_names}
    has_rawframes = any(folder.name.casefold().startswith("rawframes") for folder in inside)
    per_split: dict[str, Path] = {}
    for path in sorted(lists, key=lambda path: ("rawframes" in path.stem.casefold()) != has_rawframes):
        for word in sorted({path.stem.casefold(), *words_of(path.stem)} & known):
            per_split.setdefault(word, path)
    if len(lists) > 1 and not per_split:
        raise UserError(f"{source} has several lists of clips, {some([p.name for p in lists])}. Give one as DATA.")
    return per_split or dict.fromkeys([UNSPLIT] * len(lists), *lists)


def read(source: Path, lists: dict[str, Path], skips: Skips) -> Dataset[str]:
    log.info(f"Reading {some([path.name for path in lists.values()])}.")
    splits = {split: sorted(_samples(path, skips), key=lambda sample: sample.name) for split, path in lists.items()}
    if not all(splits.values()):
        raise UserError(f"None of the clips that {some(list(lists.values()))} lists exists. Give paths relative to it.")
    return Dataset(source, splits, "list of clips")


def _samples(path: Path, skips: Skips) -> Iterator[Sample[str]]:
    for line, name, clip, (*extent, label) in _rows(path, skips):
        try:
            frames = len(clip_at(clip)) if extent else 0
        except DamagedImageError as error:
            skips.add(clip, str(error))
            continue
        # A first frame and a last, or an offset and a count, mean the same only where they cover the whole folder.
        is_whole = extent in (["0", str(frames - 1)], ["0", str(frames)], ["1", str(frames)])
        if (len(extent) > 1 and not is_whole) or not all(map(str.isdigit, extent)):
            raise UserError(
                f"{path}, line {line}, may give several labels or a part of a clip. Write each line as "
                "`folder frame_count label`, with a folder for each clip."
            )
        if len(extent) == 1 and int(extent[0]) != frames:
            skips.note(clip, "another number of frames than listed, all of which are used")
        yield Sample(name, clip, label, label=label, stratum=label)


def _rows(path: Path, skips: Skips | None = None) -> Iterator[tuple[int, str, Path, list[str]]]:
    """Each line's number, its clip's name and path, and the cells after it. Titles and headers are passed over."""
    root = path.absolute().parent.parent if path.absolute().parent.name.casefold() == ANNOTATIONS else path.parent
    bases = [root, *(f for f in subfolders(root) if re.match("(raw)?frames|videos|clips", f.name, re.IGNORECASE))]
    for number, line in enumerate(read_text(path).splitlines(), 1):
        readings = list(_readings(portable(line.strip()).replace("\\", "/")))
        found = ((name, base / name, cells) for name, cells in readings for base in bases if (base / name).exists())
        if row := next(found, None):
            yield number, *row
        elif skips is not None and readings and re.search(r"[/.]|[\s,;]\d+$", line):
            skips.add(root / readings[-1][0], f"listed in {path.name}, but missing")


def _readings(line: str) -> Iterator[tuple[str, list[str]]]:
    """The ways to part a line into a name and the cells after it, the longest name first: it may hold spaces."""
    separator = r"\s*[,;\t]\s*" if re.search(r"[,;\t]", line) and not re.search(r"\w \d+ \d+$", line) else r"\s+"
    for cut in reversed(list(re.finditer(separator, line))):
        name = line[: cut.start()].strip('"')
        cells = [cell.strip('"') for cell in re.split(separator, line[cut.end() :]) if cell]
        if name and cells and len(name.rpartition("/")[2].encode()) < 256:
            yield name, cells
