import json
from pathlib import Path

import numpy as np
import pytest

import treadle
from tests.host_reads import steps_must_stay_on_the_device
from tests.support import history, train, weights, write_photos
from treadle import UserError
from treadle.cli.main import main


@pytest.fixture
def people(tmp_path):
    colours = {
        f"person{number}": colour for number, colour in enumerate(np.random.default_rng(0).integers(256, size=(13, 3)))
    }
    return write_photos(tmp_path / "people", 5, classes=colours)


def test_identities_are_held_out_whole_and_left_out_of_the_model(people):
    run = train(people, "face", embedding_size=16)
    sides = {(row.split("/")[0], row.split(",")[1]) for row in Path("run/split.csv").read_text().splitlines()[1:]}
    assert (len(sides), sum(side == "val" for _, side in sides)) == (13, 3)
    assert not any(10 in tensor.shape for tensor in weights(run).values())
    assert b"person" not in run.model.read_bytes()


def test_predict_and_compare_agree_with_the_stored_threshold(people, capsys):
    run = train(people, "face", epochs=12, color=0)
    files = sorted(people.glob("person[01]/*"))
    predictions = treadle.load(run).predict(files, out="out")
    embeddings = np.load("out/embeddings.npy")
    assert (embeddings == [prediction.embedding for prediction in predictions]).all()
    assert np.linalg.norm(embeddings, axis=1) == pytest.approx(1)
    for other, same in ((1, True), (5, False)):
        capsys.readouterr()
        assert main(["compare", "run", str(files[0]), str(files[other]), "--json"]) == 0
        similarity = pytest.approx(embeddings[0] @ embeddings[other], abs=1e-5)
        assert json.loads(capsys.readouterr().out) == {
            "similarity": similarity,
            "threshold": run.metrics["threshold"],
            "same": same,
        }
    assert treadle.load("run/last.safetensors").compare(*files[:2]).threshold == history(run)[-1]["val/threshold"]


def test_compare_says_what_it_lacks(people):
    files = sorted(people.glob("*/0.png"))[:2]
    unevaluated = treadle.load(train(people, "face", steps=1, eval_every=0))
    with pytest.raises(UserError, match="--threshold"):
        unevaluated.compare(*files)
    assert unevaluated.compare(*files, threshold=-1).same
    with pytest.raises(UserError, match="needs a face model"):
        treadle.load(train(people, steps=1, out="classifier")).compare(*files)


def test_a_datasets_own_pairs_are_used(people, tmp_path):
    write_photos(tmp_path / "data/val", 3, seed=1)
    people.rename("data/train")
    Path("data/pairs.txt").write_text("2 1\nred 1 2\nred 1 blue 2\nblue 0 1\ngreen 0 red 0\n")
    metrics = train("data", "face", steps=1).metrics
    assert (metrics["pairs"], metrics["samples"]) == (4, 7)


@pytest.mark.parametrize("loss", ["cosface", "sphereface", "center", "ring", "softmax"])
def test_every_loss_learns_on_the_device(people, loss):
    with steps_must_stay_on_the_device():
        train(people, "face", loss=loss, steps=2, out="watched")
    assert history(train(people, "face", loss=loss, steps=50, color=0, eval_every=0))[-2]["train/top1"] > 0.4


def test_mobilefacenet_has_its_published_size(people):
    run = train(
        people, "face", network="mobilefacenet", backbone=None, pretrained=True, size=112, batch_size=2, steps=1
    )
    assert round(sum(p.numel() for p in treadle.load(run).network.parameters()) / 1e6, 1) == 1.0
