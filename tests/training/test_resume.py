import os
import shutil
import signal
from pathlib import Path

import pytest
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import treadle
from tests import support
from tests.support import (
    TINY,
    TREADLE,
    CrashAt,
    InterruptAt,
    checkpoints,
    flags,
    history,
    same,
    train,
    untimed,
    weights,
)
from treadle import UserError

BUSY = {"dropout": 0.3, "mixup": 0.4, "cutmix": 1, "cutout": 6, "ema": 0.9, "clip": 1, "log_every": 4}


@pytest.mark.slow
def test_a_process_killed_in_mid_epoch_resumes_to_the_same_run():
    options = {**TINY, **BUSY, "epochs": 3, "epoch_steps": 50, "save_every": 7}
    command = [*TREADLE, "train", "classify", "digits", *flags(**options, out="killed")]
    with support.started(command) as process:
        support.wait_until(lambda: max(checkpoints("killed"), default=0) > 55, process)
        process.kill()
    step = checkpoints("killed")[-1]
    assert step % 50
    assert f"Resuming from step {step}\n" in support.run(command).stderr

    treadle.train("classify", "digits", **options, out="whole")
    assert same(weights("killed"), weights("whole"))
    assert same(weights("killed", "best"), weights("whole", "best"))
    assert untimed(history("killed")) == untimed(history("whole"))
    events = EventAccumulator("killed/tensorboard").Reload().Scalars("train/loss")
    assert [(e.step, pytest.approx(e.value)) for e in events] == [
        (r["step"], r["train/loss"]) for r in history("whole")
    ]


def test_a_signal_to_the_whole_group_saves_even_with_streaming_workers(photos):
    options = {**TINY, "steps": 10**6, "eval_every": 0, "cache_limit": 0, "workers": 2, "out": "run"}
    with support.started([*TREADLE, "train", "classify", photos, *flags(**options)]) as process:
        support.wait_until(lambda: Path("run/history.jsonl").exists() and history("run"), process)
        with pytest.raises(UserError, match="Another run is using run"):
            treadle.train("classify", photos, **options)
        os.killpg(process.pid, signal.SIGTERM)
        result = support.finish(process)
    assert result.returncode == 128 + signal.SIGTERM
    assert f"saved at step {checkpoints('run')[0]}" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_run_and_its_data_move_and_operation_may_change(photos):
    whole = weights(train(photos / "train", **BUSY, epochs=4, out="whole"))
    with pytest.raises(ZeroDivisionError):
        train(photos / "train", **BUSY, epochs=4, save_every=4, extensions=[CrashAt(6)])
    shutil.copytree(photos / "train", "elsewhere")
    shutil.rmtree(photos)
    shutil.move("run", "moved")
    operation = {"cache_limit": 0, "workers": 1, "cache_dir": "other", "eval_every": 3, "eval_batch_size": 2}
    assert same(weights(train("elsewhere", **BUSY, **operation, epochs=4, out="moved")), whole)


def test_the_stored_recipe_repeats_the_run_and_continues_it(photos, said):
    train(photos)
    assert same(weights(treadle.train("classify", photos, config="run/recipe.yaml", out="again")), weights("run"))
    treadle.train("classify", photos, config="run/recipe.yaml", steps=8)
    assert "Resuming from step 6" in said.text


def test_what_auto_meant_is_kept(photos, monkeypatch):
    monkeypatch.setattr("treadle.training.probing.fastest_precision", lambda _: "fp32")
    train(photos)
    monkeypatch.setattr("treadle.training.probing.fastest_precision", lambda _: "bf16")
    train(photos, epochs=3)
    assert "precision: fp32" in Path("run/recipe.yaml").read_text()


def test_a_finished_run_says_so_and_changes_nothing(photos, said):
    first = train(photos)
    written = Path("run/last.safetensors").stat().st_mtime_ns
    assert train(photos) == first
    assert "already finished" in said.text
    assert Path("run/last.safetensors").stat().st_mtime_ns == written


def test_extending_at_a_constant_rate_equals_a_longer_run(photos):
    train(photos, schedule="constant")
    extended = train(photos, schedule="constant", epochs=5)
    assert same(weights(extended), weights(train(photos, schedule="constant", epochs=5, out="long")))


def test_extending_recomputes_the_schedule(photos):
    train(photos, warmup=0)
    extended, long = (history(train(photos, warmup=0, epochs=5, out=out)) for out in ("run", "long"))
    assert [record["lr"] for record in extended[2:]] == [record["lr"] for record in long[2:]]


def test_an_early_stop_holds_until_the_run_is_extended(photos):
    stuck = {"lr": 0, "patience": 2}
    assert [train(photos, **stuck, epochs=epochs).steps for epochs in (10, 10, 11)] == [9, 9, 15]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 0.5}, "--lr was 0.01 and is now 0.5"),
        ({"lr": None}, "--lr was 0.01 and is now not set"),
        ({"mixup": 1, "seed": 3}, "--seed was 0 and is now 3; --mixup was 0.0 and is now 1.0"),
        ({"epochs": 1}, "was --epochs 2 and is now --epochs 1"),
    ],
)
def test_a_changed_recipe_is_refused_by_name(photos, change, message):
    train(photos, lr=0.01)
    before = {path: path.read_bytes() for path in Path("run").glob("[!.]*.*")}
    with pytest.raises(UserError, match=message):
        train(photos, **{"lr": 0.01, **change})
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: (data / "train/red/0.png").unlink(), "removed train/red/0.png"),
        (lambda data: Image.new("RGB", (9, 9)).save(data / "val/red/new.png"), "added val/red/new.png"),
        (lambda data: Image.new("RGB", (9, 9)).save(data / "train/red/1.png"), "changed train/red/1.png"),
    ],
)
def test_a_changed_dataset_is_refused_by_name(photos, change, message):
    train(photos)
    change(photos)
    with pytest.raises(UserError, match=message):
        train(photos, epochs=3)


def test_a_run_that_failed_before_saving_anything_may_change(photos):
    with pytest.raises(ZeroDivisionError):
        train(photos, extensions=[CrashAt(1)])
    assert train(photos, batch_size=4).steps == 12


def test_a_model_from_after_the_last_checkpoint_is_replaced_on_resume(photos):
    best = weights(train(photos, lr=0), "best")
    shutil.copy(train(photos, out="other").model, "run/best.safetensors")
    with pytest.raises(treadle.Interrupted):  # Before the next evaluation, whose model would win the tie.
        train(photos, lr=0, epochs=3, extensions=[InterruptAt(7)])
    assert same(load_file("run/best.safetensors"), best)
