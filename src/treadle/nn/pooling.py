"""Pooling that every device can do."""

from torch import Tensor, nn

from treadle.engine.workarounds import adaptive_avg_pool


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    """For bins that may not divide the map, which MPS's own kernel refuses even in inference."""

    def forward(self, input: Tensor) -> Tensor:
        return adaptive_avg_pool(input, self.output_size, 2) if input.device.type == "mps" else super().forward(input)
