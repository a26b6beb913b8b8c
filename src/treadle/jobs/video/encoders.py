"""The networks that turn one segment's frames into features."""

from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from timm.models.resnet import ResNet
from torch import Tensor, nn

from treadle.engine.devices import at_least_fp32, in_fastest_layout
from treadle.engine.evaluation import eval_mode
from treadle.errors import UserError, first_line
from treadle.jobs.video.recipe import ON_A_BACKBONE
from treadle.jobs.video.spec import Stream, VideoSpec
from treadle.nn import catalog
from treadle.nn.backbone import Backbone

TIME_KERNEL = 3

# The channels of each convolution in C3D's five stages.
C3D_STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))
C3D_WIDTH = 4096
FLOW_MEAN, FLOW_STD = (0.5, 0.5), (0.226, 0.226)


def fitted_kernel(kernel: Tensor, shape: Sequence[int]) -> Tensor:
    """Return the kernel spread over time or over other channels, so that a still, grey input gives what it gave
    before.
    """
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
    """Give a ResNet a time axis.

    I3D: the stem and each block's first convolution span three frames, and the stem keeps every fourth.
    """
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


class ClipBackbone(Backbone):
    """It encodes segments of shape (batch, frames, channels, height, width), whose channels are those of `streams`."""

    def __init__(self, spec: VideoSpec, streams: Sequence[Stream], pretrained: bool) -> None:
        inputs = spec.preprocessing
        statistics = [(inputs.mean, inputs.std) if kind == "rgb" else (FLOW_MEAN, FLOW_STD) for kind in streams]
        mean, std = (sum(parts, ()) for parts in zip(*statistics, strict=True))
        super().__init__(create(spec, len(mean), pretrained), inputs.model_copy(update={"mean": mean, "std": std}))
        self.channels, self._spec = len(mean), spec

    def encode(self, images: Tensor, **arguments: Any) -> Tensor:
        frames = self.normalise(images.flatten(0, 1)).unflatten(0, images.shape[:2])
        if self._spec.network == "tsn":
            return self(in_fastest_layout(frames.flatten(1, 2)))
        return self(in_fastest_layout(frames.transpose(1, 2)))

    def probe(self) -> Tensor:
        spec, (width, height) = self._spec, self.size
        try:
            with eval_mode(self):
                return self.encode(torch.zeros(1, spec.frames, self.channels, height, width))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(
                f"--network {spec.network} with {spec.backbone} does not take --frames {spec.frames} at --size "
                f"{width}x{height} ({first_line(error)}). Change those, or choose another."
            ) from error


class MotionBackbone(ClipBackbone):
    """A 2-D backbone on each frame, pooled over time into what is there, how much each place changes, and which way.

    The last part changes its sign when a clip is reversed. The pooling has no weights, so all of it can be frozen.
    """

    def encode(self, images: Tensor, **arguments: Any) -> Tensor:
        return self(self.normalise(images.flatten(0, 1)).unflatten(0, images.shape[:2]))

    def _compute(self, normalised: Tensor, *more: Any, **arguments: Any) -> Tensor:
        body: Any = self.body
        maps = body.forward_features(normalised.flatten(0, 1))
        pooled = at_least_fp32(body.forward_head(maps, pre_logits=True)).unflatten(0, (-1, normalised.shape[1]))
        if maps.ndim == 4:
            maps = (maps if getattr(body, "output_fmt", None) == "NHWC" else maps.permute(0, 2, 3, 1)).flatten(1, 2)
        cells = at_least_fp32(maps).unflatten(0, (-1, normalised.shape[1]))
        change = ((cells - cells.mean(1, keepdim=True)).square().mean(1) + 1e-6).sqrt().mean(1)
        times = torch.arange(pooled.shape[1], device=pooled.device) - (pooled.shape[1] - 1) / 2
        return torch.cat([pooled.mean(1), change, (pooled * times[:, None]).mean(1) / pooled.shape[1]], 1)


def create(spec: VideoSpec, channels: int, pretrained: bool) -> nn.Module:
    """Build an encoder.

    tsn's takes frames stacked as channels, and the others (batch, channels, frames, height, width).
    """
    size = spec.preprocessing.size
    if spec.network == "c3d":
        return _c3d(channels, spec.frames, size)
    if spec.network in ON_A_BACKBONE:
        encoder = catalog.create(spec, pretrained, num_classes=0)
    else:
        encoder = _from_torchvision(spec.network, pretrained)
    take_channels(encoder, channels * spec.frames if spec.network == "tsn" else channels)
    if spec.network == "i3d":
        inflate(encoder, spec.backbone)
    return encoder


def kinetics_preprocessing(name: str) -> Any:
    """Return what torchvision's weights were trained with: `mean`, `std` and `crop_size`."""
    return torchvision.models.get_model_weights(name)["DEFAULT"].transforms()


def _from_torchvision(name: str, pretrained: bool) -> nn.Module:
    try:
        network = torchvision.models.get_model(name, weights="DEFAULT" if pretrained else None, progress=False)
    except OSError as error:
        raise UserError(
            f"Cannot download the Kinetics weights of {name} ({error}). Check the connection, pass a copy of "
            "torchvision's file as --weights FILE, or start from nothing with --no-pretrained."
        ) from error
    if name == "s3d":  # Its own pooling fits only 224 pixels.
        network.avgpool, network.classifier = nn.Identity(), nn.Identity()
    else:
        setattr(network, "fc" if hasattr(network, "fc") else "head", nn.Identity())
    if hasattr(network, "fc"):
        network.avgpool = MeanOverClip()  # Adaptive pooling has no reproducible backward pass on CUDA.
    return network


def _c3d(channels: int, frames: int, size: tuple[int, int]) -> nn.Module:
    """Build C3D. With BatchNorm, which the original lacks, so that it trains from nothing at the usual rates."""
    layers: list[nn.Module] = []
    extent = [frames, *size[::-1]]
    for stage, widths in enumerate(C3D_STAGES):
        for width in widths:
            layers += [nn.Conv3d(channels, width, 3, padding=1, bias=False), nn.BatchNorm3d(width), nn.ReLU(True)]
            channels = width
        pool = [min(side, 1 if stage == axis == 0 else 2) for axis, side in enumerate(extent)]
        layers.append(nn.MaxPool3d((pool[0], pool[1], pool[2]), ceil_mode=True))
        extent = [-(-side // step) for side, step in zip(extent, pool, strict=True)]
    layers.append(nn.Flatten())
    for inputs in (channels * extent[0] * extent[1] * extent[2], C3D_WIDTH):
        layers += [nn.Linear(inputs, C3D_WIDTH), nn.ReLU(True), nn.Dropout(0.5)]
    return nn.Sequential(*layers)
