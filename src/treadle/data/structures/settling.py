"""From objects as they were written to objects in the upright picture's pixels, inside it and in a fixed order."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from treadle.data.arrays import Floats
from treadle.data.context import DataContext
from treadle.data.listing import Packed, Samples
from treadle.data.memo import remember
from treadle.data.scan import scan_samples
from treadle.data.sources.cache import fingerprint
from treadle.data.structures import outlines, rectangles
from treadle.data.structures.boxes import Objects, ObjectTable, PictureFrames, with_table
from treadle.data.structures.keypoints import HIDDEN, UNLABELLED, VISIBLE
from treadle.data.structures.outlines import NO_OUTLINE, Flags
from treadle.errors import UserError

# Rounding, and tools that count pixels from 1, overshoot the edge by this much without meaning anything.
HARMLESS_OVERSHOOT = 1.0
EMPTY, OUTSIDE, CUT = "empty box dropped", "box outside the image dropped", "box cut at the image's edge"
OTHER_SIZE = "size differs from its annotation's, whose boxes are used as written"
BAD_OUTLINE = "object whose box is ignored, because {}"
POINT_OUTSIDE = "object with a keypoint outside the image"


def settle_boxes(listed: Samples[Objects], context: DataContext) -> Samples[Objects]:
    """Return the samples that can be read, with their facts, and each labelled by a fingerprint of its boxes."""
    samples, table, frames = _scan(listed, context)
    return _finish(samples, table, frames, frames.boxes(table.corners, table.pictures), context)


def settle_outlines(listed: Samples[Objects], context: DataContext) -> Samples[Objects]:
    """Settle samples with outlines.

    Beyond `settle_boxes`, each object has an outline in the upright picture's pixels, which the fingerprint covers. One
    that came without a sound outline is a crowd in the shape of its box, and so neither an object nor background.
    """
    samples, table, frames = _scan(listed, context)
    corners = frames.boxes(table.corners, table.pictures)
    arrays = (corners, table.objects["detail"], table.edges, *frames.arrays())
    key = ["outlines", bytes(table.outlines.content), table.outlines.edges.tobytes(), *(a.tobytes() for a in arrays)]
    traced = remember(context.cache, key, lambda: _trace(table, frames, corners))
    is_crowd, pictures = table.crowd.copy(), table.pictures
    for fault, rows in traced.faults.items():
        is_crowd[rows] = True
        _note(samples, {fault: pictures[rows]}, context)
    if traced.faults and is_crowd.all():
        fault, rows = next(iter(traced.faults.items()))
        raise UserError(f"{samples[int(pictures[rows[0]])].path}: {fault}. None beside it has an outline. Draw them.")
    table = _with_details(table, samples, outlines=traced.outlines)
    table.objects["crowd"] = is_crowd
    return _finish(samples, table, frames, traced.corners, context, table.outlines)


def settle_rectangles(listed: Samples[Objects], context: DataContext) -> Samples[Objects]:
    """Settle samples whose objects lie at any angle.

    Beyond `settle_boxes`, each object's outline is the smallest rectangle around what was drawn, or else its box.
    """
    samples, table, frames = _scan(listed, context)
    boxes = frames.boxes(table.corners, table.pictures)
    key = ["rectangles", bytes(table.outlines.content), table.outlines.edges.tobytes(), boxes.tobytes()]
    key += [array.tobytes() for array in (table.objects["detail"], table.edges, *frames.arrays())]
    traced = remember(context.cache, key, lambda: _fit_rectangles(table, frames, boxes))
    _note(samples, {fault: table.pictures[rows] for fault, rows in traced.faults.items()}, context)
    table = _with_details(table, samples, outlines=traced.outlines)
    table.objects["crowd"][[*chain(*traced.faults.values())]] = True
    return _finish(samples, table, frames, traced.corners, context, table.outlines, may_overhang=True)


def settle_keypoints(listed: Samples[Objects], context: DataContext) -> Samples[Objects]:
    """Settle samples with keypoints.

    Beyond `settle_boxes`, keypoints are in the upright picture's pixels too, and covered by the fingerprint.
    Visibility is 0, 1 or 2, and an unlabelled point is all zeros.
    """
    samples, table, frames = _scan(listed, context)
    points, pictures = table.keypoints(), table.pictures
    written, marks = points[..., :2].astype(np.float64), points[..., 2]
    # Tools write a missing point as (0, 0) or (-1, -1), and some still mark it as visible.
    is_labelled = (marks > 0) & np.isfinite(written).all(axis=2) & (written > 0).any(axis=2)
    places = frames.points(np.where(is_labelled[..., None], written, np.nan), pictures)
    sizes = samples.sizes[pictures, None]
    if (is_far := (np.abs(places) > 10 * sizes).any(axis=(1, 2))).any():
        raise UserError(
            f"{samples[int(pictures[is_far][0])].path} has keypoints far outside it. COCO's should be in pixels, and "
            "YOLO's in shares of the image, from 0 to 1. Correct them."
        )
    is_outside = ((places < -HARMLESS_OVERSHOOT) | (places > sizes + HARMLESS_OVERSHOOT)).any(axis=(1, 2))
    _note(samples, {POINT_OUTSIDE: pictures[is_outside]}, context)

    extents = np.hstack([pick.reduce(places, axis=1, initial=np.nan) for pick in (np.fmin, np.fmax)])
    corners = _or_else(frames.boxes(table.corners, pictures), extents)
    points[..., :2] = np.nan_to_num(places).round(2)
    points[..., 2] = np.where(is_labelled, np.where(marks > HIDDEN, VISIBLE, HIDDEN), UNLABELLED)
    table = _with_details(table, samples, points=Packed(keypoints.tobytes() for keypoints in points))
    meant = Packed(keypoints.tobytes() + area.tobytes() for keypoints, area in zip(points, table.areas, strict=True))
    return _finish(samples, table, frames, corners, context, meant)


def _scan(listed: Samples[Objects], context: DataContext) -> tuple[Samples[Objects], ObjectTable, PictureFrames]:
    samples = scan_samples(listed, context)
    table = ObjectTable.of(samples)
    return samples, table, PictureFrames.of(table, samples)


def _note(samples: Samples[Objects], faults: Mapping[str, NDArray[np.integer]], context: DataContext) -> None:
    for fault, rows in faults.items():
        for place in samples.places[rows]:
            context.skips.note(samples.files.path(place), fault)


class _Traced(NamedTuple):
    """`faults` has the objects that lack a sound outline, by the reason."""

    outlines: Packed
    corners: Floats
    faults: dict[str, list[int]]


def _trace(table: ObjectTable, frames: PictureFrames, corners: Floats) -> _Traced:
    traced = _Traced(Packed(), np.zeros_like(corners), {})
    for row, (written, picture) in enumerate(zip(table.each(table.outlines), table.pictures.tolist(), strict=True)):
        try:
            moved, fault = frames.outline(written, picture), NO_OUTLINE
        except ValueError as error:
            moved, fault = None, BAD_OUTLINE.format(error)
        if moved is None:
            x1, y1, x2, y2 = np.nan_to_num(corners[row]).clip(0, np.tile(frames.sizes[picture], 2)).tolist()
            moved = outlines.of_polygons([[x1, y1, x2, y1, x2, y2, x1, y2]]), (x1, y1, x2, y2)
            if not (table.crowd[row] and fault == NO_OUTLINE):
                traced.faults.setdefault(fault, []).append(row)
        traced.outlines.append(moved[0])
        traced.corners[row] = moved[1]
    return traced._replace(corners=_or_else(corners, traced.corners))


def _fit_rectangles(table: ObjectTable, frames: PictureFrames, boxes: Floats) -> _Traced:
    traced = _trace(table, frames, boxes)
    fitted = _Traced(
        Packed(), traced.corners, {fault: rows for fault, rows in traced.faults.items() if fault != NO_OUTLINE}
    )
    for row, size in enumerate(frames.sizes[table.pictures].tolist()):
        corners = rectangles.around_outline(traced.outlines[row], size)
        if corners is None or len(np.unique(corners, axis=0)) < len(corners):
            corners = np.zeros((4, 2))  # It is dropped, as an empty box.
        fitted.outlines.append(outlines.of_polygons([corners.round(2).ravel().tolist()]))
        fitted.corners[row] = *corners.min(axis=0), *corners.max(axis=0)
    return fitted


def _or_else(corners: Floats, extents: Floats) -> Floats:
    """Fill in missing boxes. An object without a box takes the one around its outline or its points."""
    return np.where(_is_empty(corners)[:, None], extents, corners)


def _is_empty(corners: Floats) -> Flags:
    return ~((corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1]))


def _with_details(
    table: ObjectTable, samples: Samples[Objects], outlines: Packed | None = None, points: Packed | None = None
) -> ObjectTable:
    """Return the samples with these details alone, one for each object, in the pictures' own pixels."""
    objects = table.objects.copy()
    objects["detail"] = np.arange(len(objects))
    resized = replace(table, objects=objects, frames=samples.sizes, stated_areas=table.areas)
    return replace(resized, outlines=outlines or Packed(), points=points or Packed())


