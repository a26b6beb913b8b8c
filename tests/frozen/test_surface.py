"""Every name, parameter and flag that a release offered is still there. More may be added."""

import inspect
import json
from pathlib import Path

import pytest

from tests.frozen import surface


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*/surface.json")), ids=lambda path: path.parent.name)
def released(request):
    return json.loads(request.param.read_text())


def parsed(parameters):
    return list(inspect.signature(eval(f"lambda {parameters[1:-1]}: None")).parameters.values())


def takes_the_same_calls(before, now):
    """Whether the old parameters are unchanged and in their places, or have become optional, and new ones are too."""
    if not (before and now):
        return not before
    before, now = parsed(before), parsed(now)
    by_name = {own.name: own for own in now}
    in_place = [own.name for own in before if own.kind < own.KEYWORD_ONLY]
    kept = all(
        (new := by_name.pop(old.name, None)) and new.kind == old.kind and old.default in (old.empty, new.default)
        for old in before
    )
    optional = all(own.default is not own.empty or str(own).startswith("*") for own in by_name.values())
    return kept and optional and [own.name for own in now[: len(in_place)]] == in_place


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        ("(a, b=1, c=2, *, d=3)", True),
        ("(a=0, b=1, **more)", True),
        ("(a)", False),
        ("(a, b=2)", False),
        ("(a, c=2, b=1)", False),
        ("(a, *, b=1)", False),
        ("(a, b=1, *, c)", False),
        ("", False),
    ],
)
def test_which_changes_of_parameters_are_allowed(now, fits):
    assert takes_the_same_calls("(a, b=1)", now) == fits


def test_names_and_signatures_are_kept(released):
    today = surface.names()
    broken = {
        name: (before, today.get(name))
        for name, before in released["names"].items()
        if name not in today or not takes_the_same_calls(before, today[name])
    }
    assert broken == {}


def test_a_subclass_has_nothing_more_to_define(released):
    today = surface.abstract_methods()
    for name, methods in released["abstract"].items():
        assert set(today[name]) <= set(methods), name


def test_flags_are_kept(released):
    today = surface.flags()
    for command, flags in released["flags"].items():
        assert set(flags.split()) <= set(today[command].split()), command
