import json
import shutil
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
import yaml
from torch import nn

import treadle
from tests.host_reads import steps_must_stay_on_the_device
from tests.nn.test_cells import PUBLISHED
from tests.support import ROOT, CrashAt, flags, history, same, untimed, weights
from treadle import UserError
from treadle.cli.main import main
from treadle.engine import distributed
from treadle.engine.launch import run_distributed
from treadle.jobs.search.job import Search
from treadle.nn.cells import architecture, stack

SMALL = {"space": "nas-bench-201", "cells": 3, "channels": 4, "size": 8, "batch_size": 6, "device": "cpu"}
METHODS = {
    "darts": {},
    "second-order": {"second_order": True},
    **{method: {"method": method} for method in ("spos", "random", "sng", "ddpnas")},
}


def search(data, method="darts", job="search", **options):
    return treadle.train(
        job, data, **{**SMALL, "steps": 14, "candidates": 12, "out": "run", **METHODS[method], **options}
    )


def found(run):
    return json.loads((Path(run) / "architecture.json").read_text())


class Noise(nn.Module):
    """Passes nothing on, and drowns what other edges do."""

    def forward(self, x):
        return x * 0 + 3 * torch.sin(1e4 * x.detach().flip(0))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.matrix("darts")
def test_every_method_finds_the_planted_operation(method, monkeypatch):
    for name in ("skip_connect", "nor_conv_1x1", "avg_pool_3x3"):
        monkeypatch.setitem(stack.OPERATIONS, name, lambda *_: Noise())
    run = search(
        "digits",
        method,
        steps=60 if method in ("darts", "second-order") else 300,
        batch_size=32,
        candidates=150,
        eval_every=0,
    )
    *_, last_node = found(run)["normal"]
    assert last_node[0] == ["nor_conv_3x3", 0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_search_resumes_bit_identically_in_each_phase(photos, method):
    for step in (4, 10, 13):
        with pytest.raises(ZeroDivisionError):
            search(photos, method, save_every=1, epoch_steps=4, extensions=[CrashAt(step)])
    resumed, whole = (search(photos, method, epoch_steps=4, out=out) for out in ("run", "whole"))
    assert same(weights(resumed), weights(whole))
    assert untimed(history(resumed)) == untimed(history(whole))
    for name in ("architecture.json", "choices.jsonl"):
        assert (resumed.folder / name).read_text() == (whole.folder / name).read_text()
    assert treadle.load(resumed).evaluate(photos).metrics == whole.metrics


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_every_method_searches_the_darts_space(photos, method):
    run = search(
        photos,
        method,
        space="darts",
        channels=2,
        steps=8 if method in ("spos", "random") else 1,
        eval_every=0,
        max_skips=1,
    )
    cells = architecture.read(str(run.folder)).to_cells()
    assert [len(node) for cell in cells.values() for node in cell.nodes] == [2] * 8
    assert cells["normal"].skips() <= 1


class InDoubles(Search):
    def network(self, spec, pretrained):
        return super().network(spec, pretrained).double()


def searches(data, _device):
    options = {"job": InDoubles(), "batch_size": 5, "steps": 9, "sync_batchnorm": True}
    runs = [
        search(data, method, **options, out=f"{method}-{distributed.world_size()}")
        for method in ("darts", "second-order", "spos", "sng")
    ]
    return [dict(treadle.load(run, job=InDoubles()).network.named_parameters()) for run in runs], list(map(found, runs))


@pytest.mark.slow
def test_two_processes_search_as_one_does(photos):
    alone, together = (run_distributed(partial(searches, photos), "cpu", processes) for processes in (1, 2))
    torch.testing.assert_close(together[0], alone[0], atol=1e-8, rtol=0)
    assert together[1] == alone[1]


def test_the_second_order_step_reads_nothing_back(photos):
    with steps_must_stay_on_the_device():
        search(photos, "second-order", steps=2)


def test_a_sampled_step_leaves_idle_weights_alone(photos):
    first, second = (
        weights(search(photos, "sng", steps=steps, schedule="constant", out=f"{steps}", candidates=1))
        for steps in (1, 2)
    )
    edges = [name for name in first if ".edges." in name and name.endswith("weight")]
    assert 0 < sum(not torch.equal(first[name], second[name]) for name in edges) <= 6


@pytest.mark.parametrize("limit", ["flops", "parameters"])
def test_a_budget_holds(photos, limit):
    option = {"flops": "max_flops", "parameters": "max_params"}[limit]
    budget = {"flops": 50_000, "parameters": 5_000}[limit]
    search(photos, "spos", **{option: f"{budget / 1000}k"})
    assert all(json.loads(line)[limit] <= budget for line in Path("run/choices.jsonl").read_text().splitlines())
    with pytest.raises(UserError, match="No network fits"):
        search(photos, "spos", **{option: 100}, out="impossible")


def test_a_search_never_sees_the_validation_split(photos):
    with_validation = weights(search(photos))
    shutil.rmtree(photos / "val")
    assert same(weights(search(photos, val_fraction=0, out="without")), with_validation)


def test_the_suggested_retraining_validates_on_what_the_search_left_unseen(photos, capsys, said):
    assert main(["search", str(photos / "train"), *flags(**SMALL, steps=2, seed=3, out="found")]) == 0
    ElementTree.parse("found/cells.svg")
    following = said.text.rpartition("Next   treadle ")[2].split()
    assert main([*following, *flags(steps=2, out="retrained")]) == 0
    seen, retraining = (Path(run, "split.csv").read_text().splitlines()[1:] for run in ("found", "retrained"))
    assert {row.split(",")[0] for row in seen} == {row.split(",")[0] for row in retraining if row.endswith("train")}
    network = treadle.load("retrained").network
    assert sum(p.numel() for n, p in network.named_parameters() if "auxiliary" not in n) == found("found")["parameters"]

    assert "honest" not in said.text
    treadle.train("classify", photos / "train", network=Path("found"), steps=1, val_fraction=0.4, out="leaky")
    assert "use its --val-fraction 0.2" in said.text
    earlier = found("found")
    del earlier["search"]["grouped"]
    Path("earlier.json").write_text(json.dumps(earlier))
    treadle.train("classify", photos / "train", network=Path("earlier.json"), steps=1, seed=3, out="earlier")
    assert "search again" in said.text


def test_a_collapse_to_skips_is_pointed_out(photos, said):
    class Collapsed(Search):
        def network(self, spec, pretrained):
            supernet = super().network(spec, pretrained)
            supernet.logits.data[:, :, 1] = 5
            return supernet

    search(photos, job=Collapsed(), steps=1)
    assert "6 of its 6 edges are skip connections" in said.text


def test_retraining_resumes_exactly_stays_on_the_device_and_notices_an_edited_file(photos):
    Path("cell.txt").write_text(PUBLISHED)
    options = {"cells": 3, "channels": 4, "size": 16, "batch_size": 4, "steps": 4, "cutout": 4, "drop_path": 0.5}
    retrain = partial(treadle.train, "classify", photos, network="cell.txt", **options, device="cpu", save_every=1)
    with pytest.raises(ZeroDivisionError), steps_must_stay_on_the_device():
        retrain(out="run", extensions=[CrashAt(3)])
    whole = weights(retrain(out="whole"))
    assert same(weights(retrain(out="run")), whole)
    assert not same(weights(retrain(out="undropped", drop_path=0)), whole)
    Path("cell.txt").write_text(PUBLISHED.replace("dil_conv_3x3", "dil_conv_5x5"))
    with pytest.raises(UserError, match="another network"):
        retrain(out="run", steps=5)


@pytest.mark.parametrize("name", ["search", "retrain"])
@pytest.mark.slow
def test_the_published_recipes_run_when_shrunk(photos, name):
    config = ROOT / f"examples/recipes/darts-cifar10-{name}.yaml"
    task = yaml.safe_load(config.read_text())["task"]
    assert treadle.train(task, photos, config=config, cells=3, channels=2, size=8, batch_size=4, steps=1).steps == 1
