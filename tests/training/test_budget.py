from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from torch import nn

from tests.support import TINY, CrashAt, same, weights
from treadle import UserError, train
from treadle.training import budget, setup


@pytest.fixture
def clock(monkeypatch):
    """A step takes two seconds, an evaluation one, and nothing else any time."""
    for module in (budget, setup):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: 0, perf_counter=count().__next__))
    measure = budget._seconds_per_step
    monkeypatch.setattr(budget, "_seconds_per_step", lambda *arguments: measure(*arguments) and 2)


def test_the_fitted_length_is_recorded_and_the_run_resumes_exactly(photos, clock, monkeypatch):
    options = {**TINY, "dropout": 0.3, "save_every": 2}
    with pytest.raises(ZeroDivisionError):
        train("classify", photos, **options, minutes=0.5, out="run", extensions=[CrashAt(5)])
    monkeypatch.setattr(budget, "choose_length", None)
    run = train("classify", photos, **options, minutes=0.5, out="run")
    assert run.steps == yaml.safe_load(Path("run/recipe.yaml").read_text())["steps"] == 10
    assert same(weights(run), weights(train("classify", photos, **options, steps=10, out="plain")))

    with pytest.raises(UserError, match=r"--minutes was 0.5 and is now 3"):
        train("classify", photos, **options, minutes=3, out="run")
    assert train("classify", photos, **options, steps=11, out="run").steps == 11


def test_a_budget_with_no_room_is_refused(photos, clock):
    with pytest.raises(UserError, match="leaves no time for a step"):
        train("classify", photos, **TINY, minutes=0.1)


def test_an_evaluation_is_timed_warm(monkeypatch):
    costs, clock = [30, 1], SimpleNamespace(now=0)
    monkeypatch.setattr(budget, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    evaluation = SimpleNamespace(units=5, score=lambda *_: setattr(clock, "now", clock.now + costs.pop(0)))
    assert budget._seconds_per_evaluation(nn.Identity(), evaluation) == 5
