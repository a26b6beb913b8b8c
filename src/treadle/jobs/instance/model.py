"""The network of `instance`, its loss, and the small bitmaps that it learns to draw."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from treadle.data.arrays import Floats
from treadle.data.context import DataContext
from treadle.data.memo import remember
from treadle.data.sources.images import Size
from treadle.data.structures import outlines
from treadle.data.structures.boxes import ObjectTable
from treadle.engine.batch_loader import Batch
from treadle.jobkit.objects.objective import RegionLosses
from treadle.jobkit.objects.prediction import windows_around
from treadle.jobkit.objects.regions import MAP_SIDE, RegionDetector, crops
from treadle.jobs.instance.predictor import InstanceSpec

SIDE = 2 * MAP_SIDE


def bitmaps(table: ObjectTable, context: DataContext) -> NDArray[np.uint8]:
    """Draw each object's mask over its window. Eight pixels to a byte, in shape (objects, side, side / 8)."""
    windows, frames, drawn = windows_around(table.corners), table.frames[table.pictures], table.each(table.outlines)

    def compute() -> NDArray[np.uint8]:
        rows = context.in_threads(
            lambda row: _bitmap(drawn[row], frames[row].tolist(), windows[row]), range(len(drawn)), "Drawing masks"
        )
        return np.fromiter(rows, np.dtype((np.uint8, (SIDE, SIDE // 8))), len(drawn))

    return remember(context.cache, ["bitmaps", windows.tobytes(), frames.tobytes(), *drawn], compute)


def _bitmap(outline: bytes, size: Size, window: Floats) -> NDArray[np.uint8]:
    first, last = np.floor(window[:2]).astype(int), np.ceil(window[2:]).astype(int)
    inside = outlines.within(outline, size, (*first.tolist(), *last.tolist()))
    part = (window - np.tile(first, 2)).tolist()
    shares = Image.fromarray(inside.astype(np.float32)).resize((SIDE, SIDE), Image.Resampling.BILINEAR, part)
    return np.packbits(np.asarray(shares) >= 0.5, axis=1, bitorder="little")


def unpack_bitmaps(packed: Tensor) -> Tensor:
    """Unpack bitmaps as floats, on the device."""
    return (packed[..., None] // 2 ** torch.arange(8, device=packed.device) % 2).flatten(-2).float()


class MaskLosses(RegionLosses):
    """Cross-entropy and Dice on each window's mask."""

    name = "mask_loss"

    def prepare(self, batch: Batch) -> Batch:
        whole = unpack_bitmaps(batch["details"]).flatten(0, 1)[:, None]
        masks = crops(whole, batch["shares"].flatten(0, 1)[:, None] * SIDE, MAP_SIDE)[:, 0]
        # The rest of an object that a crop or a mosaic's seam cuts off is not there to be seen.
        limits = batch["limits"].flatten(0, 1)[..., None]
        centres = (torch.arange(MAP_SIDE, device=limits.device) + 0.5) / MAP_SIDE
        columns, rows = ((centres > limits[:, :2]) & (centres < limits[:, 2:])).unbind(1)
        return batch | {"masks": (masks * (rows[:, :, None] & columns[:, None])).unflatten(0, batch["weights"].shape)}

    def per_window(self, logits: Tensor, batch: Batch) -> Tensor:
        logits, masks = logits.flatten(2), batch["masks"].flatten(2).to(logits)
        chances = logits.sigmoid()
        dice = (2 * (chances * masks).sum(2) + 1) / (chances.square().sum(2) + masks.square().sum(2) + 1)
        return F.binary_cross_entropy_with_logits(logits, masks, reduction="none").mean(2) + 1 - dice


class InstanceSegmenter(RegionDetector):
    """One mask serves all classes, so a rare class has the outlines of the others to learn from."""

    def __init__(self, spec: InstanceSpec, pretrained: bool) -> None:
        super().__init__(spec, pretrained, outputs=1)

    def read(self, logits: Tensor, windows: Tensor) -> Tensor:
        return logits[:, :, 0].sigmoid()
