"""Capturing a step, on a GPU or else on the simulated one."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.simulator import real_or_simulated, simulated
from tests.support import same
from treadle import Extension, Loop, Supervised
from treadle.engine import distributed
from treadle.engine.devices import kernels
from treadle.engine.launch import run_distributed


def trained(capture, precision="fp32", loss=F.mse_loss, middle=nn.Identity, extensions=()):
    torch.manual_seed(0)
    pairs = list(zip(torch.randn(64, 3, 8, 8), torch.randn(64, 2), strict=True))
    layers = nn.Conv2d(3, 8, 3), middle(), nn.BatchNorm2d(8), nn.Dropout(0.3), nn.Flatten(), nn.Linear(288, 2)
    with kernels(deterministic=True):
        update = Supervised(
            nn.Sequential(*layers), pairs, loss, batch_size=16, clip=1, precision=precision, capture=capture
        )
        Loop([update], steps=8, extensions=extensions).run()
    return {name: tensor.cpu() for name, tensor in update.model.state_dict().items()}


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_captured_step_equals_an_eager_one_so_its_check_leaves_no_trace(precision, said):
    with real_or_simulated("cuda"):
        assert same(trained(True, precision), trained(False, precision))
    assert "cannot be captured" not in said.text


def reading(outputs, targets):
    return F.mse_loss(outputs, targets) * (targets.sum().item() < 1e9)


def drawing_on_the_host(outputs, targets):
    return F.mse_loss(outputs, targets * random.uniform(0, 2))


class NoisyGradient(nn.Module):
    """Its forward pass replays rightly, and only its backward pass does not."""

    def forward(self, maps):
        gains = [torch.full((1, 1, 1), random.uniform(-9, 9), device=maps.device) for _ in range(maps.shape[1])]
        return maps.detach() + (maps - maps.detach()) * torch.cat(gains)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"loss": reading}, "capturing"),
        ({"loss": drawing_on_the_host}, "differ in their metrics"),
        ({"middle": NoisyGradient}, "differ in their optimiser's exp_avg"),
    ],
)
def test_a_step_that_cannot_be_replayed_runs_eagerly_and_says_so_once(fault, reason, said):
    random.seed(1)
    with real_or_simulated("cuda"):
        assert same(trained(True, **fault), trained(False, **fault))
    assert said.text.count("cannot be captured") == 1
    assert reason in said.text


class Evaluates(Extension):
    def after_epoch(self, loop):
        loop.updates[0].release_memory()


@pytest.mark.parametrize(("free", "captures"), [(2**33, 1), (2**20, 2)])
def test_the_graph_makes_way_for_evaluation_only_where_memory_is_short(free, captures):
    with simulated("cuda") as gpu:
        gpu.free = free
        assert same(trained(True, extensions=[Evaluates()]), trained(False))
    assert gpu.counts["capture"] == captures


class ReadsGoingBack(nn.Module):
    def forward(self, maps):
        maps.register_hook(lambda gradient: gradient * (gradient.sum().item() != 0.123))
        return maps


def captures_with(backend, _device):
    with pytest.MonkeyPatch.context() as patch, simulated("cuda") as gpu:
        patch.setenv("LOCAL_RANK", "0")
        patch.setattr(torch.distributed, "get_backend", lambda: backend)
        assert same(trained(True, middle=ReadsGoingBack), trained(False, middle=ReadsGoingBack))
    return distributed.world_size(), gpu.counts["capture"]


def with_each_backend(device):
    return [captures_with(backend, device) for backend in ("nccl", "gloo")]


@pytest.mark.slow
def test_two_processes_go_on_after_a_capture_that_fails_going_back_and_try_none_over_gloo():
    assert run_distributed(with_each_backend, "cpu", 2) == [(2, 1), (2, 0)]
