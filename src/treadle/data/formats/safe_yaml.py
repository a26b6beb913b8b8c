"""YAML from users, within limits. A few lines of aliases can stand for gigabytes."""

from pathlib import Path
from typing import Any

import yaml

from treadle.errors import UserError

MOST_DEPTH = 50
MOST_CHARACTERS = 2_000_000

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # Not every build of PyYAML has the fast one.


def load(content: str | bytes, path: Path, as_written: bool = False) -> Any:
    """Parse YAML. `as_written` leaves every value as text, where YAML would make `no` false and `010` eight."""
    try:
        _require_within_limits(content, path)
        return yaml.load(content, yaml.BaseLoader if as_written else yaml.SafeLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None


def _require_within_limits(content: str | bytes, path: Path) -> None:
    """Refuse a document that would be too large.

    Counts what the document would hold with its aliases written out, and builds none of it.
    """
    total, sizes, opened = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    for event in yaml.parse(content, _Parser):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MOST_CHARACTERS  # A collection that holds itself has no end.
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            total += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
        if len(opened) > MOST_DEPTH:
            raise UserError(f"{path} is nested more than {MOST_DEPTH} levels deep. Flatten it.")
        if total > MOST_CHARACTERS:
            raise UserError(
                f"{path} holds more than {MOST_CHARACTERS:,} characters with its aliases written out. Shorten it."
            )
