"""Rectangles at any angle, each as the x and y of its four corners in turn."""

import msgspec
import numpy as np
import shapely

from treadle.data.arrays import Floats
from treadle.data.sources.images import Size
from treadle.data.structures import outlines


def around(points: Floats) -> Floats:
    """Return the smallest rectangle around some points. Of points on one line, it has no area."""
    smallest = shapely.oriented_envelope(shapely.multipoints(points))
    return np.resize(shapely.get_coordinates(smallest), (4, 2))


def around_outline(outline: bytes, size: Size) -> Floats | None:
    """Return the smallest rectangle around a sound outline, or None where it has no pixel."""
    if polygons := outlines.polygons(outline, size):
        return around(np.concatenate(polygons))
    inside, corner = (
        outlines.cropped(region) if (region := outlines.region(outline, size)) else (np.zeros((0, 0)), (0, 0))
    )
    if not len(rows := np.flatnonzero(inside.any(axis=1))):
        return None
    firsts, lasts = inside[rows].argmax(axis=1), inside.shape[1] - inside[rows, ::-1].argmax(axis=1)
    ends = [np.column_stack([columns, rows + below]) for columns in (firsts, lasts) for below in (0, 1)]
    return around(np.concatenate(ends) + np.array(corner, np.float64))


def of_box(box: Floats) -> Floats:
    return box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)


def read(drawn: list[bytes] | tuple[bytes, ...]) -> Floats:
    """Read outlines that are one rectangle each, in the shape (objects, 4, 2)."""
    return np.reshape(np.array(list(map(msgspec.json.decode, drawn)), np.float64), (-1, 4, 2))


def angles(rectangles: Floats) -> Floats:
    """Compute the angle of each one's longer side, in degrees clockwise on the screen, from -90 to below 90."""
    first, second = rectangles[:, 1] - rectangles[:, 0], rectangles[:, 2] - rectangles[:, 1]
    x, y = np.where(np.hypot(*first.T) >= np.hypot(*second.T), first.T, second.T)
    return (np.degrees(np.arctan2(y, x)) + 90) % 180 - 90
