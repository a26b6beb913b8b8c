"""From what `--network` names to a checkpoint's files: a repository on the hub, or a folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from huggingface_hub.errors import LocalEntryNotFoundError
from pydantic import ValidationError
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from treadle.errors import UserError, did_you_mean, first_line
from treadle.jobs.detect.pretrained import library
from treadle.jobs.detect.pretrained.blueprint import FAMILIES, TITLES, Blueprint, Family
from treadle.jobs.detect.recipe import BUILT_IN
from treadle.nn import hub
from treadle.nn.timm_models import HUB

CONFIG, PREPROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """A detector, and the inputs that it was trained on."""

    blueprint: Blueprint
    mean: tuple[float, ...]
    std: tuple[float, ...]
    side: int


def look_up(name: str) -> Checkpoint:
    if not name.startswith(HUB) and not (Path(name).expanduser() / CONFIG).is_file():
        hub_form = f" Did you mean {HUB[0]}{name}?" if name.count("/") == 1 and not Path(name).exists() else ""
        raise UserError(
            f"--network {name} is not one of {', '.join(BUILT_IN)}, an hf-hub: name or a folder with a {CONFIG}."
            + (did_you_mean(name, BUILT_IN) or hub_form)
        )
    library.require()
    config = _entries(name, CONFIG)
    if (family := FAMILIES.get(str(config.get("model_type")))) is None:
        raise UserError(
            f"--network {name} is a model of type {config.get('model_type')}, and not one of {', '.join(TITLES)}. "
            "Choose one of those, or give a timm model as --backbone."
        )
    processor = _entries(name, PREPROCESSOR, optional=True)
    try:
        return Checkpoint(library.blueprint_of(config), *_statistics(processor, family), _side(processor, family))
    except Exception as error:  # The library's checks have classes of their own.
        problem = error.errors()[0]["ctx"]["error"] if isinstance(error, ValidationError) else error
        raise UserError(
            f"The configuration of --network {name} cannot be used ({first_line(problem)}). Choose another."
        ) from error


def weights(name: str) -> dict[str, Tensor]:
    """Read a checkpoint's weights. It may download them. Only safetensors are read, which hold no code."""
    try:
        return safetensors.torch.load_file(_file(name, WEIGHTS))
    except Exception as error:  # The hub's client raises those of its transport too.
        raise UserError(
            f"Cannot read the {WEIGHTS} of --network {name} ({first_line(error)}). Check the connection, or give a "
            "folder that the library's save_pretrained wrote."
        ) from error


def _entries(name: str, file: str, optional: bool = False) -> dict[str, Any]:
    try:
        return dict(json.loads(_file(name, file).read_bytes()))
    except Exception as error:
        if optional and isinstance(error, hub.NoSuchFileError if name.startswith(HUB) else FileNotFoundError):
            return {}
        remedy = "Check the name and the connection" if name.startswith(HUB) else "Restore it"
        reason = "the hub does not serve it" if isinstance(error, LocalEntryNotFoundError) else first_line(error)
        raise UserError(f"Cannot read the {file} of --network {name} ({reason}). {remedy}.") from error


def _file(name: str, file: str) -> Path:
    if not name.startswith(HUB):
        return Path(name).expanduser() / file
    repository, _, revision = name.partition(":")[2].partition("@")
    return hub.download(repository, file, revision or None)


def _statistics(processor: dict[str, Any], family: Family) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if not processor.get("do_normalize", family.normalises):
        return (0, 0, 0), (1, 1, 1)
    mean, std = processor.get("image_mean", IMAGENET_DEFAULT_MEAN), processor.get("image_std", IMAGENET_DEFAULT_STD)
    return tuple(mean), tuple(std)


def _side(processor: dict[str, Any], family: Family) -> int:
    size = processor.get("size") or family.side
    sides = (size.get(key) for key in ("height", "shortest_edge", "max_height")) if isinstance(size, dict) else [size]
    return int(next(filter(None, sides), family.side))