def _finish(
    samples: Samples[Objects],
    table: ObjectTable,
    frames: PictureFrames,
    drawn: Floats,
    context: DataContext,
    details: Packed | None = None,
    may_overhang: bool = False,
) -> Samples[Objects]:
    """Return the samples with the `drawn` boxes cut to their pictures and sorted.

    The fingerprints cover each object's `details`.
    """
    pictures, details = table.pictures, details or Packed()
    corners = drawn.clip(0, np.tile(samples.sizes, 2)[pictures]).round(2)
    is_empty, is_gone = _is_empty(drawn), _is_empty(corners)
    is_cut = (np.abs(drawn - corners) > HARMLESS_OVERSHOOT).any(axis=1)
    faults = {
        OTHER_SIZE: np.flatnonzero(frames.mismatched),
        EMPTY: pictures[is_empty],
        OUTSIDE: pictures[is_gone & ~is_empty],
        CUT: pictures[is_cut & ~is_gone & (not may_overhang)],
    }
    _note(samples, faults, context)

    objects = table.objects.copy()
    objects["corners"] = corners
    table = replace(table, objects=objects).keep(np.flatnonzero(~is_gone))
    key = ["boxes", table.names, table.objects.tobytes(), table.edges.tobytes(), bytes(details.content)]
    order, labels = remember(context.cache, key, lambda: _order_objects(table, details))
    return with_table(samples, table.keep(order), labels)


def _order_objects(table: ObjectTable, details: Packed) -> tuple[NDArray[np.int32], list[str]]:
    """Return the order that sorts each picture's objects, and a fingerprint of each picture's in that order."""
    keys = (table.pictures, table.numbered(sorted(table.names)), *table.corners.T, table.difficult, table.crowd)
    order = np.lexsort(keys[::-1]).astype(np.int32)
    return order, list(_fingerprints(table.keep(order), details))


def _fingerprints(table: ObjectTable, details: Packed) -> Iterator[str]:
    for picture in range(len(table)):
        places = table.objects["detail"][table.edges[picture] : table.edges[picture + 1]] if details.content else ()
        yield fingerprint(chain(map(tuple, table[picture].boxes), (details[place] for place in places)))
