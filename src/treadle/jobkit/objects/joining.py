"""A thin convolutional branch on the pixels, joined to a transformer's tokens.

The tokens tell objects apart from the start, and need computing only once. The branch learns where their edges are.
"""

from torch import Tensor, nn

from treadle.engine.devices import in_fastest_layout
from treadle.nn.layers import convolution

WIDTH = 64
STRIDES, CHANNELS = (4, 8, 16, 32), (32, WIDTH, WIDTH, WIDTH)
# Cached tokens are the same in every epoch, and would be learnt by heart.
DROPOUT = 0.15


class PixelBranch(nn.Module):
    """From pictures and their tokens to a map at each of `STRIDES`."""

    def __init__(self, token_channels: int) -> None:
        super().__init__()
        self.tokens = nn.Sequential(nn.Dropout(DROPOUT), convolution(token_channels, WIDTH, kernel=1))
        self.to_4 = nn.Sequential(convolution(3, 16, stride=2), convolution(16, CHANNELS[0], stride=2))
        self.to_8 = nn.Sequential(convolution(CHANNELS[0], WIDTH, stride=2), convolution(WIDTH, WIDTH))
        self.to_16, self.to_32 = (convolution(WIDTH, WIDTH, stride=2) for _ in range(2))

    def forward(self, images: Tensor, tokens: Tensor) -> list[Tensor]:
        at_4 = self.to_4(in_fastest_layout(images))
        at_8 = self.to_8(at_4)
        at_16 = self.to_16(at_8) + self.tokens(in_fastest_layout(tokens))
        return [at_4, at_8, at_16, self.to_32(at_16)]
