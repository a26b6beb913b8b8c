"""Recipes as YAML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from treadle import files
from treadle.config.recipe import BaseRecipe
from treadle.data.formats import safe_yaml
from treadle.errors import UserError, require_known_format

FORMAT_VERSION = 3
# Giving any option of a group replaces what the file says of the whole group.
ALTERNATIVES = ({"epochs", "steps", "minutes"}, {"val_fraction", "val_split", "val_data"})


def write(path: Path, job: str, recipe: BaseRecipe) -> None:
    content = {"format_version": FORMAT_VERSION, "task": job, **recipe.plain()}
    files.write(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None))


def with_config(job: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `options` on top of the file that their `config` names, if any."""
    given = dict(options)
    if (config := given.pop("config", None)) is None:
        return given
    replaced = {name for group in ALTERNATIVES if group & given.keys() for name in group}
    return {name: value for name, value in _read(Path(config), job).items() if name not in replaced} | given


def _read(path: Path, job: str) -> dict[str, Any]:
    try:
        content = safe_yaml.load(path.expanduser().read_bytes(), path) or {}
    except OSError as error:
        raise UserError(f"Cannot read --config {path}: {error.strerror}.") from None
    if not isinstance(content, dict):
        raise UserError(f"--config {path} should hold one `option: value` a line.")
    options = {str(name).replace("-", "_"): value for name, value in content.items()}
    require_known_format(options.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    if (written_for := options.pop("task", job)) != job:
        raise UserError(f"--config {path} is a recipe for {written_for}, not for {job}.")
    return options
