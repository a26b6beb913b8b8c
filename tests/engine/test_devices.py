import os
from pathlib import Path

import pytest
import torch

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
