"""A run that a release stopped goes on, with all of its state, to the end that the release would have reached."""

import copy
import json
import pkgutil
import tarfile
from importlib import import_module
from pathlib import Path

import pytest
import torch

import treadle
from tests.support import history, untimed
from treadle.engine.parts import Part

ARCHIVES = {
    f"{path.parts[-3]}-{path.name.removesuffix('.tar.xz')}": path
    for path in sorted(Path(__file__).parent.glob("*/stopped/*.tar.xz"))
}
# These two magnify rounding: a change in the weights' last bit moves a loss by up to 0.3% and 3.6%, so another
# processor does too. Wrong batches move one by at least 7% and 13%.
TOLERANCES = {"0.2.0-instance": 0.01, "0.2.0-pose": 0.07}
# Tiles are now aimed at objects, so these go on with other samples.
OTHER_SAMPLES = {"0.2.0-detect-tiles"}


class NoteState(treadle.Extension):
    def before_training(self, loop):
        self.parts = copy.deepcopy({name: part.state_dict() for name, part in loop._parts().items()})


def leaves(state, path=""):
    if not isinstance(state, dict | list | tuple):
        return {path: state}
    parts = state.items() if isinstance(state, dict) else enumerate(state)
    return {name: leaf for key, part in parts for name, leaf in leaves(part, f"{path}/{key}").items()}


def equal(first, second):
    return torch.equal(first, second) if isinstance(first, torch.Tensor) else first == second


@pytest.mark.parametrize("name", ARCHIVES)
@pytest.mark.matrix("0.1.0-classify", "0.2.0-classify", "0.3.0-classify")
def test_a_stopped_run_takes_up_its_state_and_finishes(name):
    with tarfile.open(ARCHIVES[name]) as archive:
        archive.extractall(filter="data")
    case = json.loads(Path("case.json").read_text())
    (checkpoint,) = Path("run/checkpoints").glob("*.pt")
    stored = torch.load(checkpoint, weights_only=True)["parts"]
    del stored["InterruptAt/0"]

    run = treadle.train(case["task"], "data", **case["options"], out="run", extensions=[resumed := NoteState()])

    assert resumed.parts.keys() >= stored.keys()
    taken_up = leaves(resumed.parts)
    assert [
        path for path, leaf in leaves(stored).items() if path not in taken_up or not equal(leaf, taken_up[path])
    ] == []
    (expected,), last = untimed([case["last_record"]]), history(run)[-1]
    expected = {key: value for key, value in expected.items() if name not in OTHER_SAMPLES or "loss" not in key}
    assert {key: last[key] for key in expected} == pytest.approx(expected, rel=TOLERANCES.get(name, 1e-3), abs=1e-4)
    assert treadle.load(run).task == case["task"]


def descendants(kind):
    return [own for child in kind.__subclasses__() for own in (child, *descendants(child))]


def test_each_built_in_part_has_a_state_key_of_its_own():
    for module in pkgutil.walk_packages(treadle.__path__, "treadle."):
        if module.name != "treadle.__main__":
            import_module(module.name)
    parts = {kind for kind in descendants(Part) if kind.__module__.startswith("treadle.")}
    parts -= {treadle.Update, treadle.Extension}
    assert [kind for kind in parts if "state_key" not in vars(kind)] == []
    assert len({kind.state_key for kind in parts}) == len(parts) > 10
