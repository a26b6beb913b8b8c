"""The backbones that `--backbone` can name, and making them."""

from typing import Any, Protocol

import timm
from timm.models import PretrainedCfg
from torch import nn

from treadle.errors import UserError, did_you_mean
from treadle.messages import silenced
from treadle.nn.backbone import Backbone, Inputs, MapBackbone

STRIDES = (4, 8, 16, 32)


class BackboneSpec(Protocol):
    @property
    def backbone(self) -> str: ...

    @property
    def preprocessing(self) -> Inputs: ...


def require(name: str) -> None:
    if ":" in name or not timm.is_model(name):
        raise UserError(f"--backbone {name} is not a timm model.{did_you_mean(name, timm.list_models())}")
    describe(name)


def describe(name: str) -> PretrainedCfg:
    """What is known of a backbone's weights and input. One that a job builds itself gets ImageNet's usual ones."""
    try:
        return (timm.is_model(name) and timm.get_pretrained_cfg(name)) or PretrainedCfg()
    except RuntimeError:
        tagged = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise UserError(f"--backbone {name} names weights that timm lacks.{did_you_mean(name, tagged)}") from None


def pooled_backbone(spec: BackboneSpec, pretrained: bool) -> Backbone:
    return Backbone(create(spec, pretrained, num_classes=0), spec.preprocessing)


def map_backbone(
    spec: BackboneSpec, pretrained: bool, strides: tuple[int, ...] = STRIDES, output_stride: int = 32
) -> MapBackbone:
    """One with maps at `strides`, or dilated so that none is past `output_stride`. 2 is left out where it has none."""
    arguments: dict[str, Any] = {} if output_stride == 32 else {"output_stride": output_stride}
    if strides[-1] < STRIDES[-1]:  # The stages after the last that is wanted are not built.
        arguments["out_indices"] = tuple(STRIDES.index(stride) - len(STRIDES) for stride in strides)
    body: Any = create(spec, pretrained, features_only=True, **arguments)
    found = [stage["reduction"] for stage in body.feature_info.info]
    if found[-len(STRIDES) :] != [min(stride, output_stride) for stride in STRIDES]:
        raise UserError(
            f"--backbone {spec.backbone} has features at strides {found}, and this job needs them at 4, 8, 16 "
            "and 32. Choose a backbone with stages, such as a ResNet, EfficientNet, ConvNeXt or Swin."
        )
    return MapBackbone(body, spec.preprocessing, tuple(min(own, output_stride) for own in strides[-len(found) :]))


def create(spec: BackboneSpec, pretrained: bool, **arguments: Any) -> nn.Module:
    """The bare timm model. `arguments` go to timm."""
    require(name := spec.backbone)
    config = describe(name)
    if config.fixed_input_size:
        arguments["img_size"] = spec.preprocessing.size[::-1]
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
        create(spec, pretrained=False, **arguments)  # Where this fails too, the download was not at fault.
        raise UserError(
            f"Cannot download the pretrained weights of {name} ({reason}). Check the connection, pass a copy of "
            "the timm file as --weights FILE, or start from nothing with --no-pretrained."
        ) from error
