import json

import pytest
import torch

from tests.simulator import simulated
from treadle.cli import doctor
from treadle.cli.main import main
from treadle.engine.optimizers import OptimizerStep
from treadle.jobs import registry
from treadle.jobs.classify.job import Classify


@pytest.mark.slow
def test_every_job_passes(monkeypatch, capsys):
    monkeypatch.setitem(doctor.BRIEF, "steps", 2)
    monkeypatch.setattr(
        doctor, "default_architectures", lambda job, device: [doctor.SMALL] * (job.name in ("segment", "anomaly"))
    )
    assert main(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["machine"]["torch"] == torch.__version__
    assert [own["job"] for own in report["jobs"] if own["passed"] and own["samples_per_second"]] == list(registry.NAMES)


@pytest.mark.parametrize(
    ("fault", "shown"),
    [
        ((Classify, "predict", lambda *_: 1 / 0), "ZeroDivisionError"),
        ((OptimizerStep, "load_state_dict", lambda *_: None), "A resumed run ends with other weights"),
    ],
)
def test_a_fault_fails_its_job(monkeypatch, capsys, fault, shown):
    monkeypatch.setattr(registry, "NAMES", ("classify",))
    monkeypatch.setattr(*fault)
    assert doctor.doctor(device="cpu") == 1
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("classify      FAIL", shown, "0 of 1 jobs pass"))


@pytest.mark.slow
def test_on_a_gpu_it_names_the_card_and_notices_a_step_that_is_not_captured(monkeypatch, capsys):
    monkeypatch.setattr(registry, "NAMES", ("classify",))
    monkeypatch.setitem(doctor.BRIEF, "steps", 2)
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 9)
    with simulated("cuda"):
        monkeypatch.setattr("tests.simulator.graph.Graph.replay", lambda _: None)
        assert doctor.doctor() == 1
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("Simulated, 8.0 GiB", "cuda:0, bf16", "not as a CUDA graph"))
