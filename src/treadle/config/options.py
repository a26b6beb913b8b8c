"""Typed options, whether they arrive as flags, YAML or Python keywords."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic.fields import FieldInfo

from treadle.errors import UserError

# Ultralytics' names, each with what stands for it here. The first that the command has is suggested.
EQUIVALENTS = {
    "amp": ("--precision",),
    "batch": ("--batch-size", "--eval-batch-size"),
    "cfg": ("--config",),
    "conf": ("--threshold",),
    "cos-lr": ("--schedule",),
    "fliplr": ("--flip",),
    "flipud": ("--flip",),
    "freeze": ("--tune-backbone",),
    "half": ("--fp16",),
    "imgsz": ("--size",),
    "lr0": ("--lr",),
    "lrf": ("--final-lr",),
    "max-det": ("--max-detections",),
    "model": ("--backbone",),
    "name": ("--out",),
    "project": ("--out",),
    "save": ("--out",),
    "save-dir": ("--out",),
    "save-json": ("--format coco",),
    "save-period": ("--save-every",),
    "save-txt": ("--format yolo",),
    "time": ("--minutes",),
    "vid-stride": ("--every",),
    "warmup-epochs": ("--warmup",),
}
# Those that no option of the command stands for.
ADVICE = {
    "data": "Give the dataset's folder, or its data.yaml, without a name before it.",
    "format": "`treadle export` always writes ONNX.",
    "imgsz": "This model takes pictures of any size, and scales them itself.",
    "resume": "The same command, given again, resumes a run.",
    "source": "Give pictures, videos and folders after the model, without a name before them.",
    "stream": "In Python, `iter_predict` gives one prediction at a time, as the command does.",
}
LEAST_LIKENESS = 0.75

T = TypeVar("T")

LONGEST_SIDE = 8192

AUTO: Any = None
"""The value of an `Auto` option until `Options.resolve` fills it in."""
Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[PositiveInt, Field(le=LONGEST_SIDE)]


def suggestion(word: str, flags: Iterable[str]) -> str:
    """Return a sentence to append to a message about `word`, or nothing when none of `flags` is close."""
    name, known = word.lstrip("-").replace("_", "-").lower(), {flag.lstrip("-"): flag for flag in flags}
    if name in known:
        close = [known[name]]
    elif name in EQUIVALENTS or name in ADVICE:
        close = [equivalent for equivalent in EQUIVALENTS.get(name, ()) if equivalent.split()[0] in known.values()]
    else:  # Without the dashes, which would make any two short names alike.
        close = [known[spelling] for spelling in difflib.get_close_matches(name, known, 1, LEAST_LIKENESS)]
        close += [flag for spelling, flag in known.items() if spelling.startswith(f"{name}-")]
    if close:
        return f" Did you mean {close[0]}?"
    return f" {ADVICE[name]}" if name in ADVICE else ""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def option(default: Any, description: str) -> Any:
    return Field(default, description=description)


def _auto_or(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return None if value is None or value == "auto" else validate(value)


def _items(value: Any) -> Any:
    """Split a value into a list.

    A list may be written `1 2`, `1,2` or `[1, 2]`, and a list of one needs no brackets.
    """
    parts = value if isinstance(value, list | tuple) else [value]
    return [
        item for part in parts for item in (re.findall(r"[^\s,\[\]()]+", part) if isinstance(part, str) else [part])
    ]


def _lists(value: Any) -> Any:
    """Split a value into lists of numbers. One list alone needs no list around it."""
    parts = value if isinstance(value, list | tuple) else [value]
    if parts and not any(isinstance(part, str | list | tuple) for part in parts):
        return [parts]
    return [re.findall(r"[^\s,;\[\]()]+", str(part)) for part in parts]


def _names(value: Any) -> Any:
    """Split a value into names. Only commas part them, because a name may have spaces."""
    parts = value if isinstance(value, list | tuple) else [value]
    return [entry.strip(" []'\"") for part in parts for entry in str(part).split(",") if entry.strip(" []")]


def _path(value: Any) -> Any:
    """Take whatever stands for a path, such as a finished run."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _sides(value: Any) -> Any:
    sides = re.split(r"\s*[xX,]\s*", value) if isinstance(value, str) else _items(value)
    if len(sides) not in (1, 2):
        raise ValueError("give one number, or WIDTHxHEIGHT")
    return sides * 2 if len(sides) == 1 else sides


