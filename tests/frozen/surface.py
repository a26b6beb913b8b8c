"""What programs and scripts can rely on, as plain data: public names with their parameters, and the command's flags."""

import dis
import inspect
import io
import re
import typing
from contextlib import redirect_stdout, suppress
from dataclasses import fields, is_dataclass

import treadle
from treadle import jobs, tasks
from treadle.cli.main import main

PLAIN = (str, bool, int, float, tuple, type(None))


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("treadle.")


def exported():
    own = {name: thing for name, thing in vars(jobs.whole).items() if inspect.getmodule(thing) is jobs.whole}
    return {
        **{name: getattr(treadle, name) for name in treadle.__all__},
        **{f"jobs.{name}": getattr(jobs, name) for name in jobs.__all__},
        **{f"jobs.whole.{name}": thing for name, thing in own.items() if not name.startswith("_")},
    }


def unbound(member):
    return member.__func__ if isinstance(member, classmethod | staticmethod) else member


def members(kind):
    """A class's public methods and properties; and with None its fields, and the attributes that `__init__` sets."""
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        found |= dict.fromkeys(inspect.get_annotations(base))
        if inspect.isfunction(init := vars(base).get("__init__")):
            steps = dis.get_instructions(inspect.unwrap(init))
            found |= dict.fromkeys(step.argval for step in steps if step.opname == "STORE_ATTR")
        found |= {name: unbound(member) for name, member in vars(base).items()}
    special = ("__init__", "__call__", "__fspath__", "__len__", "__iter__", "__getitem__")
    return {name: member for name, member in found.items() if name in special or not re.match("_|model_", name)}


def classes_in(hint):
    if inspect.isclass(origin := typing.get_origin(hint) or hint) and is_ours(origin):
        yield origin
    for part in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from classes_in(part)


def mentioned(thing):
    """Treadle's classes in a function's annotations, or in those of a class's fields and methods."""
    if inspect.isfunction(thing):
        hints = typing.get_type_hints(thing, localns={"Loop": treadle.Loop}).values()
        return {kind for hint in hints for kind in classes_in(hint)}
    if not inspect.isclass(thing):
        return set()
    hints = [field.type for field in fields(thing) if field.name[0] != "_"] if is_dataclass(thing) else []
    methods = filter(inspect.isfunction, members(thing).values())
    return {kind for hint in hints for kind in classes_in(hint)}.union(*map(mentioned, methods))


def classes():
    """Those that are exported, and those that callers are handed: by public signatures, and as predictions."""
    named = exported().values()
    predicted = set().union(*(mentioned(type(tasks.job_named(name)).predict) for name in tasks.NAMES))
    predictions = [kind for kind in predicted if issubclass(kind, jobs.Prediction)]
    return set(filter(inspect.isclass, named)).union(*map(mentioned, named), predictions)


def parameters(function):
    """Each as in a definition, without its annotation. Those that only a keyword can give come after a `*`."""
    signature = inspect.signature(function)
    bare = [
        own.replace(annotation=own.empty, default=own.default if has_plain_default(own) else ...)
        for own in signature.parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def has_plain_default(parameter):
    return parameter.default is parameter.empty or type(parameter.default) in PLAIN


def names():
    """Each export and each member of a class, with its parameters if it is a function."""
    found = {f"treadle.{name}": thing for name, thing in exported().items()}
    found |= {f"{kind.__name__}.{name}": member for kind in classes() for name, member in members(kind).items()}
    return {name: parameters(found[name]) if inspect.isfunction(found[name]) else "" for name in sorted(found)}


def abstract_methods():
    return {
        name: sorted(getattr(kind, "__abstractmethods__", ()))
        for name, kind in exported().items()
        if inspect.isclass(kind)
    }


def flags():
    commands = [f"{verb} {task}" for verb in ("train", "check") for task in tasks.TRAINABLE]
    found = {}
    for command in [*commands, "search", "check search", "eval", "predict", "compare", "export", "report"]:
        with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
            main([*command.split(), "--help"])
        lines = re.findall(r"^  (--.*?)(?:  |$)", shown.getvalue(), re.MULTILINE)
        found[command] = " ".join(sorted(re.findall(r"--[a-z-]+", " ".join(lines))))
    return found


def snapshot():
    return {"names": names(), "abstract": abstract_methods(), "flags": flags()}
