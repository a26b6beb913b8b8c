import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support import same
from treadle import Loop, Supervised
from treadle.engine.devices import kernels

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def trained(capture, precision, loss=F.mse_loss):
    torch.manual_seed(0)
    pairs = list(zip(torch.randn(64, 3, 8, 8), torch.randn(64, 2), strict=True))
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.3), nn.Flatten(), nn.Linear(288, 2))
    with kernels(deterministic=True):
        update = Supervised(model, pairs, loss, batch_size=16, clip=1, precision=precision, capture=capture)
        Loop([update], steps=20).run()
    return model.state_dict()


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_captured_step_equals_an_eager_one(precision, said):
    assert same(trained(True, precision), trained(False, precision))
    assert "cannot be captured" not in said.text


def test_a_step_that_reads_the_device_runs_eagerly_and_says_so_once(said):
    def reading(outputs, targets):
        return F.mse_loss(outputs, targets) * (targets.sum().item() < 1e9)

    assert same(trained(True, "fp32", reading), trained(False, "fp32", reading))
    assert said.text.count("cannot be captured") == 1
