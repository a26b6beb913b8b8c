"""An object's outline, kept as the JSON text of a COCO segmentation: polygons, or the lengths of runs of pixels.

Text is as small as floats would be, loses no digit, and is parsed only by the jobs that need it. Runs may also be
`{"starts": TEXT, "order": "F" or "C"}`, as Kaggle's tables have them, which need no size to be read.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from faster_coco_eval.core import mask as run_lengths
from numpy.typing import NDArray

from treadle.data.sources.images import Size

Flags = NDArray[np.bool_]
Region = dict[str, Any]
"""Compressed runs, as pycocotools has them."""


def of_polygons(polygons: Sequence[Sequence[float]]) -> bytes:
    return msgspec.json.encode(polygons)


def of_pixels(inside: Flags) -> bytes:
    counts = _compressed(inside)["counts"]
    return msgspec.json.encode({"size": inside.shape, "counts": counts if isinstance(counts, str) else counts.decode()})


def of_starts(text: str, order: str) -> bytes:
    return msgspec.json.encode({"starts": text, "order": order})


def region(outline: bytes, size: Size, scale: Size = (1, 1)) -> Region | None:
    """The outline's pixels in a picture of this size, or None where it has none. Raises `ValueError` for a bad one."""
    (width, height), content = size, msgspec.json.decode(outline) if outline else None
    if isinstance(content, list):
        polygons = [np.array(polygon, np.float64) for polygon in content if len(polygon) >= 6]
        # Drawing walks along every edge, so a corner far outside would take gigabytes.
        if any(len(polygon) % 2 or not (np.abs(polygon) < 100 * max(size)).all() for polygon in polygons):
            raise ValueError("a polygon has an odd count of numbers, or lies far outside the image")
        content = [(polygon.reshape(-1, 2) * scale).ravel().tolist() for polygon in polygons]
    elif isinstance(content, dict) and "starts" in content:
        return _compressed(from_starts(content["starts"], size, content["order"]))
    elif isinstance(content, dict) and content:
        if list(content["size"]) != [height, width]:
            raise ValueError("its size is not the image's")
        if isinstance(runs := content["counts"], list) and (sum(runs) > width * height or min(runs, default=0) < 0):
            raise ValueError("its runs do not fit the image")
    return run_lengths.segmToRle(content, width, height) if content else None


def area(found: Region) -> int:
    return int(run_lengths.area(found))


def pixels(found: Region) -> Flags:
    return run_lengths.decode(found).astype(bool)


def from_starts(text: str, size: Size, order: Any) -> Flags:
    """Pairs of a first pixel, counted from 1, and a length. Order "F" runs down the columns."""
    numbers, total = np.array(text.split(), np.int64), size[0] * size[1]
    starts, lengths = numbers[::2] - 1, numbers[1::2]
    if len(numbers) % 2 or (starts < 0).any() or (lengths < 0).any() or (starts + lengths > total).any():
        raise ValueError("its runs should be pairs of a start, from 1, and a length, all within the image")
    steps = np.zeros(total + 1, np.int16)
    np.add.at(steps, starts, 1)
    np.add.at(steps, starts + lengths, -1)
    return (steps[:-1].cumsum(dtype=np.int16) > 0).reshape(size[::-1], order=order)


def _compressed(inside: Flags) -> Region:
    return run_lengths.encode(np.asfortranarray(inside, np.uint8))
