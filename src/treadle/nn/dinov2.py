"""Facebook's own DINOv2 files, loaded into timm's transformer."""

import re

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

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


def weights_file(name: str) -> str:
    return hf_hub_download(name, "model.safetensors")


def download(name: str) -> dict[str, Tensor]:
    return for_timm(load_file(weights_file(name)))


def is_published_form(weights: dict[str, Tensor]) -> bool:
    return {"embeddings.mask_token", "encoder.layer.0.layer_scale1.lambda1"} <= weights.keys()


def for_timm(published: dict[str, Tensor]) -> dict[str, Tensor]:
    """timm has other names, one layer for query, key and value, and no token for masked patches."""
    weights = {}
    for name, tensor in published.items():
        if ".query." in name:
            tensor = torch.cat([published[name.replace("query", role)] for role in ("query", "key", "value")])
        if not re.search(r"\.(key|value)\.|mask_token", name):
            for pattern, replacement in RENAMED.items():
                name = re.sub(pattern, replacement, name)
            weights[name] = tensor
    return weights
