"""Flags from typed options, and the help that leads them. Values stay text, so that one validator serves all."""

import argparse
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple, NoReturn, get_args, get_origin

from pydantic import ByteSize
from pydantic.fields import FieldInfo

from treadle.config.options import Options, flag, is_auto, is_repeated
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
            "label classify photos",
            "train classify labels/classify-photos",
            "predict runs/classify-photos new.jpg",
            "export runs/classify-photos --int8 --data photos",
        )
    ),
    "train": Lead(("train {task} my-data", "train {task} my-data --minutes 10 --out runs/quick"), TRAINING),
    "label": Lead(("label {task} photos", "label {task} photos --next 50 --json"), ("out", "classes", "model", "next")),
    "serve": Lead(("serve runs/detect-cells", "serve runs/detect-cells/best.onnx --host 0.0.0.0")),
    "search": Lead(("search photos",), ("method", "space", "epochs", "minutes", "size", "batch_size", "device", "out")),
    "check": Lead(("check {task} my-data",), ("layout", "train_split", "val_split", "val_data", "size", "out")),
    "eval": Lead(
        ("eval runs/detect-cells cells", "eval runs/first runs/second cells --split test"),
        ("split", "threshold", "device"),
    ),
    "predict": Lead(
        (
            "predict runs/detect-cells new/ --out drawn",
            "predict runs/detect-cells belt.mp4 --line 320,0,320,480 --out counted",
            "predict runs/detect-cells new/ --format coco --out labels",
        ),
        (
            "out",
            "threshold",
            "format",
            "track",
            "line",
            "zone",
            "every",
            "top_k",
            "embeddings",
            "tile",
            "box",
            "device",
            "overwrite",
        ),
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
            formatter_class=_Formatter,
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

    def add_options(self, kind: type[Options]) -> None:
        self.add_options_of_jobs({"": kind})

    def add_options_of_jobs(self, kinds: Mapping[str, type[Options]], without: Collection[str] = ()) -> None:
        """Add a flag for each option that any job has. Its help names the jobs, unless it means one thing for all."""
        titles: dict[str, str] = {}
        for kind in kinds.values():
            titles = {name: title for title, names in kind.groups().items() for name in names} | titles
        most_used = {name: MOST_USED for name in self._lead.options if name in titles}
        titles = {name: title for name, title in (most_used | titles | most_used).items() if name not in without}
        groups = {title: self.add_argument_group(title) for title in dict.fromkeys(titles.values())}
        for name, title in titles.items():
            fields = {job: kind.model_fields[name] for job, kind in kinds.items() if name in kind.model_fields}
            meanings = defaultdict[str, list[str]](list)
            for job, field in fields.items():
                meanings[_help(field)].append(job)
            lines = (
                text if len(jobs) == len(kinds) else f"{', '.join(jobs)}: {text}" for text, jobs in meanings.items()
            )
            groups[title].add_argument(flag(name), help="\n".join(lines), **_form(name, next(iter(fields.values()))))


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def _split_lines(self, text: str, width: int) -> list[str]:
        """Wrap each line of a flag's help by itself."""
        return [wrapped for line in text.splitlines() for wrapped in textwrap.wrap(line, width)]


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
    if is_repeated(field):
        return {"metavar": "X,Y,...", "action": "append"}
    metavar = "|".join(choices(field)) or name.rpartition("_")[2].upper()
    return {"metavar": metavar} | ({"nargs": "+"} if isinstance(field.default, tuple) else {})
