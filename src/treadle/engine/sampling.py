"""Resizing and sampling maps with gradients that are reproducible on CUDA, and that MPS has in every torch."""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def interpolate(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **settings: Any
) -> Tensor:
    """Resize as `F.interpolate` does. Bicubic and antialiased maps are a product with a matrix for each axis."""
    if not (input.requires_grad and (mode == "bicubic" or settings.get("antialias"))):
        return F.interpolate(input, size, scale_factor, mode, **settings)
    wanted = size if scale_factor is None else scale_factor
    along_rows, along_columns = wanted if isinstance(wanted, tuple | list) else (wanted, wanted)

    def weights(length: int, resized: Any) -> Tensor:
        """Resize the identity along one axis, which shows what each cell adds to each new one."""
        identity = torch.eye(length, device=input.device, dtype=dtype)[None, None]
        if scale_factor is None:
            return F.interpolate(identity, (resized, length), mode=mode, **settings)[0, 0]
        return F.interpolate(identity, scale_factor=(resized, 1.0), mode=mode, **settings)[0, 0]

    dtype = torch.promote_types(input.dtype, torch.float32)
    with torch.autocast(input.device.type, enabled=False):
        rows, columns = weights(input.shape[2], along_rows), weights(input.shape[3], along_columns)
        return (rows @ input.to(dtype) @ columns.T).to(input.dtype)


def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Sample as `F.grid_sample` does. In the form that deformable attention uses, it gathers the four corners."""
    is_usual = input.ndim == 4 and (mode, padding_mode) == ("bilinear", "zeros") and not align_corners
    if not (is_usual and (input.requires_grad or grid.requires_grad)):
        return F.grid_sample(input, grid, mode, padding_mode, align_corners)
    height, width = input.shape[2:]
    points = grid.to(torch.promote_types(grid.dtype, torch.float32)).flatten(1, 2)[:, None]
    x, y = (((points[..., axis] + 1) * side - 1) / 2 for axis, side in enumerate((width, height)))
    corners = []
    for (column, across), (row, down) in product(_neighbours(x), _neighbours(y)):
        is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        weight = across * down * is_inside
        cells = torch.where(is_inside, row * width + column, 0).long()
        corners.append(input.flatten(2).gather(2, cells.expand(-1, input.shape[1], -1)) * weight)
    return torch.stack(corners).sum(0).unflatten(2, grid.shape[1:3])


def _neighbours(places: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return the cell on either side of each place, with its weight."""
    before = places.detach().floor()
    return [(before, 1 - (places - before)), (before + 1, places - before)]
