"""An object's outline, kept as the JSON text of a COCO segmentation: polygons, or the lengths of runs of pixels.

Text is as small as floats would be, loses no digit, and is parsed only by the jobs that need it. Runs may also be
`{"starts": TEXT, "order": "F" or "C"}`, as Kaggle's tables have them, which need no size to be read.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import msgspec
import numpy as np
from faster_coco_eval.core import mask as run_lengths
from numpy.typing import NDArray
from PIL import Image

from treadle.data.arrays import Flags, Floats
from treadle.data.sources.images import Size

Region = dict[str, Any]
"""Compressed runs, as pycocotools has them."""
Runs = tuple[NDArray[np.int64], NDArray[np.int64]]
"""The first pixel and the length of each run down the columns."""

NO_OUTLINE = "object without an outline, whose box is ignored"
UNFIT = "its runs do not fit the image"
# In sides of the picture. Drawing walks along every edge, so a corner far outside would take gigabytes.
FARTHEST = 100


class _Runs(msgspec.Struct):
    size: list[int] | None = None
    counts: list[int] | str | None = None
    starts: str | None = None
    order: str = "F"


def of_polygons(polygons: Sequence[Sequence[float]]) -> bytes:
    return msgspec.json.encode(polygons)


def of_pixels(inside: Flags) -> bytes:
    return of_region(_compress(inside))


def of_region(found: Region) -> bytes:
    return msgspec.json.encode(_as_text(found))


def of_starts(text: str, order: str) -> bytes:
    return msgspec.json.encode({"starts": text, "order": order})


def is_drawn(outline: bytes) -> bool:
    """Return whether it is long enough to hold a polygon of three points, or runs."""
    return outline.count(b",") >= 5 or b":" in outline


def polygons(outline: bytes, size: Size, scale: Size = (1, 1)) -> list[Floats]:
    """Read an outline's polygons.

    The corners of each, or none where the outline is runs. Raises `ValueError` for a bad one.
    """
    if not outline.startswith(b"["):
        return []
    content = _parse(outline, list[list[float] | float], "a polygon is not a list of numbers")
    # Some converters leave out the list around a single polygon.
    listed = content if all(isinstance(polygon, list) for polygon in content) else [content]
    found = [np.array(polygon, np.float64) for polygon in listed if len(polygon) >= 6]
    if any(len(polygon) % 2 or not (np.abs(polygon) < FARTHEST * max(size)).all() for polygon in found):
        raise ValueError("a polygon has an odd count of numbers, or lies far outside the image")
    return [polygon.reshape(-1, 2) * scale for polygon in found]


def region(outline: bytes, size: Size, scale: Size = (1, 1)) -> Region | None:
    """Return the outline's pixels in a picture of this size, or None where it has none.

    Raises `ValueError` for a bad one.
    """
    width, height = size
    if not outline.startswith(b"{"):
        listed = [polygon.ravel().tolist() for polygon in polygons(outline, size, scale)]
        return run_lengths.segmToRle(listed, width, height) if listed else None
    runs = _parse(outline, _Runs, "its runs are not whole numbers or text")
    if runs.starts is not None:
        return _compress(from_starts(runs.starts, size, runs.order))
    if not runs.counts:
        return None
    if runs.size != [height, width]:
        raise ValueError("its size is not the image's")
    if isinstance(runs.counts, str):
        return {"size": runs.size, "counts": runs.counts.encode()}
    if sum(runs.counts) > width * height or min(runs.counts) < 0:
        raise ValueError(UNFIT)
    return run_lengths.segmToRle({"size": runs.size, "counts": runs.counts}, width, height)


def _parse(outline: bytes, schema: Any, problem: str) -> Any:
    try:
        return msgspec.json.decode(outline, type=schema, strict=False)
    except msgspec.ValidationError:
        raise ValueError(problem) from None


def area(found: Region) -> int:
    with _unpacking():
        return int(run_lengths.area(found))


def extent(inside: Flags) -> tuple[int, int, int, int]:
    """Return the corners of the box around these pixels, which is empty where there are none."""
    columns, rows = (np.flatnonzero(inside.any(axis=axis)).tolist() for axis in (0, 1))
    return (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1) if rows else (0, 0, 0, 0)


def box(found: Region) -> tuple[float, float, float, float]:
    """Return the corners of the box around it."""
    x, y, width, height = run_lengths.toBbox(found).tolist()
    return x, y, x + width, y + height


def runs_by_value(values: NDArray[np.integer]) -> Iterator[tuple[int, Runs]]:
    """Find each value in a picture with its runs, from one pass over the pixels however many values there are."""
    flat = values.ravel("F")
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    lengths, order = np.diff(starts, append=flat.size), flat[starts].argsort(kind="stable")
    found, firsts = np.unique(flat[starts[order]], return_index=True)
    for value, members in zip(found.tolist(), np.split(order, firsts[1:]), strict=True):
        yield value, (starts[members], lengths[members])


def compressed_runs(runs: Runs, size: Size) -> Region:
    (starts, lengths), (width, height) = runs, size
    changes = np.stack([starts, starts + lengths], axis=1).ravel()
    counts = np.trim_zeros(np.diff(changes, prepend=0, append=width * height), "b").tolist()
    return run_lengths.segmToRle({"size": [height, width], "counts": counts}, width, height)


def pixels(found: Region) -> Flags:
    with _unpacking():
        return run_lengths.decode(found).astype(bool)


def cropped(found: Region) -> tuple[Flags, tuple[int, int]]:
    """Return the pixels inside a region's box, and that box's top left corner. The whole picture is never made."""
    with _unpacking():
        (plain,) = run_lengths._mask.toUncompressedRLE([found])
    ends, height = np.cumsum(plain["counts"], dtype=np.int64), found["size"][0]
    if ends[-1:].tolist() != [math.prod(found["size"])]:
        raise ValueError(UNFIT)
    starts, stops = ends[:-1:2], ends[1::2]
    if not (stops > starts).any():
        return np.zeros((0, 0), bool), (0, 0)
    left, top, right, bottom = map(int, box(found))
    # A run that goes on in the next column makes the box as high as the picture, so each stays one run in it.
    columns, rows = np.divmod(starts[stops > starts], height)
    firsts, lengths = (columns - left) * (bottom - top) + rows - top, (stops - starts)[stops > starts]
    steps = np.zeros((right - left) * (bottom - top) + 1, np.int8)
    steps[firsts] += 1
    steps[firsts + lengths] -= 1
    return steps[:-1].cumsum(dtype=np.int8).astype(bool).reshape(right - left, bottom - top).T, (left, top)


def within(outline: bytes, size: Size, window: tuple[int, int, int, int]) -> Flags:
    """Draw the pixels of an outline in a window, which may reach past the picture. Polygons are drawn only there."""
    left, top, right, bottom = window
    if moved := [(polygon - (left, top)).ravel().tolist() for polygon in polygons(outline, size)]:
        return pixels(run_lengths.segmToRle(moved, right - left, bottom - top))
    inside, (x, y) = cropped(cast(Region, region(outline, size)))
    return np.asarray(Image.fromarray(inside).crop((left - x, top - y, right - x, bottom - y)))


def place_pixels(inside: Flags, corner: Sequence[int], size: Size) -> Region:
    """Encode some pixels, with their top left at `corner` of an otherwise empty picture, which is never made."""
    columns, rows = np.nonzero(np.diff(inside.T, prepend=False, append=False))
    changes, times = np.unique((corner[0] + columns) * size[1] + corner[1] + rows, return_counts=True)
    # A run that ends with one column and another that starts the next are one.
    starts, ends = changes[times == 1].reshape(-1, 2).T
    return _as_text(compressed_runs((starts, ends - starts), size))


def union(regions: list[Region]) -> Region:
    return _as_text(run_lengths.merge(regions))


def overlaps(found: Region, others: list[Region], crowds: Flags) -> Floats:
    """Compute the IoU with each of the others. With one of the `crowds`, it is the share of `found` that lies in it."""
    return np.ravel(run_lengths.iou([found], others, crowds.astype(int).tolist()))


def _as_text(found: Region) -> Region:
    counts = found["counts"]
    return {"size": list(found["size"]), "counts": counts if isinstance(counts, str) else counts.decode()}


@contextmanager
def _unpacking() -> Iterator[None]:
    """Turn a failure to unpack runs into a ValueError.

    Compressed runs show their faults only when they are unpacked.
    """
    try:
        yield
    except (ValueError, RuntimeError):
        raise ValueError(UNFIT) from None


def from_starts(text: str, size: Size, order: Any) -> Flags:
    """Read runs from pairs of a first pixel, counted from 1, and a length. Order "F" runs down the columns."""
    numbers, total = np.array(text.split(), np.int64), size[0] * size[1]
    starts, lengths = numbers[::2] - 1, numbers[1::2]
    if len(numbers) % 2 or (starts < 0).any() or (lengths < 0).any() or (starts + lengths > total).any():
        raise ValueError("its runs should be pairs of a start, from 1, and a length, all within the image")
    steps = np.zeros(total + 1, np.int16)
    np.add.at(steps, starts, 1)
    np.add.at(steps, starts + lengths, -1)
    return (steps[:-1].cumsum(dtype=np.int16) > 0).reshape(size[::-1], order=order)


def _compress(inside: Flags) -> Region:
    return run_lengths.encode(np.asfortranarray(inside, np.uint8))
