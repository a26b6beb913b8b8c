"""A backbone's feature maps at several strides, for jobs whose output is dense."""

from typing import Any

from torch import Tensor, nn

from treadle.errors import UserError
from treadle.nn import backbones

STAGES = 4


def create(name: str, size: tuple[int, int], pretrained: bool, output_stride: int = 32, **arguments: Any) -> Any:
    """A backbone that returns a map per stage, of which the last four are at strides 4, 8, 16 and 32 or dilated.

    `arguments` go to timm.
    """
    dilation = {} if output_stride == 32 else {"output_stride": output_stride}
    backbone: Any = backbones.create(name, size, pretrained, features_only=True, **dilation, **arguments)
    strides = [stage["reduction"] for stage in backbone.feature_info.info]
    if strides[-STAGES:] != [min(stride, output_stride) for stride in (4, 8, 16, 32)]:
        raise UserError(
            f"--backbone {name} has features at strides {strides}, and this job needs them at 4, 8, 16 "
            "and 32. Choose a backbone with stages, such as a ResNet, EfficientNet, ConvNeXt or Swin."
        )
    return backbone


def channels(backbone: Any) -> list[int]:
    return backbone.feature_info.channels()


def extract(backbone: nn.Module, images: Tensor) -> list[Tensor]:
    """The maps with their channels second, which Swin's are not."""
    maps = backbone(images)
    return [m.permute(0, 3, 1, 2) for m in maps] if getattr(backbone, "output_fmt", None) == "NHWC" else maps


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )
