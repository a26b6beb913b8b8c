"""Starting a run from existing weights: `--weights`."""

import pickle
from pathlib import Path

import torch
from torch import Tensor

from treadle.errors import UserError
from treadle.inference import model_file
from treadle.inference.model_file import ModelMetadata
from treadle.messages import count, log, some
from treadle.nn.network import Network

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".tar", ".ckpt")


def backbone_of(source: Path) -> str | None:
    """The backbone that a Treadle model names."""
    metadata = _metadata(model_file.locate(source))
    return metadata.spec["backbone"] if metadata else None


def load_into(network: Network, classes: tuple[str, ...], source: Path) -> None:
    """Copy each weight whose name and shape match, and say which were left."""
    path = model_file.locate(source)
    metadata = _metadata(path)
    offered = _pickled(path) if path.suffix in PICKLE_SUFFIXES else model_file.read_weights(path)
    if not metadata:
        offered = {f"backbone.{name.removeprefix('module.')}": tensor for name, tensor in offered.items()}
    other_classes = network.class_weights if metadata and tuple(metadata.spec["classes"]) != classes else ()
    wanted = network.state_dict()
    spellings = {_loosely(name): name for name in wanted}
    offered = network.adapted({spellings.get(_loosely(name), name): tensor for name, tensor in offered.items()})
    fitting = {
        name: tensor
        for name, tensor in offered.items()
        if name in wanted and tensor.shape == wanted[name].shape and not name.startswith(other_classes)
    }
    backbone = [name for name, _ in network.named_parameters() if name.startswith("backbone.")]
    if sum(name in fitting for name in backbone) < len(backbone) / 2:
        raise UserError(f"--weights {path} holds another network's weights. Give the --backbone that they belong to.")
    network.load_state_dict(fitting, strict=False)
    log.info(f"Loaded {count(len(fitting), 'tensor')} from {path}.")
    if fresh := [name for name in wanted if name not in fitting]:
        log.info(f"Not loaded, so starting afresh: {some(fresh)}.")
    if unused := [name for name in offered if name not in wanted]:
        log.info(f"Not loaded, having no place in this network: {some(unused)}.")


def _loosely(name: str) -> str:
    """timm renames `stages.0` to `stages_0` in a backbone that returns feature maps."""
    return name.replace("_", ".")


def _metadata(path: Path) -> ModelMetadata | None:
    return None if path.suffix in PICKLE_SUFFIXES else ModelMetadata.read(path)


def _pickled(path: Path) -> dict[str, Tensor]:
    refusal = UserError(f"--weights {path} is damaged, or holds more than tensors. Save its state dict as safetensors.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, ValueError, KeyError, IndexError):
        raise refusal from None
    if isinstance(content, dict):
        content = content.get("state_dict", content.get("model", content))
    if not isinstance(content, dict):
        raise refusal
    return {str(name): tensor for name, tensor in content.items() if isinstance(tensor, Tensor)}
