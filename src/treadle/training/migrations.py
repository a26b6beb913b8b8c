"""What earlier releases wrote in run.json, in today's terms."""

from typing import Any

# How runs of version 1 trained, in the options that they lack.
VERSION_1_OPTIONS = {"tune_backbone": "all", "cache_features": "off", "layer_decay": 1.0}
VERSION_1_JOB_OPTIONS = {"detect": {"tile": 0}}
# Its defaults, in any job, for the options that are `auto` today. It did not list them as automatic.
VERSION_1_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "accumulate": (1,),
    "aux_weight": (0.4,),
    "clip": (0,),
    "color": (0.2, 0.3),
    "crop": (0.6, 0.7),
    "ema": (0,),
    "head_lr_factor": (1, 3),
    "ignore": (255,),
    "mosaic": (0.5,),
    "network": ("unet",),
    "scale": ([0.75, 1.33], [0.75, 1.5]),
}


def migrate_run(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Give the fields of an `Identity` from those that were stored in this format version."""
    if version == 1:
        stored = _from_version_1(stored)
    if version <= 2:
        stored = {"seeded_split": True, "ungrouped": True} | stored
    return stored


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    recipe = stored["recipe"]
    lacking = VERSION_1_OPTIONS | VERSION_1_JOB_OPTIONS.get(stored["job"], {})
    added = {name: value for name, value in lacking.items() if name not in recipe}
    defaulted = [name for name, values in VERSION_1_DEFAULTS.items() if recipe.get(name) in values]
    automatic = list(dict.fromkeys([*stored["automatic"], *added, *defaulted]))
    return stored | {"recipe": recipe | added, "automatic": automatic, "decays_tokens": True}
