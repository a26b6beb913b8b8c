"""Smaller exports, and `.onnx` files as models. The contract tests compare each job's export with its original."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import treadle
from tests.support import train
from treadle import UserError
from treadle.cli.main import main
from treadle.inference.onnx import writing
from treadle.inference.onnx.comparison import Measures, Trial
from treadle.inference.onnx.products import round_compensating
from treadle.inference.onnx.quantisation import quantise, round_balanced
from treadle.inference.onnx.runtime import Session
from treadle.jobkit.graphs import Graph

pytestmark = pytest.mark.xdist_group("onnx")


@pytest.fixture(scope="module")
def halved(classifier):
    return classifier.export(fp16=True)[0]


def weight_types(graph):
    """Of the tensors that have a layer's shape."""
    return [
        onnx.helper.tensor_dtype_to_np_dtype(own.data_type)
        for own in graph.initializer
        if sum(side > 1 for side in own.dims) > 1 and np.prod(own.dims) > 16
    ]


def probabilities(model, data):
    return np.array([list(own.probabilities.values()) for own in model.predict(data)])


def test_int8_keeps_the_answers_and_is_compared_with_the_original(classifier, colours, capsys):
    assert main(["export", str(classifier.path), "--int8", "--data", str(colours)]) == 0
    out, err = capsys.readouterr()
    assert out == f"{classifier.path.parent / 'best.int8.onnx'}\n"
    types = weight_types(onnx.load(out.strip()).graph)
    assert types.count(np.int8) > len(types) / 2
    small = treadle.load(out.strip())
    assert probabilities(small, colours) == pytest.approx(probabilities(classifier, colours), abs=0.05)
    for name, own in (("original", classifier), ("exported", small)):
        size, top1 = own.path.stat().st_size / 1e6, own.evaluate(colours).metrics["top1"]
        assert re.search(rf"{name} +{size:.1f} MB +[\d.]+ ms  {top1:.4f}\n", err)


def test_fp16_halves_the_weights(classifier, halved, colours):
    assert set(weight_types(onnx.load(halved).graph)) == {np.dtype(np.float16)}
    assert probabilities(treadle.load(halved), colours) == pytest.approx(probabilities(classifier, colours), abs=2e-3)


def test_a_layer_that_does_not_survive_stays_in_floats():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 12), nn.Linear(12, 4)).requires_grad_(False)
    network[0].bias[0], network[1].weight[:, 0] = 1e4, 0  # An outlier that leaves no levels for the other channels.
    (path,) = writing.write_onnx(network, [Graph(network, {"x": (8,)}, ("y",))], {}, Path("a.onnx"))
    inputs = torch.rand(16, 1, 8)
    writing.ir.save(quantise(path, [[own.numpy()] for own in inputs]), "b.onnx")
    assert weight_types(onnx.load("b.onnx").graph).count(np.int8) == 1
    assert Session(Path("b.onnx"))([inputs[:, 0].numpy()])[0] == pytest.approx(network(inputs[:, 0]), abs=0.01)


@pytest.mark.parametrize("kernel", [(1, 1), (3, 3), (3, 7, 7)])
def test_balanced_rounding_keeps_the_sums(kernel):
    exact = np.random.default_rng(0).normal(0, 10, (8, 64, *kernel))
    whole = round_balanced(exact)
    assert ((whole == np.floor(exact)) | (whole == np.ceil(exact))).all()
    errors = (whole - exact).reshape(8, 64, -1)
    assert np.abs(errors.sum((1, 2))).max() <= 0.5
    assert np.abs(errors.sum(2)).mean() < 0.35


def test_an_int8_convolution_keeps_its_sums_and_cannot_overflow():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(32, 8, 3), nn.ReLU(), nn.Conv2d(8, 2, 1)).requires_grad_(False)
    (path,) = writing.write_onnx(network, [Graph(network, {"x": (32, 8, 8)}, ("y",))], {}, Path("a.onnx"))
    writing.ir.save(quantise(path, [[own.numpy()] for own in torch.rand(8, 1, 32, 8, 8)]), "b.onnx")
    stored = map(onnx.numpy_helper.to_array, onnx.load("b.onnx").graph.initializer)
    (integers,) = (own for own in stored if own.shape == (8, 32, 3, 3))
    assert (integers.dtype, np.abs(integers).max()) == (np.int8, 64)
    steps = 64 * network[0].weight.flatten(1) / network[0].weight.flatten(1).abs().amax(1, keepdim=True)
    assert integers.sum((1, 2, 3)) == pytest.approx(steps.sum(1).numpy(), abs=0.501)


