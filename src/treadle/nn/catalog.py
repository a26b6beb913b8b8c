"""What is known of the backbone that a recipe names, and making it."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from timm.models import PretrainedCfg
from torch import nn

from treadle.errors import UserError, first_line
from treadle.messages import silenced
from treadle.nn import timm_models
from treadle.nn.backbone import (
    Backbone,
    Inputs,
    MapBackbone,
    PeakBackbone,
    SimplePyramid,
    patch_size,
    patched_size,
    takes_any_size,
)
from treadle.nn.stored_timm import TimmModel

STRIDES = (4, 8, 16, 32)
USUAL_SIDE = 224


class BackboneSpec(Protocol):
    @property
    def backbone(self) -> str: ...

    @property
    def timm_model(self) -> TimmModel | None: ...

    @property
    def preprocessing(self) -> Inputs: ...


@dataclass(frozen=True)
class BackboneInfo:
    """The inputs that suit a backbone. Their side is `side` if that is fixed, and else a multiple of `side_step`."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    side: int
    least_side: int = 32
    side_step: int = 32
    fixed_input_size: bool = False


def require(name: str) -> None:
    timm_models.look_up(name)


def _is_timms(name: str) -> bool:
    return timm_models.is_built_in(name) or timm_models.is_external(name)


def describe(name: str) -> BackboneInfo:
    """Describe a backbone. One that a job builds itself gets ImageNet's usual values."""
    model, config = timm_models.look_up(name) if _is_timms(name) else (None, PretrainedCfg())
    mean, std = tuple(config.mean), tuple(config.std)
    if model and timm_models.is_facebooks(name):  # Its table of positions is for 518 pixels, and is resampled.
        return BackboneInfo(mean, std, USUAL_SIDE, least_side=2 * patch_size(model), side_step=patch_size(model))
    least = config.min_input_size[-1] if config.min_input_size else 32
    return BackboneInfo(mean, std, config.input_size[-1], least, fixed_input_size=config.fixed_input_size)


def model_of(spec: BackboneSpec) -> TimmModel:
    if spec.timm_model is None and timm_models.is_external(spec.backbone):
        raise UserError(f"The backbone {spec.backbone} is not a timm model, and the model file does not describe it.")
    return spec.timm_model or _built_in(spec.backbone)


@cache
def _built_in(name: str) -> TimmModel:
    """Describe one of timm's own models. Cached, since timm copies its whole record of a model for each look."""
    return timm_models.look_up(name)[0]


def maps_need_one_size(model: TimmModel) -> bool:
    """Return whether a backbone gives feature maps only for inputs of the size that it was built for."""
    return model.fixed_input_size and not takes_any_size(model)


def fixed_map_side(name: str) -> int | None:
    """Return the side that a dense job gives such a backbone by default, and None for any other."""
    if not _is_timms(name):
        return None
    model, config = timm_models.look_up(name)
    return config.input_size[-1] if maps_need_one_size(model) else None


def pooled_backbone(spec: BackboneSpec, pretrained: bool, peaks: bool = False) -> Backbone:
    return (PeakBackbone if peaks else Backbone)(create(spec, pretrained, num_classes=0), spec.preprocessing)


def map_backbone(
    spec: BackboneSpec,
    pretrained: bool,
    strides: tuple[int, ...] = STRIDES,
    output_stride: int = 32,
    is_deep: bool = False,
) -> MapBackbone:
    """Build a backbone with maps at `strides`, or dilated so that none is past `output_stride`.

    Stride 2 is left out where the backbone has none. Only a plain transformer can be deep, as `SimplePyramid` has it.
    """
    model, dilated = model_of(spec), tuple(min(stride, output_stride) for stride in strides)
    arguments: dict[str, Any]
    if patch := patch_size(model):
        # Left at its own size, the table of positions loses nothing before it is resampled for each input.
        any_size = {"dynamic_img_size": True, "img_size": None}
        arguments = (
            any_size if takes_any_size(model) else {"img_size": patched_size(spec.preprocessing.size[::-1], patch)}
        )
        body = create(spec, pretrained, num_classes=0, **arguments)
        return SimplePyramid(
            body, spec.preprocessing, tuple(stride for stride in dilated if stride > 2), patch, is_deep
        )
    if is_deep:
        raise UserError(f"--network joined needs a plain transformer, and {spec.backbone} is none. Leave one out.")
    arguments = {} if output_stride == 32 else {"output_stride": output_stride}
    if strides[-1] < STRIDES[-1]:  # The stages after the last that is wanted are not built.
        arguments["out_indices"] = tuple(STRIDES.index(stride) - len(STRIDES) for stride in strides)
    stages: Any = create(spec, pretrained, features_only=True, **arguments)
    found = [stage["reduction"] for stage in stages.feature_info.info]
    if found[-len(STRIDES) :] != [min(stride, output_stride) for stride in STRIDES]:
        raise UserError(
            f"--backbone {spec.backbone} has features at strides {found}, and this job needs them at 4, 8, 16 "
            "and 32. Choose a plain transformer, or a backbone with stages such as a ResNet, ConvNeXt or Swin."
        )
    dilated = dilated[-len(found) :]
    return MapBackbone(
        stages, spec.preprocessing, dilated, stages.feature_info.channels()[-len(dilated) :], model.outline
    )


def create(spec: BackboneSpec, pretrained: bool, **arguments: Any) -> nn.Module:
    """Build the bare timm model. `arguments` go to timm."""
    name, model = spec.backbone, model_of(spec)
    if model.fixed_input_size:
        arguments.setdefault("img_size", spec.preprocessing.size[::-1])
    if pretrained and not timm_models.look_up(name)[1].has_weights:
        raise UserError(
            f"timm has no pretrained weights for --backbone {name}. Add --no-pretrained, or choose another."
        )
    try:
        with silenced("huggingface_hub"):  # A failed download is reported below.
            return model.build(**arguments, **(timm_models.weight_source(name) if pretrained else {}))
    except Exception as error:
        if not pretrained:
            raise UserError(
                f"--backbone {name} cannot be built for this job ({first_line(error)}). Choose another, or change "
                "--size."
            ) from error
        create(spec, pretrained=False, **arguments)  # Where this fails too, the download was not at fault.
        raise UserError(
            f"Cannot download the pretrained weights of {name} ({first_line(error)}). Check the connection, pass a "
            "copy of their file as --weights FILE, or start from nothing with --no-pretrained."
        ) from error
