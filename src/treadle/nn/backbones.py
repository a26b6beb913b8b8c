"""timm's networks as feature extractors."""

from typing import Any

import timm
import torch
from timm.models import PretrainedCfg
from torch import Tensor, nn

from treadle.engine.evaluation import eval_mode
from treadle.errors import UserError, did_you_mean
from treadle.messages import silenced

CELLS = "cells"
"""What stands for the backbone of a network that is made of searched cells."""
OWN = (
    CELLS, "mobilefacenet", "c3d", "r3d_18", "mc3_18", "r2plus1d_18", "s3d", "mvit_v1_b", "mvit_v2_s", "swin3d_t",
    "swin3d_s", "swin3d_b",
)  # fmt: skip
"""The backbones that jobs build themselves."""


def describe(name: str) -> PretrainedCfg:
    """What timm knows of a backbone. Names that point to a hub or a folder are refused."""
    if name in OWN:
        return PretrainedCfg()
    if ":" in name or not timm.is_model(name):
        raise UserError(f"--backbone {name} is not a timm model.{did_you_mean(name, timm.list_models())}")
    try:
        return timm.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError:
        tagged = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise UserError(f"--backbone {name} names weights that timm lacks.{did_you_mean(name, tagged)}") from None


def create(name: str, size: tuple[int, int], pretrained: bool, **arguments: Any) -> nn.Module:
    """The backbone for inputs of `size`, given as width and height. `arguments` go to timm."""
    if name in OWN:
        raise UserError(f"The backbone {name} does not serve this job and --network. Choose a timm model.")
    config = describe(name)
    if config.fixed_input_size:
        arguments["img_size"] = size[::-1]
    if pretrained and not config.has_weights:
        raise UserError(
            f"timm has no pretrained weights for --backbone {name}. Add --no-pretrained, or choose another."
        )
    try:
        with silenced("huggingface_hub"):  # A failed download is reported below.
            return timm.create_model(name, pretrained=pretrained, **arguments)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        if not pretrained:
            raise UserError(
                f"--backbone {name} cannot be built for this job ({reason}). Choose another, or change --size."
            ) from error
        create(name, size, pretrained=False, **arguments)  # Where this fails too, the download was not at fault.
        raise UserError(
            f"Cannot download the pretrained weights of {name} ({reason}). Check the connection, pass a copy of "
            "the timm file as --weights FILE, or start from nothing with --no-pretrained."
        ) from error


def probe(backbone: nn.Module, size: tuple[int, int]) -> Any:
    """The backbone's output for one blank image, from which a head learns its shapes."""
    try:
        with eval_mode(backbone):
            return backbone(torch.zeros(1, 3, *size[::-1]))
    except (AssertionError, RuntimeError) as error:
        raise UserError(
            f"This --backbone does not take --size {size[0]}x{size[1]} ({error}). Try a larger multiple of 32."
        ) from error


class Normalise(nn.Module):
    """Part of every network, so that its input is plain RGB from 0 to 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
