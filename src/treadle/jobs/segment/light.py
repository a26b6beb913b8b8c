"""A small decoder for features that already know what is where, as a foundation model's do."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.engine.devices import in_fastest_layout
from treadle.nn.layers import convolution

WIDTH, FINE_WIDTH = 128, 32


class LightDecoder(nn.Module):
    """From a map at stride 16 to one at stride 4. A shallow stem on the picture itself supplies the edges."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.coarse = nn.Sequential(nn.Dropout(0.1), convolution(channels, WIDTH, kernel=1), convolution(WIDTH, WIDTH))
        self.enlarge = nn.Sequential(nn.Conv2d(WIDTH, 4 * FINE_WIDTH, 1), nn.PixelShuffle(2))
        self.stem = nn.Sequential(
            convolution(3, FINE_WIDTH // 2, stride=2), convolution(FINE_WIDTH // 2, FINE_WIDTH, stride=2)
        )
        self.fine = convolution(2 * FINE_WIDTH, FINE_WIDTH)

    def forward(self, normalised: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """The coarse map and the fine one."""
        coarse, edges = self.coarse(in_fastest_layout(features)), self.stem(normalised)
        enlarged = F.interpolate(self.enlarge(coarse), edges.shape[2:], mode="bilinear").to(edges.dtype)
        return coarse, self.fine(torch.cat([enlarged, edges], 1))
