"""Writes src/treadle/typed_api.pyi, from the jobs' recipes and the functions in api.py. `make docs` runs it."""

import ast
import copy
import json
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BeforeValidator, ByteSize
from pydantic.fields import FieldInfo

import treadle
from treadle.config.options import is_auto
from treadle.jobs import registry

PACKAGE = Path(treadle.__file__).parent
STUB = PACKAGE / "typed_api.pyi"
HEADER = '''"""What type checkers see of the functions that take options. Do not edit: `make docs` generates it."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict, Unpack, overload
'''
PATH = ("str", "os.PathLike[str]")


class Option(NamedTuple):
    types: tuple[str, ...]
    description: str


def accepted(kind: Any, markers: tuple[Any, ...] = ()) -> Iterator[str]:
    """The types that a caller may give for a field. They are wider than its own where a validator converts them."""
    origin, arguments = get_origin(kind), get_args(kind)
    converts = any(isinstance(marker, BeforeValidator) for marker in markers)
    if origin is Annotated:
        yield from accepted(arguments[0], (*markers, *arguments[1:]))
    elif origin in (Union, UnionType):
        yield from (name for argument in arguments for name in accepted(argument, markers))
    elif origin is Literal:
        yield f"Literal[{', '.join(json.dumps(own) if isinstance(own, str) else repr(own) for own in arguments)}]"
        yield from ["bool"] * converts
    elif origin in (tuple, list):
        items = dict.fromkeys(name for argument in arguments if argument is not ... for name in accepted(argument))
        yield f"Sequence[{' | '.join(items)}]"
        yield from [*items, "str"] * converts
    elif origin is dict:
        yield "Mapping[{}, {}]".format(*(" | ".join(accepted(argument)) for argument in arguments))
        yield from ["str"] * converts
    elif kind is Path or (kind is str and converts):
        yield from PATH
    elif kind is ByteSize:
        yield from ("int", "str")
    elif kind in (bool, int, float, str, NoneType):
        yield "None" if kind is NoneType else kind.__name__
        yield from ["str"] * converts
    else:
        yield "Any"


def described(field: FieldInfo) -> Option:
    automatic = ['Literal["auto"]', "None"] * is_auto(field)
    return Option((*accepted(field.annotation, tuple(field.metadata)), *automatic), field.description or "")


def union(types: tuple[str, ...]) -> str:
    needed = [name for name in dict.fromkeys(types) if not ("str" in types and name.startswith('Literal["'))]
    return " | ".join(sorted(needed, key=lambda name: name == "None"))


def typed_dict(name: str, base: str, summary: str, options: dict[str, Option]) -> str:
    lines = [f'"""{summary}"""', ""]
    for key, option in options.items():
        text = option.description.replace("\\", "\\\\").replace('"', '\\"')
        lines += [f"{key}: {union(option.types)}", *textwrap.wrap(f'"""{text}"""', 116, break_on_hyphens=False)]
    return f"class {name}({base}, total=False):\n" + textwrap.indent("\n".join(lines), "    ")


def typed_dicts() -> Iterator[str]:
    jobs = {
        task: {name: described(field) for name, field in registry.options_of(task).train.model_fields.items()}
        for task in registry.NAMES
    }
    first = jobs[registry.NAMES[0]]
    shared = {name: [own[name] for own in jobs.values()] for name in first if all(name in own for own in jobs.values())}
    alike = {name: forms[0] for name, forms in shared.items() if len(set(forms)) == 1}
    config = Option((*PATH, "None"), "A YAML file of options, which keywords override.")
    yield typed_dict("CommonOptions", "TypedDict", "Options that are alike in every job.", {"config": config} | alike)
    stepping = [own for own in jobs.values() if "epochs" in own]
    varying = {
        name: Option(tuple(kind for own in stepping for kind in own[name].types), "Its meaning depends on the job.")
        for name in first
        if name not in alike and all(name in own for own in stepping)
    }
    yield typed_dict("AnyJobOptions", "CommonOptions", "Options of every job that trains by steps.", varying)
    for task, options in jobs.items():
        own = {name: option for name, option in options.items() if name not in alike}
        yield typed_dict(options_name(task), "CommonOptions", f"The options of {task}.", own)


def options_name(task: str) -> str:
    return f"{task.title().replace('_', '')}Options"


def signature(function: ast.FunctionDef, options: str, task: str = "") -> str:
    """The function without its body, and with these annotations for `**options` and `task`."""
    function = copy.deepcopy(function)
    function.decorator_list, function.body = [ast.Name("overload")] * bool(task), function.body[:1]
    assert function.args.kwarg
    function.args.kwarg.annotation = ast.Name(options)
    if task:
        function.args.args[0].annotation = ast.Name(task)
    return ast.unparse(function)


def signatures(api: ast.Module) -> Iterator[str]:
    functions = {node.name: node for node in api.body if isinstance(node, ast.FunctionDef)}
    for function in (functions["train"], functions["check"], functions["audit"]):
        for task in registry.NAMES:
            yield signature(function, f"Unpack[{options_name(task)}]", f'Literal["{task}"]')
        # A job's name is a `str` too, so whatever this one took would never be a mistake in the ones above.
        yield signature(function, "Unpack[AnyJobOptions]", "str")
        yield signature(function, "Any", "AnyJob")
    yield signature(functions["search"], f"Unpack[{options_name(registry.SEARCH)}]")


def stub() -> str:
    api = ast.parse((PACKAGE / "api.py").read_text("utf-8"))
    imports = [ast.unparse(node) for node in api.body if isinstance(node, ast.Import | ast.ImportFrom)]
    source = "\n".join([HEADER, *imports, *typed_dicts(), *signatures(api)])
    for tidy in (["check", "--fix-only", "--select", "F401,F811,I", "--quiet"], ["format"]):
        command = [sys.executable, "-m", "ruff", *tidy, "--stdin-filename", STUB]
        source = subprocess.run(command, input=source, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    return source


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")
