"""One affine map per sample: drawn on the host, applied on the device.

A map takes a point of the output to the point of the source that it shows. Both run from -1 to 1 across their
picture, so a map does not depend on the resolution at which the source is stored.
"""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from treadle.data.arrays import Floats
from treadle.data.sources.images import Size


def random_crops(
    rng: np.random.Generator,
    aspects: Floats,
    size: Size,
    least_area: float,
    most_stretch: float = 4 / 3,
    whole: bool = False,
) -> Floats:
    """Draw maps to crops that lie inside pictures of the given width-to-height ratios.

    A crop covers between `least_area` and all of the largest box that has the shape of `size`. For a model that
    predicts from `whole` pictures, half are not cropped, or things would always look smaller than in training.
    """
    if least_area == 1:
        return windows(np.zeros((len(aspects), 2)), largest_box(aspects, size))
    side = np.sqrt(rng.uniform(least_area, 1, (len(aspects), 1)))
    stretch = most_stretch ** (rng.uniform(-0.5, 0.5, (len(aspects), 1)) * [1, -1])
    maps = random_windows(rng, np.minimum(1, largest_box(aspects, size) * side * stretch))
    return np.where(rng.random((len(maps), 1, 1)) < 0.5, np.eye(2, 3), maps) if whole else maps


def largest_box(aspects: Floats, size: Size) -> Floats:
    """Return the share of each picture's width and height that the largest box in the shape of `size` covers."""
    wider = aspects / (size[0] / size[1])
    return np.minimum(1, np.stack([1 / wider, wider], axis=1))


def windows(centres: Floats, extents: Floats) -> Floats:
    """Make maps to upright windows, given their centres and half sizes."""
    maps = np.zeros((len(centres), 2, 3))
    maps[:, 0, 0], maps[:, 1, 1], maps[:, :, 2] = *extents.T, centres
    return maps


def random_scales(rng: np.random.Generator, samples: int, limits: tuple[float, float]) -> Floats:
    """Draw a column of factors between the limits, as likely to halve as to double."""
    return np.exp(rng.uniform(np.log(limits[0]), np.log(limits[1]), (samples, 1)))


def random_windows(rng: np.random.Generator, extents: Floats) -> Floats:
    """Draw maps to windows of the given half sizes: anywhere inside the picture or, where they are larger,
    around it.
    """
    return windows(rng.uniform(-1, 1, extents.shape) * (1 - extents), extents)


def flip_randomly(rng: np.random.Generator, maps: Floats, flip: str) -> Floats:
    """Mirror each map at random. `flip` is none, horizontal, vertical or both."""
    flips = (rng.random((len(maps), 3)) < 0.5) & [flip in ("horizontal", "both"), flip in ("vertical", "both"), False]
    return maps * np.where(flips, -1, 1)[:, None, :]


def turn(maps: Floats, quarters: NDArray[np.int64]) -> Floats:
    """Return the maps with each output turned by its number of right angles."""
    quarter = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    return maps @ np.stack([np.linalg.matrix_power(quarter, turns) for turns in range(4)])[quarters]


def pixel_centres(size: Size, device: torch.device) -> list[Tensor]:
    """Return the x of each column's centre, and the y of each row's."""
    return [(2 * torch.arange(length, device=device) + 1) / length - 1 for length in size]


def sampling_grid(maps: Tensor, size: Size) -> Tensor:
    """Return the source point of every output pixel's centre. Element-wise, so no matmul setting costs precision."""
    x, y = pixel_centres(size, maps.device)
    along_row = maps[:, None, :, 0] * x[:, None] + maps[:, None, :, 2]
    down_column = maps[:, None, :, 1] * y[:, None]
    return along_row[:, None] + down_column[:, :, None]


def outside(grid: Tensor) -> Tensor:
    """Make masks of shape (batch, 1, height, width) that are true where a grid points past its source's edge."""
    x, y = grid.abs().unbind(-1)
    return ((x > 1) | (y > 1))[:, None]


def warp(images: Tensor, grid: Tensor, mode: Literal["bilinear", "nearest"] = "bilinear") -> Tensor:
    """Sample float images of shape (batch, channels, height, width). Past the edge, they are mirrored."""
    return F.grid_sample(images, grid, mode=mode, padding_mode="reflection", align_corners=False)


def random_boxes(rng: np.random.Generator, sides: Floats, size: Size) -> NDArray[np.int64]:
    """Draw pixel boxes (x1, y1, x2, y2) of the given widths and heights, centred anywhere and cut at the edges."""
    corners = np.floor(rng.random(sides.shape) * size - sides / 2)
    return np.concatenate([corners, corners + sides.round()], axis=1).clip(0, size * 2).astype(np.int64)


def inside(boxes: Tensor, size: Size) -> Tensor:
    """Make masks of shape (batch, 1, height, width) that are true within each pixel box."""
    x, y = (torch.arange(n, device=boxes.device) for n in size)
    left, top, right, bottom = boxes[:, :, None].unbind(1)
    return ((x >= left) & (x < right))[:, None, None, :] & ((y >= top) & (y < bottom))[:, None, :, None]
