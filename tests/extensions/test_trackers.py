import json
import logging
import os
import struct
import sys
from pathlib import Path

import pytest

import treadle
from tests.support import CrashAt, history, train
from treadle.extensions import trackers


def interrupted_and_resumed(photos, tracker):
    options = {"tracker": tracker, "epochs": 4, "save_every": 4}
    with pytest.raises(ZeroDivisionError):
        train(photos, **options, extensions=[CrashAt(7)])
    return train(photos, **options)


@pytest.mark.slow
def test_mlflow_continues_one_run(photos, tmp_path, monkeypatch, said):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store.db")
    interrupted_and_resumed(photos, "mlflow")
    run = train(photos, tracker="mlflow", epochs=5)
    assert "failed" not in said.text

    import mlflow

    client = mlflow.MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("treadle").experiment_id])
    curve = sorted((m.step, m.value) for m in client.get_metric_history(tracked.info.run_id, "train/loss"))
    assert curve == [(record["step"], record["train/loss"]) for record in history(run)]
    assert {"batch_size": "8", "train_samples": "24", "val_samples": "9"}.items() <= tracked.data.params.items()
    assert (tracked.data.metrics["best/top1"], tracked.info.status) == (run.metrics["top1"], "FINISHED")
    assert tracked.data.tags["epochs"] == "5"


def wandb_records(path):
    """The records of an offline run's log, which is in LevelDB's format after a header of seven bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (left := -at % 32768) < 7:
            at += left
        _, length, kind = struct.unpack_from("<IHB", content, at)
        pending, at = pending + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_continues_one_run(photos, tmp_path, monkeypatch, said):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    run = interrupted_and_resumed(photos, "wandb")
    assert "failed" not in said.text

    records = [record for log in sorted(Path("run/wandb").glob("offline-*/*.wandb")) for record in wandb_records(log)]
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1
    curve = [values(record.history.item) for record in records if record.HasField("history")]
    assert [(r["_step"], r["train/loss"]) for r in curve] == [(r["step"], r["train/loss"]) for r in history(run)]
    config = values(item for record in records for item in record.config.update)
    assert (config["batch_size"], config["train_samples"]) == (8, 24)
    assert values(item for record in records for item in record.summary.update)["best/top1"] == run.metrics["top1"]


def test_a_missing_library_only_warns(photos, monkeypatch, said):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert train(photos, tracker="wandb").steps == 6
    assert "pip install wandb" in said.text


def test_a_failure_warns_once_and_the_next_start_sends_what_was_missed(photos, monkeypatch, said):
    sent, failures = [], [OSError("server is down")]

    class Flaky(trackers.MLflow):
        def __init__(self, *_):
            pass

        def send(self, step, figures):
            if step == 6 and failures:
                raise failures.pop()
            sent.append(step)

        def finish(self, best, complete):
            sent.append("finished")

    monkeypatch.setitem(trackers.SERVICES, "wandb", Flaky)
    assert [train(photos, tracker="wandb", epochs=epochs).steps for epochs in (3, 4)] == [9, 12]
    assert said.text.count("server is down") == 1
    assert sent == [3, 6, 9, 12, "finished"]


def test_a_tracker_has_its_variables_only_while_it_is_open(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store.db")
    import mlflow

    class Look(treadle.Extension):
        def after_step(self, loop):
            self.variables = dict(os.environ)

    before, level = dict(os.environ), logging.getLogger(mlflow.__name__).level
    train(photos, tracker="mlflow", steps=1, extensions=[during := Look()])
    assert during.variables["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] == "2"
    assert {name: value for name, value in os.environ.items() if "MLFLOW" in name}.items() <= before.items()
    assert logging.getLogger(mlflow.__name__).level == level