@pytest.mark.parametrize(
    ("scores", "lower_is_better", "warns"),
    [((0.9, 0.89), False, False), ((0.9, 0.88), False, True), ((0.9, 0.88), True, False), ((50, 50.5), True, False)],
)
def test_a_large_loss_gets_a_warning(scores, lower_is_better, warns, said):
    Trial(Path(), {}, None, "score", lower_is_better).compare(*(Measures(1, None, score) for score in scores))
    assert ("is worse by 0.020" in said.text) == warns


def test_weights_too_large_for_one_file_go_beside_it(monkeypatch):
    monkeypatch.setattr(writing, "MOST_BYTES_INSIDE", 1000)
    network = nn.Linear(64, 64).requires_grad_(False)
    graphs = [Graph(network, {"x": (64,)}, ("y",))]
    paths = writing.write_onnx(network, graphs, {"format_version": "2", "job": "own"}, Path("out/a.onnx"))
    assert paths == [Path("out/a.onnx"), Path("out/a.onnx.data")]
    assert paths[0].stat().st_size < 64 * 64
    writing.require_writable(graphs, paths[0])
    moved = Path(shutil.move("out", "moved"), "a.onnx")
    assert Session(moved)([np.ones((1, 64), np.float32)])[0] == pytest.approx(network(torch.ones(1, 64)), abs=1e-5)
    Path("moved/a.onnx.data").unlink()
    with pytest.raises(UserError, match=r"keep any a\.onnx\.data beside it"):
        treadle.load(moved)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "model.tflite"}, r"ends in \.onnx"),
        ({"int8": True}, "Add --data"),
        ({"int8": True, "fp16": True}, "exclude each other"),
        ({"int8": True, "data": "nowhere"}, "no dataset at nowhere"),
    ],
)
def test_a_wrong_export_writes_nothing(classifier, options, message):
    with pytest.raises(UserError, match=message):
        classifier.export(**{"out": "model.onnx"} | options)
    assert not list(Path().iterdir())


def test_what_needs_the_network_is_refused(halved):
    model, picture = treadle.load(halved), Image.new("RGB", (8, 8))
    for call, message in [
        (lambda: model.predict(picture, embeddings=True), "cannot follow --embeddings"),
        (lambda: model.predict(picture, device="cuda"), "on the CPU"),
        (model.export, "an export already"),
        (lambda: train("digits", weights=halved), "safetensors"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


def test_only_treadles_exports_open_and_those_of_earlier_releases_do(halved, colours):
    graph = onnx.load(halved)
    metadata = {own.key: own.value for own in graph.metadata_props if own.key not in ("recipe", "held_out")}
    for name, kept in (("earlier.onnx", metadata), ("foreign.onnx", {})):
        onnx.helper.set_model_props(graph, kept)
        onnx.save(graph, name)
    assert treadle.load("earlier.onnx").classes == tuple(json.loads(metadata["classes"]))
    assert "top1" in treadle.load("earlier.onnx").evaluate(colours).metrics
    Path("cut.onnx").write_bytes(halved.read_bytes()[:5000])
    for name, message in (("foreign.onnx", "not a Treadle model"), ("cut.onnx", "cannot open")):
        with pytest.raises(UserError, match=message):
            treadle.load(name)


def test_a_product_with_an_outlying_channel_survives_int8():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 12), nn.Linear(12, 4)).requires_grad_(False)
    network[0].weight[0] *= 500
    network[1].weight[:, 0] /= 500
    (path,) = writing.write_onnx(network, [Graph(network, {"x": (9, 8)}, ("y",))], {}, Path("a.onnx"))
    inputs = torch.rand(16, 1, 9, 8)
    writing.ir.save(quantise(path, [[own.numpy()] for own in inputs]), "b.onnx")
    assert weight_types(onnx.load("b.onnx").graph).count(np.int8) == 2
    assert Session(Path("b.onnx"))([inputs[:, 0].numpy()])[0] == pytest.approx(network(inputs[:, 0]), abs=0.01)


def test_compensated_rounding_beats_the_nearest_where_channels_vary_together():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2000, 10)) @ rng.normal(size=(10, 100)) + rng.normal(0, 0.1, (2000, 100))
    exact = rng.normal(0, 20, (100, 30))
    whole = round_compensating(exact, inputs.T @ inputs, 64)
    assert (whole == whole.round()).all()
    assert np.abs(whole).max() <= 64
    assert (inputs @ (whole - exact)).var() < 0.3 * (inputs @ (exact.round().clip(-64, 64) - exact)).var()
