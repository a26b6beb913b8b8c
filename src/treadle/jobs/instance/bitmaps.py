"""True masks as small bitmaps, each over the window around its box, so that all have one shape."""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from treadle.data.augment.geometry import Floats
from treadle.data.context import DataContext
from treadle.data.memo import remembered
from treadle.data.sources.images import Size
from treadle.data.structures import outlines
from treadle.data.structures.boxes import ObjectTable
from treadle.jobkit.objects.regions import MAP_SIDE
from treadle.jobkit.objects.windows import windows_around

SIDE = 2 * MAP_SIDE


def bitmaps(table: ObjectTable, context: DataContext) -> NDArray[np.uint8]:
    """Eight pixels to a byte, in shape (objects, side, side / 8)."""
    windows, frames, drawn = windows_around(table.corners), table.frames[table.pictures], table.each(table.outlines)

    def compute() -> NDArray[np.uint8]:
        rows = context.in_threads(
            lambda row: _bitmap(drawn[row], frames[row].tolist(), windows[row]), range(len(drawn)), "Drawing masks"
        )
        return np.fromiter(rows, np.dtype((np.uint8, (SIDE, SIDE // 8))), len(drawn))

    return remembered(context.cache, ["bitmaps", windows.tobytes(), frames.tobytes(), *drawn], compute)


def _bitmap(outline: bytes, size: Size, window: Floats) -> NDArray[np.uint8]:
    first, last = np.floor(window[:2]).astype(int), np.ceil(window[2:]).astype(int)
    inside = outlines.within(outline, size, (*first.tolist(), *last.tolist()))
    part = (window - np.tile(first, 2)).tolist()
    shares = Image.fromarray(inside.astype(np.float32)).resize((SIDE, SIDE), Image.Resampling.BILINEAR, part)
    return np.packbits(np.asarray(shares) >= 0.5, axis=1, bitorder="little")


def unpacked(packed: Tensor) -> Tensor:
    """As floats, on the device."""
    return (packed[..., None] // 2 ** torch.arange(8, device=packed.device) % 2).flatten(-2).float()
