"""Tracking sequences as OTB and GOT-10k have them: a folder of frames, and a file with a box for each."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from treadle.data.arrays import Floats
from treadle.data.reading.tree import Tree
from treadle.data.samples import UNSPLIT, Dataset, Sample
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.clips import FrameFolder
from treadle.data.sources.images import DamagedImageError
from treadle.data.splits import by_split
from treadle.errors import UserError
from treadle.messages import count

TRUTH = re.compile(r"groundtruth(?:_rect)?(\.\d+)?\.txt", re.IGNORECASE)
FRAME_FOLDERS = ("img", "imgs", "images", "color", "frames")
ABSENCE_FILES = ("absence.label", "out_of_view.txt", "full_occlusion.txt")
# OTB's one sequence whose boxes begin after its first frame: its name, frames and boxes, and the frames before.
LATE_STARTS = {("david", 770, 471): 299}


@dataclass(frozen=True, eq=False)
class Track:
    """A row of x, y, width and height for each frame from number `first` on. It is NaN where the target is absent.

    A `still` is one picture, and has a row for each of its objects.
    """

    boxes: Floats
    first: int = 0
    still: bool = False

    @property
    def present(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.boxes[:, 0]))


def truths_in(tree: Tree) -> list[Path]:
    return [path for path in tree.with_suffix(".txt") if TRUTH.fullmatch(path.name)] if tree.is_folder else []


def read(tree: Tree) -> Dataset[Track] | None:
    """Read sequences for tracking. A sample's path is its folder of frames."""
    truths = truths_in(tree)

    def placed() -> Iterator[tuple[str, Sample[Track]]]:
        for path in truths:
            inside = (name for name, kind in tree.disk.entries(path.parent).items() if kind == "folder")
            frames = path.parent / next((name for name in inside if name.casefold() in FRAME_FOLDERS), "")
            folders = tree.folders_of(path)
            try:
                track = _track(tree, path, len(FrameFolder(frames)))
            except DamagedImageError as error:
                tree.skip(path, str(error))
                tree.set_aside([frames])
                continue
            split = next((part for part in map(str.casefold, folders[:-1]) if part in tree.split_names), UNSPLIT)
            name = ("/".join(folders) or tree.source.absolute().name) + TRUTH.sub(r"\1", path.name)
            yield split, Sample(name, frames, track, fingerprint([track.first, track.boxes.tobytes()]))

    is_otb = any("_rect" in path.name.lower() for path in truths)
    is_lasot = any(ABSENCE_FILES[1] in tree.disk.entries(path.parent) for path in truths)
    layout = "OTB" if is_otb else "LaSOT" if is_lasot else "GOT-10k"
    return Dataset(tree.source, by_split(placed()), layout) if truths else None


def _track(tree: Tree, path: Path, frames: int) -> Track:
    boxes = _by_frame(tree, path, frames)
    for listing in (
        path.parent / name for name in tree.disk.entries(path.parent) if name.lower().endswith(ABSENCE_FILES)
    ):
        absent = [flag == "1" for flag in re.findall(r"\d+", tree.text(listing))]
        if len(boxes) > 1 and len(absent) != len(boxes) and not (len(absent) == frames and all(absent[len(boxes) :])):
            raise UserError(
                f"{listing} has {count(len(absent), 'flag')}, and {path.name} {len(boxes)} boxes. Match them."
            )
        boxes[absent[: len(boxes)]] = math.nan
    boxes[~(np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1))] = math.nan
    if len(boxes) > frames:
        raise UserError(f"{path} has {len(boxes)} boxes for {count(frames, 'frame')}. Give each frame one line.")
    track = Track(boxes, LATE_STARTS.get((path.parent.name.casefold(), frames, len(boxes)), 0))
    if len(track.present) < 2:
        raise DamagedImageError("it has fewer than two boxes")
    if track.first + len(boxes) < frames:
        tree.note(path, "fewer boxes than frames, so the last frames are left out")
    return track


def _by_frame(tree: Tree, path: Path, frames: int) -> Floats:
    """Match a file's lines to the frames.

    A blank line is a frame without the target, unless the other lines are enough for every frame.
    """
    rows = list(_rows(path, tree.text(path).splitlines()))
    while rows and not rows[-1]:
        rows.pop()
    filled = [row for row in rows if row]
    if len(filled) < frames < len(rows) and any(rows[1::2]):
        raise UserError(
            f"{path} has {len(filled)} boxes and {len(rows) - len(filled)} blank lines for {count(frames, 'frame')}. "
            "Give each frame one line."
        )
    if len(filled) < len(rows) <= frames:
        tree.note(path, "blank lines, which are taken as frames without the target")
        filled = [row or [math.nan] * 4 for row in rows]
    return np.array(filled).reshape(-1, 4)


def _rows(path: Path, lines: list[str]) -> Iterator[list[float]]:
    """Read the four numbers of each line after any title or header; none for a blank one."""
    is_heading = (re.search(r'[^\d\s,;."+-]|--', re.sub(r"(?i)nan|inf|(?<=[\d.])e", "", line)) for line in lines)
    first_box = next((row for row, words in enumerate(is_heading) if not words and _cells(lines[row])), len(lines))
    start = next((row + 1 for row in reversed(range(first_box)) if _cells(lines[row])), 0)
    for number, line in enumerate(lines[start:], start + 1):
        if not (words := _cells(line)):
            yield []
            continue
        try:
            values = [float(word) for word in words]
        except ValueError:
            values = []
        if len(values) == 8:  # The corners of a turned box, as VOT has them.
            xs, ys = values[::2], values[1::2]
            values = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
        if len(values) != 4:
            raise UserError(f"{path}, line {number}: expected x, y, width and height. Correct it.")
        yield values


def _cells(line: str) -> list[str]:
    """Split a line into cells. Commas are decimal ones where something else parts the four numbers."""
    cells = [cell for cell in re.split(r'[\s;"]+', line) if cell.strip(",")]
    if len(cells) == 4 and not any(cell.endswith(",") for cell in cells):
        return [cell.replace(",", ".") for cell in cells]
    return [word for cell in cells for word in cell.split(",") if word]
