"""Photos that are turned by an EXIF tag, whose annotation states one size and has boxes that fit only the other."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from treadle.data.arrays import Flags, Floats
from treadle.data.listing import Files
from treadle.data.reading.tree import Tree
from treadle.data.sources import images
from treadle.data.sources.images import SIDEWAYS, DamagedImageError, Decoder
from treadle.data.structures.boxes import SHARES, ObjectTable
from treadle.errors import UserError
from treadle.messages import count

# A box that is drawn carelessly overshoots by less than this share of the side.
OVERSHOOT = 0.03
CLEAR_MAJORITY = 4


def settle_frames(tree: Tree, table: ObjectTable, files: Files) -> ObjectTable:
    """Swap the stated width and height of turned photos, where their boxes were drawn on the other side up.

    A photo whose boxes fit either way goes with those that tell, since one tool drew them all.
    """
    reach = np.zeros((len(table), 2))
    np.fmax.at(reach, table.pictures, table.corners[:, 2:])
    is_stated = table.frames.any(axis=1) & (table.frames != SHARES).any(axis=1)
    fits, fits_swapped = (is_stated & _fits(reach, frames) for frames in (table.frames, table.frames[:, ::-1]))
    if not (fits_swapped & ~fits).any():
        return table
    is_turned = np.zeros(len(table), bool)
    is_turned[np.flatnonzero(is_stated)] = _are_turned(tree, table, files, np.flatnonzero(is_stated).tolist())
    against, agreeing = is_turned & fits_swapped & ~fits, is_turned & fits & ~fits_swapped
    either = is_turned & fits & fits_swapped & (table.counts > 0)
    if against.sum() > CLEAR_MAJORITY * agreeing.sum():
        against |= either
    elif either.any() and CLEAR_MAJORITY * against.sum() > agreeing.sum():
        first, second = (files.path(int(flags.argmax())) for flags in (against, agreeing))
        raise UserError(
            f"{first} and {second} are turned by their EXIF tags, and their boxes were drawn on different sides up. "
            f"The boxes of {count(int(either.sum()), 'other photo')} fit either way. Give each photo the width and "
            "height that it had when its boxes were drawn."
        )
    for row in np.flatnonzero(against).tolist():
        tree.note(files.path(row), "turned photo whose stated width and height are swapped, to fit its boxes")
    return replace(table, frames=np.where(against[:, None], table.frames[:, ::-1], table.frames))


def _fits(reach: Floats, frames: np.ndarray) -> Flags:
    return (reach <= frames * (1 + OVERSHOOT) + 1).all(axis=1)


def _are_turned(tree: Tree, table: ObjectTable, files: Files, rows: list[int]) -> list[bool]:
    """Say which photos lie on their sides, and have the stated size one way up or the other."""
    decoder = Decoder(tree.context.max_pixels)

    def is_turned(row: int) -> bool:
        tree.disk.watch(path := files.path(row))
        with suppress(DamagedImageError), decoder.opened(path, images.read(path)) as image:
            return images.orientation(image) in SIDEWAYS and sorted(image.size) == sorted(table.frames[row].tolist())
        return False

    return list(tree.context.in_threads(is_turned, rows, "Checking files"))
