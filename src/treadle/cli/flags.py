"""Flags from typed options, and the help that leads them. Values stay text, so that one validator serves all."""

import argparse
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, NoReturn, get_args, get_origin

from pydantic import ByteSize
from pydantic.fields import FieldInfo

from treadle.config.options import Options, flag, is_auto
from treadle.errors import UserError

TRAINING = ("epochs", "minutes", "backbone", "size", "batch_size", "lr", "weights", "val_data", "device", "out")

MOST_USED = "Most used"


class Lead(NamedTuple):
    examples: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    def text(self, task: str) -> str:
        lines = [f"  treadle {example.format(task=task)}" for example in self.examples]
        return "\n".join(["examples:", *lines]) if lines else ""


LEADS = {
    "": Lead(
        (
            "train classify photos",
            "predict runs/classify-photos new.jpg",
            "export runs/classify-photos --int8 --data photos",
        )
    ),
    "train": Lead(("train {task} my-data", "train {task} my-data --minutes 10 --out runs/quick"), TRAINING),
    "search": Lead(("search photos",), ("method", "space", "epochs", "minutes", "size", "batch_size", "device", "out")),
    "check": Lead(("check {task} my-data",), ("layout", "train_split", "val_split", "val_data", "size", "out")),
    "eval": Lead(
        ("eval runs/detect-cells cells", "eval runs/detect-cells/best.onnx cells --split test --json"),
        ("split", "threshold", "device"),
    ),
    "predict": Lead(
        (
            "predict runs/detect-cells new/ --out drawn",
            "predict runs/detect-cells clip.mp4 --every 5 --json",
            "predict runs/detect-cells new/ --format coco --out labels",
        ),
        ("out", "threshold", "format", "every", "top_k", "embeddings", "tile", "box", "device", "overwrite"),
    ),
    "compare": Lead(("compare runs/face-people a.jpg b.jpg",), ("threshold",)),
    "export": Lead(
        ("export runs/detect-cells", "export runs/detect-cells --int8 --data cells"), ("out", "int8", "fp16", "data")
    ),
    "report": Lead(("report runs/detect-cells", "report runs/first runs/second")),
}


class Parser(argparse.ArgumentParser):
    """Leaves out options that were not given, and reports mistakes as `UserError`."""

    def __init__(self, prog: str, description: str = "", **settings: Any) -> None:
        _, self.command, task, *_ = *prog.split(), "", ""
        self._lead = LEADS.get(self.command, Lead())
        super().__init__(
            prog,
            description=f"{description}\n\n{self._lead.text(task or 'classify')}".strip(),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            **settings,
        )

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print JSON alone on standard output")

    def add_options(self, *kinds: type[Options]) -> None:
        """Add a flag for each option that any of `kinds` has. Where they describe one differently, all say so."""
        titles: dict[str, str] = {}
        for kind in kinds:
            titles = {name: title for title, names in kind.groups().items() for name in names} | titles
        most_used = {name: MOST_USED for name in self._lead.options if name in titles}
        titles = most_used | titles | most_used
        groups = {title: self.add_argument_group(title) for title in dict.fromkeys(titles.values())}
        for name, title in titles.items():
            fields = [kind.model_fields[name] for kind in kinds if name in kind.model_fields]
            described = " ".join(dict.fromkeys(map(_help, fields)))
            groups[title].add_argument(flag(name), help=described, **_form(name, fields[0]))


def shown_default(field: FieldInfo) -> str:
    match field.default:
        case None:
            return "auto" if is_auto(field) else ""
        case bool(value):
            return "on" if value else "off"
        case ByteSize() as size:
            return size.human_readable(decimal=True)
        case tuple(values):
            return " ".join(map(str, values))
    return str(field.default)


def choices(field: FieldInfo) -> list[str]:
    def literals(kind: Any) -> Iterator[str]:
        for argument in get_args(kind):
            yield from [str(argument)] if get_origin(kind) is Literal else literals(argument)

    return list(literals(field.annotation))


def _help(field: FieldInfo) -> str:
    default = shown_default(field)
    return f"{field.description} [{default}]" if default else str(field.description)


def _form(name: str, field: FieldInfo) -> dict[str, Any]:
    if isinstance(field.default, bool):
        return {"action": argparse.BooleanOptionalAction}
    metavar = "|".join(choices(field)) or name.rpartition("_")[2].upper()
    return {"metavar": metavar} | ({"nargs": "+"} if isinstance(field.default, tuple) else {})
