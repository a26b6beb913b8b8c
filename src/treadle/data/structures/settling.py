"""From boxes as they were written to boxes in the upright picture's pixels, inside it and in a fixed order."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from treadle.data.augment.geometry import Floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples
from treadle.data.memo import remembered
from treadle.data.scan import scanned
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.images import SIDEWAYS
from treadle.data.structures.boxes import SHARES, Objects, ObjectTable, with_table

# Rounding, and tools that count pixels from 1, overshoot the edge by this much without meaning anything.
HARMLESS_OVERSHOOT = 1.0
EMPTY, OUTSIDE, CUT = "empty box dropped", "box outside the image dropped", "box cut at the image's edge"
OTHER_SIZE = "size differs from its annotation's, whose boxes are used as written"

Flags = NDArray[np.bool_]


def settled(listed: Samples[Objects], context: DataContext) -> Samples[Objects]:
    """The samples that can be read, with their facts, and each labelled by a fingerprint of its boxes."""
    samples = scanned(listed, context)
    table, sizes = ObjectTable.of(samples), samples.sizes
    drawn, mismatched = _in_upright_pixels(table, sizes, samples.facts["orientation"])
    pictures = table.pictures
    corners = drawn.clip(0, np.tile(sizes, 2)[pictures]).round(2)
    is_empty, is_gone = (~(boxes[:, 2:] > boxes[:, :2]).all(axis=1) for boxes in (drawn, corners))
    is_cut = (np.abs(drawn - corners) > HARMLESS_OVERSHOOT).any(axis=1)
    faults = {
        OTHER_SIZE: np.flatnonzero(mismatched),
        EMPTY: pictures[is_empty],
        OUTSIDE: pictures[is_gone & ~is_empty],
        CUT: pictures[is_cut & ~is_gone],
    }
    for fault, rows in faults.items():
        for place in samples.places[rows]:
            context.skips.note(samples.files.path(place), fault)

    objects = table.objects.copy()
    objects["corners"] = corners
    table = replace(table, objects=objects).keep(np.flatnonzero(~is_gone))
    key = ["boxes", table.names, table.objects.tobytes(), table.edges.tobytes()]
    order, labels = remembered(context.cache, key, lambda: _ordered(table))
    return with_table(samples, table.keep(order), labels)


def _in_upright_pixels(table: ObjectTable, sizes: NDArray[np.int64], turns: NDArray[np.uint8]) -> tuple[Floats, Flags]:
    """The corners, and the pictures whose size is not the one that their annotation states."""
    frames, pictures = table.frames, table.pictures
    in_shares = (frames == SHARES).all(axis=1)
    differs = frames.any(axis=1) & ~in_shares & (frames != sizes).any(axis=1) & (table.counts > 0)
    # Most tools draw on the picture as it is shown. One that ignored the EXIF tag gives itself away by the size.
    unturned = differs & (frames == sizes[:, ::-1]).all(axis=1) & np.isin(turns, SIDEWAYS)
    corners = table.corners * np.tile(np.where(in_shares[:, None], sizes, 1), 2)[pictures]

    rows = np.flatnonzero(unturned[pictures])
    (width, height), turn = sizes[pictures[rows]].T, turns[pictures[rows]]
    y1, x1, y2, x2 = corners[rows].T
    x1, x2 = np.where(np.isin(turn, (6, 7)), (width - x2, width - x1), (x1, x2))
    y1, y2 = np.where(np.isin(turn, (7, 8)), (height - y2, height - y1), (y1, y2))
    corners[rows] = np.stack([x1, y1, x2, y2], axis=1)
    return corners, differs & ~unturned


def _ordered(table: ObjectTable) -> tuple[NDArray[np.int32], list[str]]:
    """The order that sorts each picture's boxes, and a fingerprint of each picture's in that order."""
    keys = (table.pictures, table.numbered(sorted(table.names)), *table.corners.T, table.difficult, table.crowd)
    order = np.lexsort(keys[::-1]).astype(np.int32)
    return order, list(_fingerprints(table.keep(order)))


def _fingerprints(table: ObjectTable) -> Iterator[str]:
    return (fingerprint(map(tuple, table[picture].boxes)) for picture in range(len(table)))
