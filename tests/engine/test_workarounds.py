"""Each stand-in gives the values and gradients of the kernel that it replaces, and breaks none of a device's rules."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.simulator import real_or_simulated
from treadle.engine.devices import kernels
from treadle.engine.workarounds import workarounds

MAPS, CLIPS = (2, 3, 7, 10), (2, 3, 5, 7, 6)


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.AvgPool2d(3, 2, 1, count_include_pad=False), MAPS),
        (partial(F.avg_pool2d, kernel_size=3, padding=(0, 1)), MAPS),
        (nn.MaxPool2d(3, 2, 1), MAPS),
        (lambda maps: F.batch_norm(maps, None, None, training=True), MAPS),
        *((nn.AdaptiveAvgPool2d(bins), MAPS) for bins in (1, 2, 6, 9, (None, 3))),
        (partial(F.interpolate, size=(4, 13), mode="bicubic", antialias=True), MAPS),
        (partial(F.interpolate, size=5, mode="bicubic", align_corners=True), MAPS),
        (partial(F.interpolate, scale_factor=0.55, mode="bilinear", antialias=True), MAPS),
        (lambda maps: F.grid_sample(maps, maps[:, :2].movedim(1, -1), align_corners=False), MAPS),
        (lambda maps: F.cross_entropy(maps, maps.argmin(1)), MAPS),
        (nn.AdaptiveAvgPool3d((2, 1, 4)), CLIPS),
        (nn.MaxPool3d(3, 2, 1), CLIPS),
        (nn.MaxPool3d((1, 2, 2), ceil_mode=True), CLIPS),
        (nn.MaxPool3d(2, 1, dilation=2), CLIPS),
        (nn.AvgPool3d((1, 2, 2), ceil_mode=True, count_include_pad=False), CLIPS),
        (nn.AvgPool3d(3, 2, 1, ceil_mode=True), CLIPS),
        (nn.AvgPool3d(2, divisor_override=3), CLIPS),
    ],
)
def test_a_stand_in_equals_the_cpus_kernel(layer, shape, device):
    layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0)).contiguous(memory_format=layout)

    def outcome(place):
        inputs = values.to(place, copy=True).requires_grad_()
        with workarounds(torch.device(place)):
            outputs = layer(inputs)
        outputs.sin().sum().backward()
        return outputs.detach().cpu(), inputs.grad.cpu()

    expected = outcome("cpu")
    with real_or_simulated(device), kernels(deterministic=device == "cuda"):
        found = outcome(device)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
