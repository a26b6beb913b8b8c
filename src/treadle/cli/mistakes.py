"""Messages for the words of a command line that cannot be understood."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import treadle
from treadle.cli.flags import Parser
from treadle.config.options import flag
from treadle.config.suggestions import suggestion
from treadle.errors import UserError
from treadle.jobs import registry


def require_command(arguments: Sequence[str]) -> None:
    """Ultralytics puts the task first, and has another name for `eval`."""
    match arguments:
        case ["val", *_]:
            raise UserError("There is no command val. Did you mean treadle eval MODEL DATA?")
        case [task, *_] if task in registry.TRAINABLE:
            raise UserError(f"The command comes first, as in: treadle train {task} DATA. See treadle --help.")


def require_understood(parser: Parser, options: Mapping[str, Any], unknown: Sequence[str]) -> None:
    """`unknown` are the words that `parser` could not place."""
    placed = [options.get("model", ""), options.get("data", ""), *options.get("inputs", ())]
    named = [word for word in placed if re.match(r"\w+=", word) and not os.path.lexists(word)]
    for word in [*unknown, *named]:
        name = word.partition("=")[0]
        if word.startswith("-"):
            problem = f"There is no option {name}."
        elif "=" in word:
            problem = f"Unexpected argument {word}: options are written as --name VALUE."
        else:
            problem = f"Unexpected argument {word}."
        raise UserError(problem + suggestion(name, _flags(parser, options.get("model"))))


def _flags(parser: Parser, model: str | None) -> list[str]:
    """`eval` and `predict` take the flags of every job, and a model only those of its own."""
    if model and parser.command in ("eval", "predict"):
        fields = {name: getattr(registry.options_of(name), parser.command).model_fields for name in registry.NAMES}
        with suppress(UserError):
            others = set().union(*fields.values()) - fields[treadle.load(model).task].keys()
            foreign = {flag(prefix + name) for name in others for prefix in ("", "no_")}
            return [offered for offered in parser.flags() if offered not in foreign]
    return parser.flags()
