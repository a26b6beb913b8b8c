import os
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.simulator import simulated
from treadle import UserError
from treadle.engine import devices, launch


@pytest.fixture
def unused_gpu(monkeypatch):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'GeForce RTX 4060, 580.1'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    devices._warn_of_unused_gpu.cache_clear()


@pytest.mark.parametrize(("build", "reason"), [(None, "built for CPUs only"), ("13.0", "cannot start CUDA 13.0")])
def test_a_gpu_that_torch_cannot_use_is_named_once_with_the_remedy(unused_gpu, monkeypatch, said, build, reason):
    monkeypatch.setattr(torch.version, "cuda", build)
    devices.choose_device("cpu")
    assert not said.text
    assert devices.choose_device().type == devices.choose_device().type == "cpu"
    assert said.text.count("RTX 4060") == said.text.count(reason) == said.text.count("install a CUDA build") == 1
    with pytest.raises(UserError, match=reason):
        devices.choose_device("cuda")


def test_a_gpu_that_the_user_has_hidden_is_not(unused_gpu, monkeypatch, said):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    devices.choose_device()
    assert not said.text


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_gpus_meet_over_gloo_where_there_is_no_nccl(monkeypatch, tmp_path, has_nccl, backend):
    chosen = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setattr(launch.dist, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(launch.dist, "init_process_group", lambda name, **_: chosen.append(name))
    monkeypatch.setattr(launch.atexit, "register", lambda _: None)
    launch.join(torch.device("cuda", 0), (tmp_path / "meeting").as_uri())
    assert chosen == [backend]


@pytest.mark.parametrize(("card", "has_kernels"), [((7, 0), False), ((6, 1), False), ((8, 9), True), ((12, 0), True)])
def test_a_card_without_kernels_is_not_chosen(monkeypatch, said, card, has_kernels):
    devices._warn_of_unused_gpu.cache_clear()
    with simulated("cuda"), monkeypatch.context() as patch:
        gpu = SimpleNamespace(name="Card", major=card[0], minor=card[1])
        patch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
        assert devices.choose_device().type == ("cuda" if has_kernels else "cpu")
        assert ("no kernels for the Card" in said.text) != has_kernels
        with nullcontext() if has_kernels else pytest.raises(UserError, match="no kernels"):
            devices.choose_device("cuda")


def test_in_wsl_the_trial_may_take_only_what_the_card_has_free(monkeypatch):
    shares = []
    monkeypatch.setattr(devices.platform, "release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    with simulated("cuda") as gpu, monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (3 * gpu.reserved, 8 * gpu.reserved))
        patch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)
        patch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda share, _: shares.append(share))
        with devices.without_spilling(gpu.device):
            assert shares == [0.5]
    assert shares == [0.5, 1.0]
