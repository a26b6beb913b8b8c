"""What a run says of its best model, and what `report` says of two."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support import COLOURS, CrashAt, same, train, weights, write_photos
from treadle.cli.main import main
from treadle.engine.evaluation import Scores
from treadle.extensions.validation import KeepBest, StopEarly
from treadle.jobkit.classification.evaluation import ClassifyEvaluation
from treadle.jobkit.resampling import Proportion
from treadle.report import runs
from treadle.report.cautions import cautions
from treadle.report.runs import Summary
from treadle.report.verdict import Verdict


def judged(evaluations, patience=99):
    """The step that is best, and the one at which the run stops."""
    best = KeepBest(torch.nn.Linear(1, 1), "top1", lower_is_better=False)
    stop, stops = StopEarly(best, patience), []
    for step, metrics in enumerate(evaluations, 1):
        record = dict(zip(("val/top1", "val/loss"), metrics, strict=False))
        loop = SimpleNamespace(step=step, record=record, finished=False, stop=lambda step=step: stops.append(step))
        best.after_epoch(loop)
        stop.after_epoch(loop)
    return best.step, min(stops, default=None)


def test_ties_go_to_the_lower_loss_or_else_to_the_later_epoch():
    assert judged([(1, 0.7), (1, 0.1), (1, 0.2), (0.9, 0.01), (1, math.nan)])[0] == 2
    assert judged([(1,), (1,), (0.9,), (math.nan,)])[0] == 2


def test_a_tie_does_not_restore_patience():
    assert judged([(1,), (1,), (1,), (1,)], patience=2)[1] == 3


def test_weak_classes_are_named():
    rows = {"a": {"ap": 0.9}, "b": {"ap": 0.02}, "c": {"ap": 0.0}, "d": {"ap": 0.0}}
    assert cautions(Scores({}, rows, ("d",))) == ["Never predicted: d.", "Near zero: c (ap 0.00), b (ap 0.02)."]


def test_the_summary_is_honest_and_the_interval_is_worked_out_once(photos, said, monkeypatch):
    calls, resampling = [], ClassifyEvaluation.resampling
    monkeypatch.setattr(ClassifyEvaluation, "resampling", lambda *given: calls.append(1) or resampling(*given))
    write_photos(photos / "test", 1, seed=2)
    for _ in range(2):  # A finished run says it all again.
        said.clear()
        metrics = train(photos, lr=0, save_every=1).metrics
        summary = said.text.partition("\nBest ")[2]
        assert f"(95% interval {metrics['top1_low']:.4f} to {metrics['top1_high']:.4f})" in summary
        assert all(words in summary for words in ("Never predicted: ", "also chose the epoch", "--split test"))
        assert "top5" not in summary
    assert len(calls) == 1


def test_eval_shows_the_interval_and_leaves_top5_of_three_classes_to_the_json(photos, capsys):
    command = ["eval", str(train(photos, steps=1).folder), str(photos)]
    assert main(command) == main([*command, "--json"]) == 0
    *_, text, as_json = capsys.readouterr().out.splitlines()
    assert ("95% interval" in text, "top5" in text, json.loads(as_json)["top5"]) == (True, False, 1)


def test_a_best_model_from_before_a_resume_gets_its_verdict(photos, monkeypatch):
    monkeypatch.setattr(KeepBest, "_rank", lambda own, metrics: [0, 0] if metrics is own.metrics else [-1, 0])
    with pytest.raises(ZeroDivisionError):
        train(photos, out="broken", save_every=4, extensions=[CrashAt(5)])
    resumed, whole = train(photos, out="broken"), train(photos, out="whole")
    assert Path("broken/verdict.json").read_text() == Path("whole/verdict.json").read_text()
    assert resumed.metrics == whole.metrics
    assert same(weights(resumed), weights(whole))
    assert not same(weights(resumed), weights(resumed, "best"))


def test_two_runs_are_compared_only_on_the_same_pictures(photos):
    def finding(*names):
        return " ".join(runs.findings(Summary.by_name(list(map(Path, names)))))

    for name in "ab":
        train(photos, out=name, steps=1)
    assert "top1 is the same, which is within noise" in finding("a", "b")
    for name, hits in {"a": 1, "b": 9}.items():
        estimate = Proportion(np.arange(9) < hits).estimate("top1", hits / 9)
        Verdict(metrics=json.loads(Path(name, "metrics.json").read_text()), estimate=estimate).write(Path(name))
    assert "b against a: top1 is 0.8889 higher, which is more than noise" in finding("a", "b")
    assert "p = 0.008" in finding("a", "b")

    (photos / "val/red/0.png").rename(photos / "val/blue/moved.png")
    train(photos, out="relabelled", steps=1)
    assert "differ in the labels of 1 validation picture" in finding("a", "relabelled")
    write_photos(photos / "val", 1, seed=7, classes={"red": COLOURS["red"]})
    train(photos, out="other", steps=1)
    assert "not validated on the same pictures (9 of 10 are shared)" in finding("a", "other")
