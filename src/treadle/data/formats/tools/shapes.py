"""What a labelling tool has on a picture, in one form for all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from treadle.data.arrays import Floats
from treadle.data.samples import portable
from treadle.data.sources.images import Size
from treadle.data.structures import outlines
from treadle.data.structures.boxes import Box

ELLIPSE_CORNERS = 64


class Shape(NamedTuple):
    """Shapes with one label and one `group` are parts of one object."""

    box: Box
    polygons: list[list[float]]
    pixels: bytes = b""
    is_rectangle: bool = False
    group: str = ""
    points: tuple["Point", ...] = ()


class Point(NamedTuple):
    name: str
    x: float
    y: float
    visibility: float


@dataclass
class Sheet:
    """One picture. `source` is the file that says so, and `passed_over` has the kinds of its shapes without an area."""

    picture: Path
    source: Path
    split: str
    frame: Size | None
    shapes: list[Shape] = field(default_factory=list)
    tags: dict[str, object] = field(default_factory=dict)
    passed_over: list[str] = field(default_factory=list)


def polygon(label: str, points: ArrayLike, group: str = "") -> Shape:
    corners = np.asarray(points, np.float64).reshape(-1, 2)
    if not label.strip() or not len(corners):
        raise ValueError("a shape needs a label and points")
    box = Box(portable(label.strip()), *corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())
    return Shape(box, [corners.ravel().tolist()], group=group)


def rectangle(label: str, corners: Sequence[float], degrees: float = 0, about_corner: bool = False) -> Shape:
    """Make a rectangle, turned clockwise about its centre, or about its first corner."""
    x1, y1, x2, y2 = corners
    points = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], np.float64)
    turned = _turn(points, points[0] if about_corner else points.mean(axis=0), degrees)
    return polygon(label, turned)._replace(is_rectangle=True)


def ellipse(label: str, centre: ArrayLike, radii: ArrayLike, degrees: float = 0) -> Shape:
    angles = np.linspace(0, 2 * math.pi, ELLIPSE_CORNERS, endpoint=False)
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.array(radii) + np.array(centre)
    return polygon(label, _turn(points, np.array(centre), degrees))


def bitmap(label: str, inside: outlines.Flags, corner: tuple[int, int], frame: Size) -> Shape:
    """Make a shape from pixels. `inside` covers a part of the picture, from `corner` on."""
    whole = np.zeros(frame[::-1], bool)
    rows, columns = np.add(inside.nonzero(), [[corner[1]], [corner[0]]])
    within = (rows >= 0) & (rows < frame[1]) & (columns >= 0) & (columns < frame[0])
    whole[rows[within], columns[within]] = True
    extent = [[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]] if len(rows) else [[0, 0]]
    return Shape(polygon(label, extent).box, [], outlines.of_pixels(whole))


def canvas(frame: Size | None, max_pixels: int) -> Size:
    """Return the frame of a picture that has a bitmap, checked before one of that size is made."""
    if frame is None or not 0 < math.prod(frame) <= max_pixels:
        raise ValueError("a mask needs its image's width and height, within --max-pixels")
    return frame


def frame_of(width: object, height: object) -> Size | None:
    size = int(float(str(width or 0))), int(float(str(height or 0)))
    return size if min(size) > 1 else None


def _turn(points: Floats, pivot: Floats, degrees: float) -> Floats:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return (points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot if degrees else points
