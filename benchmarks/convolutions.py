"""Milliseconds for a 3x3 convolution's forward and backward passes on the CPU, with torch's weight gradient and ours.

The shapes lie on both sides of the limits in treadle/engine/convolution.py.
"""

import statistics
from functools import partial

import torch
import torch.nn.functional as F
from measure import interleaved, seconds

from treadle.engine.workarounds import PatchGradientConv2d
from treadle.environment import keep_freed_memory

BATCH_SIZE = 32
CHANNELS_AND_SIDES = [(512, 1), (512, 3), (512, 4), (512, 7), (256, 2), (256, 4), (256, 6), (128, 4)]
WAYS = {"torch": F.conv2d, "ours": PatchGradientConv2d.apply}


def both_passes(convolve, maps, weight):
    torch.autograd.grad(convolve(maps, weight, None, (1, 1), (1, 1)), (maps, weight), maps)


keep_freed_memory()
for dtype in (torch.bfloat16, torch.float32):
    for channels, side in CHANNELS_AND_SIDES:
        shapes = (BATCH_SIZE, channels, side, side), (channels, channels, 3, 3)
        leaves = [torch.randn(own).to(dtype, memory_format=torch.channels_last).requires_grad_() for own in shapes]
        times = interleaved(
            {name: partial(seconds, partial(both_passes, way, *leaves)) for name, way in WAYS.items()}, 7
        )
        figures = ", ".join(f"{name} {1000 * statistics.median(own):.1f}" for name, own in times.items())
        print(f"{dtype}, {channels} channels, {side}x{side}: {figures}")
