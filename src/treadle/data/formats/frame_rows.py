"""Rows of a table that are about one frame of a video, as those that `predict` writes are."""

import io
from collections import defaultdict
from pathlib import Path

from treadle.data.formats import values
from treadle.data.formats.grids import Line
from treadle.data.reading.tree import Tree, suffix_of
from treadle.data.sources.clips import VIDEO_SUFFIXES
from treadle.data.sources.images import DamagedImageError

FRAME, TIME = "frame", "time"


def is_video(cell: str) -> bool:
    return suffix_of(cell) in VIDEO_SUFFIXES


def with_pictures(tree: Tree, table: Path, lines: list[Line]) -> list[Line]:
    """Put a picture of the frame in the place of each row's video, and blank the columns that said which frame."""
    header = next((names for _, cells in lines[:20] if FRAME in (names := list(map(str.casefold, cells)))), None)
    if header is None or not any(is_video(cell) for _, cells in lines for cell in cells):
        return lines
    wanted = defaultdict[str, dict[int, list[list[str]]]](dict)
    for _, cells in lines:
        written = values.whole("".join(cells[header.index(FRAME) :][:1]))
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
        for number, frame in zip(range(max(numbers) + 1), videos.decoded(path, tree.context.max_pixels), strict=False):
            if number in numbers:
                videos.upright(frame).save(jpeg := io.BytesIO(), "JPEG", quality=95, subsampling=0)
                pictures[number] = tree.unpack(table, f"{folder}/{number:06}.jpg", jpeg.getvalue())
    except DamagedImageError as error:
        tree.skip(path, str(error))
    return pictures
