"""Tracking sequences as OTB and GOT-10k have them: a folder of frames, and a file with a box for each."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from treadle.data.augment.geometry import Floats
from treadle.data.formats.folders import files_in, files_under, name_within, subfolders
from treadle.data.formats.tables import read_text
from treadle.data.formats.tree import by_split
from treadle.data.samples import UNSPLIT, Dataset, Sample, Skips
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.clips import FrameFolder
from treadle.data.sources.images import DamagedImageError
from treadle.data.splits import SPLIT_NAMES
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


def read(source: Path, split_names: Collection[str], skips: Skips) -> Dataset[Track] | None:
    """A sample's path is its folder of frames."""
    truths = list(files_under(source, lambda path: bool(TRUTH.fullmatch(path.name)))) if source.is_dir() else []
    known = SPLIT_NAMES | {name.casefold() for name in split_names}

    def placed() -> Iterator[tuple[str, Sample[Track]]]:
        for path in truths:
            frames = next((f for f in subfolders(path.parent) if f.name.casefold() in FRAME_FOLDERS), path.parent)
            folder = name_within(source, path.parent)
            try:
                track = _track(path, len(FrameFolder(frames)), skips)
            except DamagedImageError as error:
                skips.add(path, str(error))
                continue
            split = next((part for part in folder.casefold().split("/")[:-1] if part in known), UNSPLIT)
            name = (source.absolute().name if folder == "." else folder) + TRUTH.sub(r"\1", path.name)
            yield split, Sample(name, frames, track, fingerprint([track.first, track.boxes.tobytes()]))

    is_otb = any("_rect" in path.name.lower() for path in truths)
    return Dataset(source, by_split(placed()), "OTB" if is_otb else "GOT-10k") if truths else None


def _track(path: Path, frames: int, skips: Skips) -> Track:
    boxes = np.array(list(_boxes(path))).reshape(-1, 4)
    for listing in files_in(path.parent, *ABSENCE_FILES):
        absent = [flag == "1" for flag in re.findall(r"\d+", read_text(listing))]
        if len(boxes) > 1 and len(absent) != len(boxes):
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
        skips.note(path, "fewer boxes than frames, so the last frames are left out")
    return track


def _boxes(path: Path) -> Iterator[list[float]]:
    began = False
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (words := _cells(line)):
            continue
        try:
            values = [float(word) for word in words]
        except ValueError:
            values = []
        if len(values) == 8:  # The corners of a turned box, as VOT has them.
            xs, ys = values[::2], values[1::2]
            values = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
        if len(values) == 4:
            began = True
            yield values
        elif began or values:
            raise UserError(f"{path}, line {number}: expected x, y, width and height. Correct it.")


def _cells(line: str) -> list[str]:
    """Commas are decimal ones where something else parts the four numbers."""
    cells = [cell for cell in re.split(r'[\s;"]+', line) if cell.strip(",")]
    if len(cells) == 4 and not any(cell.endswith(",") for cell in cells):
        return [cell.replace(",", ".") for cell in cells]
    return [word for cell in cells for word in cell.split(",") if word]
