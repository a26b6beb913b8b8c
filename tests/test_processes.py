"""Real processes, on CPUs."""

import os
import signal
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

import treadle
from tests import support
from tests.support import COLOURS, TINY, TREADLE, checkpoints, flags, history, same, train, weights, write_photos
from tests.test_contract import CASES, STEPPING
from treadle import UserError
from treadle.engine import distributed
from treadle.engine.launch import run_distributed
from treadle.jobs import registry
from treadle.jobs.classify.job import Classify

MIXED = {"batch_size": 7, "mixup": 0.4, "cutmix": 1, "cutout": 6, "steps": 10, "precision": "fp32"}
ENDLESS = {**TINY, "steps": 10**6, "eval_every": 0, "processes": 2, "out": "run"}


class InDoubles(Classify):
    def network(self, spec, pretrained):
        return super().network(spec, pretrained).double()


def experiments(data, _device):
    """Several runs for the price of starting one team."""
    size, job = distributed.world_size(), InDoubles()
    synchronised = train(data / "photos", job, **MIXED, size=48, sync_batchnorm=True, out=f"synchronised-{size}")
    accumulated = train(
        data / "photos", job, **MIXED, backbone="test_convnext", accumulate=4 - size, out=f"parts-{size}"
    )
    model = treadle.load("model", device="cpu")
    scores = [model.evaluate(data / name, eval_batch_size=8).metrics for name in ("101", "2")]
    return weights(synchronised), weights(accumulated), [r["train/loss"] for r in history(synchronised)], scores


@pytest.mark.slow
def test_results_do_not_depend_on_the_number_of_processes(photos, tmp_path):
    write_photos(tmp_path / "101", 34, seed=2).joinpath("red/0.png").unlink()
    write_photos(tmp_path / "2", 2, seed=3, classes={"red": COLOURS["red"]})
    train(photos, out="model")
    alone, *teams = (run_distributed(partial(experiments, tmp_path), "cpu", processes) for processes in (1, 2, 3))
    assert [scores["samples"] for scores in alone[3]] == [101, 2]
    assert alone[0]["head.weight"].dtype == torch.float64
    for together in teams:
        torch.testing.assert_close(together[:2], alone[:2], atol=1e-9, rtol=0)
        assert together[2] == pytest.approx(alone[2], rel=1e-5)
        assert together[3] == alone[3]


def first_losses(_device):
    brief = {"steps": 3, "log_every": 1, "batch_size": 7, "eval_every": 0, "ema": 0, "optimizer": "sgd", "lr": 0.003}
    exact = {"precision": "fp32", "sync_batchnorm": True, "device": "cpu", "flip": "none"}
    runs = [
        treadle.train(task, "digits", **CASES[task].network | brief | exact, out=f"{task}-{distributed.world_size()}")
        for task in registry.NAMES
        if task in STEPPING
    ]
    return [record["train/loss"] for run in runs for record in history(run)]


@pytest.mark.slow
def test_every_job_trains_on_two_processes_as_on_one():
    alone, together = (run_distributed(first_losses, "cpu", processes) for processes in (1, 2))
    assert together == pytest.approx(alone, rel=2e-3)


def workers_of(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]


def gone(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


@pytest.mark.slow
def test_three_processes_die_with_their_parent_and_resume_bit_identically(photos):
    options = {**TINY, **MIXED, "steps": 60, "epoch_steps": 31, "dropout": 0.3, "save_every": 7, "processes": 3}
    command = [*TREADLE, "train", "classify", photos, *flags(**options, out="killed")]
    with support.started(command) as process:
        support.wait_until(lambda: checkpoints("killed"), process)
        workers = workers_of(process)
        process.kill()
        support.wait_until(lambda: gone(workers))
    assert len(workers) == 3
    assert 0 < (step := checkpoints("killed")[-1]) < 60
    said = support.run(command).stderr
    assert (said.count(f"Resuming from step {step}\n"), said.count("Next ")) == (1, 1)
    assert same(weights("killed"), weights(treadle.train("classify", photos, **options, out="whole")))


def test_a_signal_saves_once_and_stops_all(photos):
    with support.started([*TREADLE, "train", "classify", photos, *flags(**ENDLESS)]) as process:
        support.wait_until(lambda: Path("run/history.jsonl").exists() and history("run"), process)
        workers = workers_of(process)
        os.killpg(process.pid, signal.SIGINT)
        result = support.finish(process)
    assert (result.returncode, result.stderr.count("saved at step"), len(checkpoints("run"))) == (130, 1, 1)
    assert "Traceback" not in result.stderr
    assert gone(workers)


@pytest.mark.slow
def test_a_killed_worker_ends_the_run_with_one_message(photos):
    with support.started([*TREADLE, "train", "classify", photos, *flags(**ENDLESS, save_every=2)]) as process:
        support.wait_until(lambda: checkpoints("run"), process)
        workers_of(process)[1].kill()
        result = support.finish(process)
    assert result.returncode != 0
    assert "Process 1 was killed by SIGKILL" in result.stderr.splitlines()[-1]
    assert (result.stderr.count("Error"), result.stderr.count("Traceback")) == (1, 0)


class SecondFails(treadle.Extension):
    def after_step(self, loop):
        if loop.step == 5 and distributed.rank() == 1:
            raise ZeroDivisionError("planted")


@pytest.mark.slow
def test_a_crash_is_reported_and_the_run_resumes_on_another_number_of_processes(photos, said):
    options = {**MIXED, "size": 48, "sync_batchnorm": True, "save_every": 2}
    with pytest.raises(RuntimeError, match=r"(?s)Process 1 failed.*planted"):
        train(photos, InDoubles(), **options, processes=2, extensions=[SecondFails()])
    resumed, whole = (weights(train(photos, InDoubles(), **options, out=out)) for out in ("run", "whole"))
    assert "Resuming from step 4" in said.text
    torch.testing.assert_close(resumed, whole, atol=1e-9, rtol=0)


@pytest.mark.slow
def test_a_users_mistake_stays_one(photos):
    with pytest.raises(UserError, match="cannot be split over --processes 2"):
        train(photos, processes=2, batch_size=1)


def on_two_nodes(data, *folders):
    command = ["--master-port", support.free_port(), "-m", "treadle", "train", "classify", data]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes", 2, "--master-addr", "127.0.0.1"]
    first, second = (
        [*launcher, "--node-rank", node, *command, *flags(**TINY, epochs=2, out=out, cache_dir=f"cache-{node}")]
        for node, out in enumerate(folders)
    )
    with support.started(first, GLOO_SOCKET_IFNAME="lo") as a, support.started(second, GLOO_SOCKET_IFNAME="lo") as b:
        return support.finish(a), support.finish(b)


@pytest.mark.slow
def test_two_torchrun_nodes_train_together(photos):
    first, second = on_two_nodes(photos, "run", "run")
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "with 2 processes" in first.stderr
    assert "epoch" not in second.stderr
    assert same(weights("run"), weights(train(photos, processes=2, out="launched")))


@pytest.mark.slow
def test_nodes_that_do_not_share_the_run_folder_are_told(photos):
    results = on_two_nodes(photos, "here", "there")
    assert all(result.returncode for result in results)
    assert any("must share the run folder" in result.stderr for result in results)
