import runpy
import sys

from tests.support import ROOT, free_port, history, run


def test_own_model_learns_and_knows_when_it_is_done(said):
    for _ in range(2):
        runpy.run_path(str(ROOT / "examples/own_model.py"))
    assert history("runs/own-model")[-1]["train/loss"] < 0.2
    assert "already finished" in said.text


def test_own_model_runs_under_torchrun():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    said = run(
        [*torchrun, "--master-port", free_port(), ROOT / "examples/own_model.py"], GLOO_SOCKET_IFNAME="lo"
    ).stderr
    assert said.count("epoch 20/20  step 580/580") == 1
    assert history("runs/own-model")[-1]["train/loss"] < 0.2