Auto = Annotated[T, WrapValidator(_auto_or)]
Listed = Annotated[T, BeforeValidator(_items)]
Repeated = Annotated[T, BeforeValidator(_lists)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Location = Annotated[Path, BeforeValidator(_path), AfterValidator(Path.expanduser)]
SizeOption = Annotated[
    tuple[Side, Side],
    BeforeValidator(_sides),
    PlainSerializer(lambda size: f"{size[0]}x{size[1]}", when_used="json-unless-none"),
]


def is_auto(field: FieldInfo) -> bool:
    return any(getattr(marker, "func", None) is _auto_or for marker in field.metadata)


def is_repeated(field: FieldInfo) -> bool:
    return any(getattr(marker, "func", None) is _lists for marker in field.metadata)


class Options(BaseModel):
    """A subclass that sets `title` is a group of options in the help and the reference page."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )
    title: ClassVar[str] = "Options"

    @classmethod
    def parse(cls, values: Mapping[str, Any], scope: str = "") -> Self:
        """Validate `values`, whose keys may have dashes. The first problem becomes a `UserError`.

        `scope` follows the name of an unknown option there, where other jobs may have it.
        """
        try:
            return cls.model_validate({str(name).replace("-", "_"): value for name, value in values.items()})
        except ValidationError as errors:
            error = errors.errors()[0]
        problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not error["loc"]:
            raise UserError(problem)
        name = flag(str(error["loc"][0]))
        if error["type"] == "extra_forbidden":
            raise UserError(f"There is no option {name}{scope}.{suggestion(name, map(flag, cls.model_fields))}")
        raise UserError(f"{name} {error['input']}: {'a value is missing' if error['type'] == 'missing' else problem}.")

    @classmethod
    def groups(cls) -> dict[str, list[str]]:
        """Return each group's title and options.

        An option that a job redefines stays in the group that introduced it.
        """
        groups: dict[str, list[str]] = {}
        owners = [base for base in reversed(cls.__mro__) if issubclass(base, Options)]
        for name in cls.model_fields:
            groups.setdefault(next(o.title for o in owners if name in o.model_fields), []).append(name)
        return groups

    def resolve(self, **choices: Any) -> Self:
        """Make a copy in which each of `choices` takes the place of an `auto`. What the user set stays.

        A choice is read as the user's would be. Rules between options wait for `validated`, as others may be `auto`.
        """
        open_choices = {name: value for name, value in choices.items() if getattr(self, name) is None}
        return self.replace(**open_choices)

    def replace(self, **values: Any) -> Self:
        """Copy the options with these values, each read as the user's would be. None reopens an option."""
        read = {name: None if value is None else self._read(name, value) for name, value in values.items()}
        return self.model_copy(update=read)

    def is_default(self, name: str) -> bool:
        return getattr(self, name) == type(self).model_fields[name].default

    def validated(self) -> Self:
        """Check the options as a whole, once all that was `auto` is filled in."""
        return self.parse(self.plain())

    @classmethod
    def _read(cls, name: str, value: Any) -> Any:
        try:
            return _adapter(cls, name).validate_python(value)
        except ValidationError as errors:
            raise ValueError(f"{value!r} cannot be the automatic {name}: {errors.errors()[0]['msg']}.") from None

    def plain(self, without: Iterable[str] = ()) -> dict[str, Any]:
        """Return the options as JSON and YAML can hold them."""
        return self.model_dump(mode="json", exclude=set(without))


@cache
def _adapter(kind: type[Options], name: str) -> TypeAdapter[Any]:
    annotation = kind.model_fields[name].rebuild_annotation()
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True))
