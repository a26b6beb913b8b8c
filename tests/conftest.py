import logging
import os

import pytest
from hypothesis import settings

from treadle.environment import collect_rarely, keep_freed_memory

# Set before torch loads. Test processes share the cores, and a run's thread count is part of its arithmetic.
os.environ["OMP_NUM_THREADS"] = "1"
# No test may find pretrained weights, here or on the network.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "no-weights"}
# No test may report to a tracker's makers, even where it imports the library itself.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}

# As in the command, and for the same reason: speed. test_callers_process.py runs without them.
keep_freed_memory()
collect_rarely()

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def drawn_charts():
    """Drawing a report's charts would take longer than most of these runs. The report's tests put this back."""
    from treadle.report import charts

    with pytest.MonkeyPatch.context() as patch:
        real = charts.svg
        patch.setattr(charts, "svg", lambda chart: "<svg/>")
        yield real


@pytest.fixture
def said(caplog, monkeypatch):
    """What Treadle has told the user, as `said.text`."""
    monkeypatch.setattr(logging.getLogger("treadle"), "handlers", [caplog.handler])
    return caplog


@pytest.fixture
def photos(tmp_path):
    from tests.support import write_photos

    write_photos(tmp_path / "photos" / "train", 8)
    write_photos(tmp_path / "photos" / "val", 3, seed=1)
    return tmp_path / "photos"


@pytest.fixture
def context(tmp_path):
    import torch

    from treadle.data.context import DataContext
    from treadle.data.sources.cache import Cache

    return DataContext(Cache(tmp_path / "cache", 10**9), torch.device("cpu"), max_pixels=10**7)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        matrix = item.get_closest_marker("matrix")
        if matrix and not any(value in matrix.args for value in item.callspec.params.values()):
            item.add_marker(pytest.mark.slow)
