"""A caller's tensors as pictures."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from treadle.errors import UserError


def arrays(tensor: Tensor, axes: int) -> Iterator[np.ndarray]:
    """Convert a tensor to 8-bit arrays with their channels last.

    One input has up to so many `axes`, and one more makes a batch.
    """
    pixels = tensor[None] if tensor.ndim == 2 else tensor
    if not 3 <= pixels.ndim <= axes + 1 or pixels.shape[-3] > 4 or 0 in pixels.shape[-axes:]:
        shape = "frames, " * (axes == 4) + "1 to 4 channels, height, width"
        raise UserError(f"Cannot predict on a tensor of shape {tuple(tensor.shape)}. Give ({shape}), or a batch.")
    for one in pixels if pixels.ndim > axes else [pixels]:
        yield _as_uint8(one.detach()).movedim(-3, -1).cpu().numpy()


def _as_uint8(pixels: Tensor) -> Tensor:
    if pixels.dtype == torch.uint8:
        return pixels
    levels = (pixels.float() * 255).round()
    if not (pixels.is_floating_point() and levels.min() >= 0 and levels.max() <= 255):
        raise UserError(
            f"Cannot predict on a {pixels.dtype} tensor with values from {pixels.min():.3g} to {pixels.max():.3g}. "
            "Give uint8, or floats from 0 to 1: the model normalises them itself."
        )
    return levels.byte()
