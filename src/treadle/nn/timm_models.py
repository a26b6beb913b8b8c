"""From what `--backbone` names to a timm model: one of timm's own, a repository on the hub, or a folder."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from timm.models import PretrainedCfg, get_deprecated_models, load_model_config_from_hf
from timm.models._hub import load_model_config_from_path
from torch import Tensor

from treadle.errors import UserError, did_you_mean, first_line
from treadle.messages import silenced
from treadle.nn import hub
from treadle.nn.stored_timm import TimmModel

ARCHITECTURES = {
    f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large", "giant")
}
RENAMED = {
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.attention\.query": "attn.qkv",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"weights_in": "fc1",
    r"weights_out": "fc2",
    r"layernorm": "norm",
}

HUB, FOLDER = ("hf-hub:", "hf_hub:"), "local-dir:"


def weights_file(name: str) -> Path:
    return hub.download(name, hub.WEIGHTS)


def download(name: str) -> dict[str, Tensor]:
    return for_timm(load_file(weights_file(name)))


def is_published_form(weights: dict[str, Tensor]) -> bool:
    return {"embeddings.mask_token", "encoder.layer.0.layer_scale1.lambda1"} <= weights.keys()


def for_timm(published: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert DINOv2's published weights.

    timm has other names, one layer for query, key and value, and no token for masked patches.
    """
    weights = {}
    for name, tensor in published.items():
        if ".query." in name:
            tensor = torch.cat([published[name.replace("query", role)] for role in ("query", "key", "value")])
        if not re.search(r"\.(key|value)\.|mask_token", name):
            for pattern, replacement in RENAMED.items():
                name = re.sub(pattern, replacement, name)
            weights[name] = tensor
    return weights


def is_external(name: str) -> bool:
    """Return whether the name points to a repository or a folder, which a stored model must not depend on."""
    return not is_built_in(name) and (name.startswith((*HUB, FOLDER)) or (_folder(name) / "config.json").is_file())


def is_built_in(name: str) -> bool:
    return _repository(name) in ARCHITECTURES or (":" not in name and timm.is_model(name))


def look_up(name: str) -> tuple[TimmModel, PretrainedCfg]:
    """Look up the model, and what is known of its pretrained weights."""
    if is_external(name):
        return _look_up_external(name)
    if not is_built_in(name):
        known = [*timm.list_models(), *ARCHITECTURES]
        raise UserError(
            f"--backbone {name} is not a timm model, an hf-hub: name or a folder with timm's config.json."
            + did_you_mean(name, known)
        )
    current = ARCHITECTURES.get(_repository(name)) or _current_name(name)
    try:
        config = timm.get_pretrained_cfg(current) or PretrainedCfg()
    except RuntimeError:
        tagged = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise UserError(f"--backbone {name} names weights that timm lacks.{did_you_mean(name, tagged)}") from None
    return TimmModel(architecture=current, fixed_input_size=config.fixed_input_size), config


def _current_name(name: str) -> str:
    """Return timm's current name for a model.

    An older alias stands for a tagged name, of which timm's table sometimes has only the start.
    """
    if not (current := get_deprecated_models().get(name)):
        return name
    tagged = timm.list_pretrained(f"{current}*") if "." in current else []
    return current if current in tagged or not tagged else tagged[0]


def weight_source(name: str) -> dict[str, Any]:
    """Return the arguments by which `TimmModel.build` gets the pretrained weights. It may download them."""
    if is_facebooks(name):
        return {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": download(_repository(name))}}
    config = look_up(name)[1]
    repository, _, revision = (config.hf_hub_id or "").partition("@")
    if repository in hub.PINNED and not is_external(name):
        return {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights_file(repository))}}
    if repository and not config.file:
        with suppress(hub.NoSuchFileError):  # timm knows of other names for it.
            hub.require_served(repository, hub.WEIGHTS, revision or None)
    return {"pretrained": True} | ({"pretrained_cfg": config} if is_external(name) else {})


def is_facebooks(name: str) -> bool:
    return _repository(name) in ARCHITECTURES


def _look_up_external(name: str) -> tuple[TimmModel, PretrainedCfg]:
    try:
        if name.startswith(HUB):
            repository, _, revision = _repository(name).partition("@")
            hub.require_served(repository, "config.json", revision or None)
        with silenced("huggingface_hub"):
            config, architecture, arguments = (
                load_model_config_from_hf(_repository(name))
                if name.startswith(HUB)
                else load_model_config_from_path(_folder(name))
            )
        known = PretrainedCfg(**{key: value for key, value in config.items() if hasattr(PretrainedCfg, key)})
        return TimmModel(architecture=architecture, arguments=arguments, fixed_input_size=known.fixed_input_size), known
    except (KeyError, ValueError, TypeError, AttributeError):
        raise UserError(
            f"--backbone {name} has a config.json that names no timm model. Choose one that does."
        ) from None
    except Exception as error:
        raise UserError(
            f"Cannot read the config.json of --backbone {name} ({first_line(error)}). "
            "Check the name and the connection."
        ) from error


def _repository(name: str) -> str:
    return name.partition(":")[2] if name.startswith(HUB) else name


def _folder(name: str) -> Path:
    return Path(name.removeprefix(FOLDER)).expanduser()
