"""A timm model as a model file describes it. Reading a file that describes none does not import timm."""

import json
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator

from treadle.torch_types import Module

# Arguments by which a configuration from elsewhere could have timm read a file or download one.
LOADING_ARGUMENTS = ("pretrained", "checkpoint", "cache_dir", "pruned", "device")


class TimmModel(BaseModel):
    """All that is needed to build a model with no hub or folder at hand."""

    model_config = ConfigDict(frozen=True)

    architecture: str
    arguments: dict[str, Any] = {}
    fixed_input_size: bool = False

    @field_validator("architecture")
    @classmethod
    def _is_timms_own(cls, name: str) -> str:
        import timm

        if ":" in name or not timm.is_model(name):
            raise ValueError(f"{name} is not a timm model")
        return name

    @field_validator("arguments")
    @classmethod
    def _loads_nothing(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if not name.startswith(LOADING_ARGUMENTS)}

    def build(self, **arguments: Any) -> Module:
        import timm

        return timm.create_model(self.architecture, **self.arguments | arguments)

    def outline(self) -> Module:
        """Build the whole model without any values, to learn of its layers."""
        return _outline(self.architecture, json.dumps(self.arguments))


@cache
def _outline(architecture: str, arguments: str) -> Module:
    import timm
    import torch

    with torch.device("meta"):
        return timm.create_model(architecture, **json.loads(arguments))
