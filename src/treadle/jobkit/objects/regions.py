"""A second look at each box, which draws a map of it: a mask, or a heat map for each keypoint.

The head sees a window around the box at one fixed size, so it need not learn the same shape at every scale.
"""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.engine.devices import at_least_fp32
from treadle.jobkit.objects.model import OneStage, Proposals
from treadle.jobkit.objects.prediction import windows_around
from treadle.jobkit.objects.selection import Found
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.nn.layers import convolution

MAP_SIDE = 32
WIDTHS = (64, 96, 128)
LEAST_FINE_WIDTH, PIXEL_WIDTH = 32, 16
WINDOWS_AT_ONCE = 32


def cell_centres(windows: Tensor, side: int) -> Tensor:
    """Return the x of each column and the y of each row of a grid over each window, in shape (..., 2, side)."""
    shares = (torch.arange(side, device=windows.device) + 0.5) / side
    return windows[..., :2, None] + (windows[..., 2:] - windows[..., :2])[..., None] * shares


def crops(maps: Tensor, windows: Tensor, side: int) -> Tensor:
    """Cut windows (batch, windows, 4) of maps (batch, channels, height, width), as (batch * windows, channels, side,
    side).

    Corners count the maps' cells, and a window that runs backwards is mirrored. The filter is bilinear, and widens
    to shrink without aliasing. As two matrix products it is deterministic on every device, unlike `grid_sample`.
    """
    centres = cell_centres(windows, side)
    reaches = ((windows[..., 2:] - windows[..., :2]).abs() / side).clamp(min=1)

    def weights(axis: int, cells: int) -> Tensor:
        gaps = centres[..., axis, :, None] - (torch.arange(cells, device=maps.device) + 0.5)
        nearness = (1 - gaps.abs() / reaches[..., axis, None, None]).clamp(min=0)
        return (nearness / nearness.sum(-1, keepdim=True).clamp(min=1)).to(maps.dtype)

    channels, height, width = maps.shape[1:]
    rows = weights(1, height).flatten(1, 2) @ maps.permute(0, 2, 3, 1).flatten(2)
    columns = rows.reshape(-1, side, width, channels).transpose(1, 2).flatten(2)
    cropped = weights(0, width).flatten(0, 1) @ columns
    return cropped.reshape(-1, side, side, channels).permute(0, 3, 2, 1)


class RegionHead(nn.Module):
    """A small U-net on the pyramid's features, which know what is there, and then on the pixels, which know where."""

    def __init__(self, channels: int, stride: int, outputs: int) -> None:
        super().__init__()
        self._stride, first, fine = stride, WIDTHS[0], max(LEAST_FINE_WIDTH, 2 * outputs)
        self.narrow = convolution(channels, first, kernel=1)
        # The object is the one that fills the window, so a cell needs to know its place.
        self.places = nn.Parameter(0.1 * torch.randn(1, first, MAP_SIDE // 2, MAP_SIDE // 2))
        self.down = nn.ModuleList(
            convolution(inputs, width, stride=2 if level else 1)
            for level, (inputs, width) in enumerate(zip((first, *WIDTHS), WIDTHS, strict=False))
        )
        self.up = nn.ModuleList(
            nn.Sequential(convolution(width, width), convolution(width, narrower, kernel=1))
            for width, narrower in zip(WIDTHS[::-1], (*WIDTHS[-2::-1], fine), strict=True)
        )
        self.pixels = nn.Sequential(convolution(3, PIXEL_WIDTH, stride=2), convolution(PIXEL_WIDTH, fine))
        self.fuse = convolution(fine, fine)
        self.draw = nn.Conv2d(fine, outputs, 1)

    def forward(self, images: Tensor, features: Tensor, windows: Tensor) -> Tensor:
        """Compute logits of shape (batch, windows, outputs, side, side), for windows in the images' pixels."""
        hidden = crops(self.narrow(features), windows / self._stride, MAP_SIDE // 2) + self.places
        skips = [self.pixels(crops(images, windows, 2 * MAP_SIDE))]
        for layer in self.down:
            skips.append(hidden := layer(hidden))
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            hidden = skip + F.interpolate(layer(hidden), scale_factor=2)
        return at_least_fp32(self.draw(self.fuse(hidden))).unflatten(0, (-1, windows.shape[1]))


class RegionDetector(OneStage):
    """The one-stage detector with a `RegionHead`. In training, the windows come from the true boxes."""

    def __init__(self, spec: DetectorSpec, pretrained: bool, outputs: int) -> None:
        super().__init__(spec, pretrained)
        self.regions = RegionHead(self.width, spec.strides[0], outputs)

    def forward(  # type: ignore[override]
        self, images: Tensor, windows: Tensor, features: Tensor | None = None
    ) -> tuple[Proposals, Tensor]:
        maps = self.pyramid(images, features)
        return self.propose(maps), self.regions(images, maps[0], windows)

    def detect(self, images: Tensor, overlap: float | None = None, least: float = 0) -> tuple[Tensor, ...]:
        maps = self.pyramid(images)
        found = self.select(self.propose(maps), overlap, least)
        if least:  # A graph has fixed shapes. Elsewhere the head need not look at rows that only pad the list.
            rows = max(1, int(found.scores.count_nonzero(1).max()))
            found = Found(*(part[:, :rows] for part in found))
        parts = windows_around(found.boxes).split(WINDOWS_AT_ONCE, 1)
        return *found, torch.cat([self.read(self.regions(images, maps[0], part), part) for part in parts], 1)

    @abstractmethod
    def read(self, logits: Tensor, windows: Tensor) -> Tensor:
        """Read what the head's maps say of each object: the last of the spec's `outputs`."""
