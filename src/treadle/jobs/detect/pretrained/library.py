"""Every call into transformers. It is given values and tensors, never a name or a path, so it fetches nothing."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, metadata
from typing import Any

import torch
from packaging.version import Version
from torch import Tensor, nn

from treadle.errors import UserError, first_line
from treadle.jobs.detect.pretrained.blueprint import DETR, FAMILIES, Blueprint, harmless
from treadle.messages import log, silenced, some

# Earlier releases count denoising queries in the losses of D-FINE and RT-DETR.
OLDEST = "5.27"
LABEL_ENTRIES = ("id2label", "label2id", "num_labels")
# The older way to describe a backbone, which can have the library ask the hub about it.
BACKBONE_ENTRIES = ("backbone", "backbone_kwargs", "use_timm_backbone", "use_pretrained_backbone")
# The sizes would tie the model to one input.
SETTINGS = {"anchor_image_size": None, "eval_size": None, "return_dict": True}


def is_installed() -> bool:
    try:
        return Version(metadata.version("transformers")) >= Version(OLDEST)
    except metadata.PackageNotFoundError:
        return False


def require() -> None:
    if not is_installed():
        raise UserError(f"This detector needs transformers. Install it with: pip install 'transformers>={OLDEST}'")


def blueprint_of(config: dict[str, Any]) -> Blueprint:
    """Describe a checkpoint's model.

    Only what Treadle reads itself is filled in, so a run's spec stays the same when the library gains settings.
    """
    stated = harmless(config)
    if not stated.get("backbone_config") and stated.get("backbone"):
        backbone = {"model_type": "timm_backbone", "backbone": stated["backbone"], "out_indices": [1, 2, 3, 4]}
        stated["backbone_config"] = backbone | ({"output_stride": 16} if stated.get("dilation") else {})
    with quiet_transformers() as transformers:
        whole = transformers.AutoConfig.for_model(**_without(stated, BACKBONE_ENTRIES))
    read = {name: getattr(whole, name) for name in ("num_queries", "feat_strides") if hasattr(whole, name)}
    read["backbone_config"] = whole.backbone_config.to_diff_dict() | {"model_type": whole.backbone_config.model_type}
    return Blueprint(
        config=json.loads(json.dumps(_without(stated, LABEL_ENTRIES + BACKBONE_ENTRIES) | read)),
        labels=tuple(str(name) for _, name in sorted(whole.id2label.items())),
        masks_padding=FAMILIES[whole.model_type] is DETR,
    )


def build(blueprint: Blueprint, classes: int) -> nn.Module:
    """Build a model with random weights."""
    with quiet_transformers() as transformers:
        kind, config = _describe(transformers, blueprint, classes)
        return kind(config)


def rename_weights(blueprint: Blueprint, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a checkpoint's weights under the names that the library's model now has."""
    with quiet_transformers() as transformers:
        kind, config = _describe(transformers, blueprint, len(blueprint.labels))
        model, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=weights,
            dtype=torch.float32,
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    missing, misshapen = sorted(report["missing_keys"]), sorted(name for name, *_ in report["mismatched_keys"])
    if misshapen or 2 * len(missing) > len(model.state_dict()):
        raise UserError(
            f"The weights of --network do not fit its configuration: {some(misshapen + missing, 3)}. Choose another."
        )
    if missing:
        log.warning(f"Not in the checkpoint, so starting afresh: {some(missing)}.")
    return model.state_dict()


def _describe(transformers: Any, blueprint: Blueprint, classes: int) -> tuple[Any, Any]:
    stated = _without(blueprint.config, LABEL_ENTRIES + BACKBONE_ENTRIES) | SETTINGS
    # All are published with a loss on each decoder layer. But with it the library's DETR normalises between its
    # layers, and so gives other boxes than a checkpoint that was saved without.
    stated |= {} if blueprint.family is DETR else {"auxiliary_loss": True}
    try:
        config = transformers.AutoConfig.for_model(**stated, num_labels=classes)
    except Exception as error:  # The library's checks have classes of their own.
        raise UserError(
            f"transformers refuses this {blueprint.family.title} ({first_line(error)}). Use the release that made it."
        ) from error
    return transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING[type(config)], config


def _without(config: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name not in names}


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Import the library, without its messages and progress bars."""
    require()
    transformers = import_module("transformers")
    earlier = transformers.logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        with silenced("transformers"):
            yield transformers
    finally:
        transformers.logging.set_tqdm_hook(earlier)
