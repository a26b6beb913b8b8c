"""Starting a run from existing weights: `--weights`."""

import math
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor

from treadle.config.recipe import BaseRecipe, Draft
from treadle.data import spelling
from treadle.data.arrays import Digests
from treadle.engine.frozen import Weights
from treadle.errors import UserError
from treadle.inference import model_file
from treadle.inference.model_file import ModelMetadata
from treadle.jobkit.spec import Spec
from treadle.messages import count, log, some
from treadle.nn import timm_models
from treadle.nn.backbone import loosely
from treadle.nn.network import Network
from treadle.sharing import shareable, with_local_paths

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".tar", ".ckpt")
POSITIONS = "backbone.pos_embed"


def inherit(job: str, draft: Draft[Any]) -> None:
    """Take the backbone of the Treadle model in `--weights`. One of this job also lends its size, and stays frozen."""
    recipe = draft.recipe
    is_settled = recipe.backbone and recipe.tune_backbone and recipe.size  # As when a run resumes.
    if is_settled or not (recipe.weights and (parent := _metadata(path := model_file.locate(recipe.weights)))):
        return
    backbone = with_local_paths({"backbone": parent.spec["backbone"]}, path.parent)["backbone"]
    is_lost = parent.spec.get("timm_model") and not timm_models.is_external(backbone)
    if is_lost and not recipe.backbone:
        raise UserError(
            f"The backbone of --weights {path} came from a folder called {backbone}. Give it as --backbone."
        )
    reason = "the model in --weights was trained so"
    draft.choose(reason, backbone=backbone)
    if parent.spec["network"] in recipe.lent_networks and draft.recipe.backbone == backbone:
        draft.choose(reason, network=parent.spec["network"])
    if parent.job != job or shareable({"backbone": backbone}) != shareable({"backbone": draft.recipe.backbone}):
        return
    if parent.recipe.get("tune_backbone") == "none":
        draft.choose(reason, tune_backbone="none")
    if all(map(recipe.is_default, recipe.sizing)):
        draft.choose(reason, **{name: parent.recipe.get(name) for name in recipe.sizing})


def training_files(recipe: BaseRecipe) -> Digests:
    """Return the digests of the files that are known to have trained the recipe's `parents`."""
    paths = [model_file.locate(source) for name in recipe.parents if (source := getattr(recipe, name))]
    known = [model_file.training_files(path, parent) for path in paths if (parent := _metadata(path))]
    return np.concatenate([np.empty(0, np.uint64), *known])


def load_into(network: Network, spec: Spec, source: Path) -> bool:
    """Copy each weight whose name and shape match, say which were left, and return whether none was."""
    path = model_file.locate(source)
    metadata = _metadata(path)
    offered = _read_pickled(path) if path.suffix in PICKLE_SUFFIXES else model_file.read_weights(path)
    if not metadata:
        offered = timm_models.for_timm(offered) if timm_models.is_published_form(offered) else offered
        offered = {f"backbone.{name.removeprefix('module.')}": tensor for name, tensor in offered.items()}
    outdated = network.class_weights if metadata and not _has_the_same_head(metadata.spec, spec) else ()
    wanted = network.state_dict()
    spellings = {loosely(name): name for name in wanted}
    offered = network.adapted({spellings.get(loosely(name), name): tensor for name, tensor in offered.items()})
    offered |= _resampled_positions(network, offered, metadata)
    fitting = {
        name: tensor
        for name, tensor in offered.items()
        if name in wanted and tensor.shape == wanted[name].shape and not name.startswith(outdated)
    }
    kept = _remaining_rows(network, spec, metadata.spec, offered) if metadata and outdated else {}
    backbone = [name for name, _ in network.named_parameters() if name.startswith("backbone.")]
    if sum(name in fitting for name in backbone) < len(backbone) / 2:
        raise UserError(f"--weights {path} holds another network's weights. Give the --backbone that they belong to.")
    network.load_state_dict(fitting | kept, strict=False)
    log.info(f"Loaded {count(len(fitting), 'tensor')} from {path}.")
    if kept:
        log.info("The classes that remain keep their weights.")
    if fresh := [name for name in wanted if name not in fitting and name not in kept]:
        log.info(f"Not loaded, so starting afresh: {some(fresh)}.")
    if unused := [name for name in offered if name not in wanted]:
        log.info(f"Not loaded, having no place in this network: {some(unused)}.")
    return not (fresh or kept)


def _remaining_rows(network: Network, spec: Spec, parent: dict[str, Any], offered: Weights) -> Weights:
    """Return the network's class weights, with the parent's rows for the classes that both have."""
    places = spelling.places(parent["classes"], spec.classes)
    if (
        parent["network"] != spec.network
        or max(places, default=-1) < 0
        or _points(parent) != _points(spec.model_dump())
    ):
        return {}
    # Those that have gone get names that nothing has.
    classes = [spec.classes[place] if place >= 0 else f"\0{row}" for row, place in enumerate(places)]
    kept = {}
    for name, ours in network.state_dict().items():
        theirs = offered.get(name)
        if name.startswith(network.class_weights) and theirs is not None and theirs.shape[1:] == ours.shape[1:]:
            known = dict(zip(network.row_meanings(name, len(theirs), classes), theirs.to(ours), strict=False))
            meanings = network.row_meanings(name, len(ours), spec.classes)
            kept[name] = torch.stack([known.get(meaning, row) for meaning, row in zip(meanings, ours, strict=False)])
    return kept


def _points(spec: dict[str, Any]) -> list[str]:
    return list((spec.get("skeleton") or {}).get("names", ()))


def _has_the_same_head(parent: dict[str, Any], spec: Spec) -> bool:
    """Say whether a parent's output layer gives the same classes from the same kind of features."""
    return tuple(parent["classes"]) == spec.classes and parent.get("peaks", False) == getattr(spec, "peaks", False)


def _resampled_positions(network: Network, offered: Weights, metadata: ModelMetadata | None) -> Weights:
    """Resample another network's table of positions.

    A transformer's table of positions fits one size of input, and is of use at another once resampled.
    """
    body: Any = getattr(network, "backbone", None)
    ours, theirs = getattr(body, "pos_embed", None), offered.get(POSITIONS)
    if not isinstance(ours, Tensor) or theirs is None or ours.ndim != 3 or not hasattr(body, "no_embed_class"):
        return {}
    prefixes = 0 if body.no_embed_class else body.num_prefix_tokens
    cells = theirs.shape[1] - prefixes
    width, height = metadata.spec["preprocessing"]["size"] if metadata else (1, 1)
    patch = body.patch_embed.patch_size[0]
    grids = [(height // patch, width // patch), (math.isqrt(cells),) * 2]
    grid = next((list(shape) for shape in grids if math.prod(shape) == cells), None)
    return {POSITIONS: resample_abs_pos_embed(theirs, body.patch_embed.grid_size, grid, prefixes)} if grid else {}


def _metadata(path: Path) -> ModelMetadata | None:
    return None if path.suffix in PICKLE_SUFFIXES else ModelMetadata.read(path)


def _read_pickled(path: Path) -> dict[str, Tensor]:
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
