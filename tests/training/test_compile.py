import pytest
import torch
from torch import nn
from torch.torch_version import TorchVersion

from tests.support import CrashAt, history, same, train, weights
from treadle import Extension
from treadle.engine.devices import kernels
from treadle.engine.workarounds import workarounds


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


@pytest.mark.parametrize("network", ["ssd", "fasterrcnn"])
@pytest.mark.slow
def test_a_new_number_of_boxes_compiles_nothing(compiling_with, said, network):
    class Counts(Extension):
        def before_training(self, loop):
            graphs.append("started")

    graphs = []
    compiling_with(lambda graph, _: graphs.append(graph) or graph)
    options = {"size": 64, "batch_size": 2, "steps": 4, "eval_every": 0, "precision": "fp32"}
    train("digits", "detect", network=network, **options, compile="on", extensions=[Counts()])
    assert graphs[1:] == ["started"]
    assert "torch.compile failed" not in said.text


def test_stand_ins_for_kernels_are_compiled_too(compiling_with):
    graphs = []
    compiling_with(lambda graph, _: graphs.append(graph) or graph)
    pool = torch.compile(nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.AdaptiveAvgPool2d(2), nn.ReLU()), fullgraph=True)
    with kernels(deterministic=True), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "__version__", TorchVersion("2.11.0"))
        for _ in range(2):
            with workarounds(torch.device("cuda")):
                pool(torch.ones(1, 2, 5, 5))
    assert len(graphs) == 1
    assert "adaptive_avg_pool2d" not in graphs[0].code
