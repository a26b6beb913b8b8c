import runpy

from tests.support import ROOT, history


def test_own_model_learns_and_knows_when_it_is_done(said):
    for _ in range(2):
        runpy.run_path(str(ROOT / "examples/own_model.py"))
    assert history("runs/own-model")[-1]["train/loss"] < 0.2
    assert "already finished" in said.text
