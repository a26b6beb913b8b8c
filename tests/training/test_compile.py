import pytest
import torch

from tests.support import CrashAt, history, same, train, weights


@pytest.fixture
def compiling_with(monkeypatch):
    """Inductor takes minutes on a CPU, so tests trace for real and swap only the code generator."""
    compile_ = torch.compile
    yield lambda backend: monkeypatch.setattr(torch, "compile", lambda m, **k: compile_(m, backend=backend, **k))
    torch.compiler.reset()


def test_a_compiled_run_is_one_graph_and_resumes_exactly(photos, compiling_with):
    graphs = []
    compiling_with(lambda graph, _: graphs.append(graph) or graph)
    options = {"dropout": 0.2, "precision": "fp32", "save_every": 2}
    with pytest.raises(ZeroDivisionError):
        train(photos, **options, compile="on", extensions=[CrashAt(5)])
    assert len(graphs) == 1
    assert same(weights(train(photos, **options, compile="on")), weights(train(photos, **options, out="eager")))


def test_a_failed_compilation_warns_and_trains_on(photos, compiling_with, said):
    compiling_with(lambda *_: 1 / 0)
    assert history(train(photos, compile="on"))[-1]["step"] == 6
    assert said.text.count("torch.compile failed") == 1
