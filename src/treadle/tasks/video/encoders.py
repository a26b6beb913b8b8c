"""The networks that turn one segment's frames into features."""

from typing import Any

import torchvision
from torch import nn

from treadle.errors import UserError
from treadle.nn import backbones
from treadle.tasks.video.inflation import MeanOverClip, inflate, take_channels
from treadle.tasks.video.spec import VideoSpec

# The channels of each convolution in C3D's five stages.
C3D_STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))
C3D_WIDTH = 4096


def create(spec: VideoSpec, channels: int, pretrained: bool) -> nn.Module:
    """tsn's takes frames stacked as channels, and the others (batch, channels, frames, height, width)."""
    size = spec.preprocessing.size
    if spec.network == "c3d":
        return _c3d(channels, spec.frames, size)
    if spec.network in ("tsn", "i3d"):
        encoder = backbones.create(spec.backbone, size, pretrained, num_classes=0)
    else:
        encoder = _from_torchvision(spec.network, pretrained)
    take_channels(encoder, channels * spec.frames if spec.network == "tsn" else channels)
    if spec.network == "i3d":
        inflate(encoder, spec.backbone)
    return encoder


def kinetics_preprocessing(name: str) -> Any:
    """What torchvision's weights were trained with: `mean`, `std` and `crop_size`."""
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
    """With BatchNorm, which the original lacks, so that it trains from nothing at the usual rates."""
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
