"""Giving a 2-D ResNet a time axis, and fitting kernels to other inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.models.resnet import ResNet
from torch import Tensor, nn

from treadle.errors import UserError

TIME_KERNEL = 3


def fitted_kernel(kernel: Tensor, shape: Sequence[int]) -> Tensor:
    """The kernel spread over time or over other channels, so that a still, grey input gives what it gave before."""
    if kernel.ndim == 4 and len(shape) == 5:
        kernel = kernel[:, :, None].repeat(1, 1, shape[2], 1, 1) / shape[2]
    if kernel.ndim == len(shape) > 3 and kernel.shape[1] == 3 != shape[1]:
        unit = kernel if shape[1] % 3 == 0 else kernel.sum(1, keepdim=True)
        repeats = shape[1] // unit.shape[1]
        kernel = torch.cat([unit] * repeats, 1) / repeats
    return kernel


def take_channels(network: nn.Module, channels: int) -> None:
    """Have the network's first convolution take so many channels."""
    first = next(module for module in network.modules() if isinstance(module, nn.Conv2d | nn.Conv3d))
    kernel = first.weight.detach()
    first.weight = nn.Parameter(fitted_kernel(kernel, (len(kernel), channels, *kernel.shape[2:])))
    first.in_channels = channels


def inflate(resnet: nn.Module, name: str) -> None:
    """I3D: the stem and each block's first convolution span three frames, and the stem keeps every fourth."""
    if not isinstance(resnet, ResNet):
        raise UserError(f"--network i3d inflates a ResNet, which --backbone {name} is not. Use --network tsn.")
    stem = next(module for module in resnet.modules() if isinstance(module, nn.Conv2d))
    for parent in list(resnet.modules()):
        for role, layer in parent.named_children():
            if isinstance(layer, nn.Conv2d):
                spans_time = layer is stem or (role == "conv1" and parent is not resnet)
                setattr(parent, role, _convolution(layer, TIME_KERNEL if spans_time else 1, 2 if layer is stem else 1))
            elif type(layer) is nn.BatchNorm2d:
                setattr(parent, role, norm := nn.BatchNorm3d(layer.num_features, layer.eps))
                norm.load_state_dict(layer.state_dict())
            elif isinstance(layer, nn.MaxPool2d | nn.AvgPool2d):
                setattr(parent, role, _pool(layer))
    resnet.global_pool = MeanOverClip()


class MeanOverClip(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3, 4))


def _convolution(flat: Any, frames: int, stride: int) -> nn.Conv3d:
    deep = nn.Conv3d(
        flat.in_channels,
        flat.out_channels,
        kernel_size=_with_time(frames, flat.kernel_size),
        stride=_with_time(stride, flat.stride),
        padding=_with_time(frames // 2, flat.padding),
        dilation=_with_time(1, flat.dilation),
        groups=flat.groups,
        bias=False,
    )
    deep.weight, deep.bias = nn.Parameter(fitted_kernel(flat.weight.detach(), deep.weight.shape)), flat.bias
    return deep


def _with_time(time: int, space: tuple[int, int]) -> tuple[int, int, int]:
    return time, *space


def _pool(flat: Any) -> nn.Module:
    kernel, stride, padding = ((side, side) for side in (flat.kernel_size, flat.stride, flat.padding))
    if isinstance(flat, nn.MaxPool2d):
        return nn.MaxPool3d((TIME_KERNEL, *kernel), (2, *stride), (TIME_KERNEL // 2, *padding))
    return nn.AvgPool3d((1, *kernel), (1, *stride), (0, *padding), flat.ceil_mode, flat.count_include_pad)
