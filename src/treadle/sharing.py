"""Keeping this machine's paths out of the files that are made to be passed on: models, exports and reports."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from treadle.run_folder import IDENTITY

# The options that hold nothing but a path. Any other, such as the backbone, is taken for one where it is rooted.
LOCATIONS = frozenset(
    [
        "weights",
        "teacher",
        "unlabelled",
        "exclude",
        "val_data",
        "second_stream",
        "stills",
        "network",
        "out",
        "cache_dir",
    ]
)
NO_PATHS = frozenset(["group_by", "label_column", "best_by"])
ROOT = r"(?:[A-Za-z]:|~|\.\.)?[/\\]"
ROOTED = re.compile(rf"(?:local-dir:)?{ROOT}")
FOLDERS_IN_TEXT = re.compile(rf"(?<=\s){ROOT}(?:[^\s/\\]+[/\\])+")


def shareable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Cut each option that is a path down to its last name."""
    shared = {name: _last_name(value) if _is_path(name, value) else value for name, value in options.items()}
    return shared | ({"more_data": list(map(_last_name, more))} if (more := options.get("more_data")) else {})


def with_local_paths(options: Mapping[str, Any], run: Path) -> dict[str, Any]:
    """Undo `shareable` for a model that is still in the folder of its run."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        local = json.loads((run / IDENTITY).read_bytes())["recipe"]
        shared = shareable(local)
        return {name: local[name] if (name, value) in shared.items() else value for name, value in options.items()}
    return dict(options)


def without_folders(text: str) -> str:
    """Cut a path from outside down to its folder and name, and any within a sentence down to its name."""
    if ROOTED.match(text):
        return "/".join(PureWindowsPath(text).parts[1:][-2:])
    return FOLDERS_IN_TEXT.sub("", text)


def distinct_endings(paths: Sequence[Path]) -> list[str]:
    """Name each path by as few of its last parts as tell them all apart."""
    for length in range(1, max(len(path.parts) for path in paths)):
        if len(set(endings := ["/".join(path.parts[-length:]) for path in paths])) == len(set(paths)):
            return endings
    return list(map(str, paths))


def _is_path(option: str, value: Any) -> bool:
    if not isinstance(value, str) or option in NO_PATHS or value.startswith(("hf-hub:", "hf_hub:")):
        return False
    return option in LOCATIONS or bool(ROOTED.match(value))


def _last_name(path: str) -> str:
    """Return the last part of a path. Windows' rules know both separators."""
    return PureWindowsPath(path).name or path
