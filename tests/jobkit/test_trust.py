"""Scores as probabilities, unsure answers and unfamiliar inputs."""

import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.special import expit, softmax
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LogisticRegression

import treadle
from tests.support import COLOURS, InterruptAt, photo, train, write_photos
from treadle.cli.main import main
from treadle.inference.model_file import ModelMetadata
from treadle.jobkit.trust import calibration, familiarity
from treadle.jobkit.trust.familiarity import Traits
from treadle.jobkit.trust.stored import Calibration

pytestmark = pytest.mark.xdist_group("trust")
BLANK = Image.new("RGB", (40, 30))


@pytest.mark.parametrize("scale", [0.4, 1, 3])
def test_a_temperature_is_recovered(scale):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    given = softmax(logits / scale, axis=1)
    fitted = calibration.for_classes(given, labels)
    assert fitted.scale == pytest.approx(scale, rel=0.05)
    chances = fitted.of_classes(given)
    assert (np.argsort(chances) == np.argsort(given)).all()
    assert calibration.expected_error(chances.max(1), chances.argmax(1) == labels) < 0.025


def test_a_few_right_answers_do_not_make_a_model_certain():
    given = np.tile([0.7, 0.3], (8, 1))
    fitted = calibration.for_classes(given, np.zeros(8, int))
    assert 0.7 < fitted.of_classes(given).max() <= 0.9  # Laplace's rule gives 9 in 10.


def test_lone_scores_are_fitted_as_by_logistic_regression():
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 1, 5000)
    hits = rng.random(5000) < expit(2.5 * logits + 1.5)
    oracle = LogisticRegression(C=1e6).fit(logits[:, None], hits).predict_proba(logits[:, None])[:, 1]
    fitted = calibration.for_each(expit(logits), hits)
    assert fitted.of_each(expit(logits)) == pytest.approx(oracle, abs=0.01)
    assert fitted.inverse().of_each(fitted.of_each(expit(logits))) == pytest.approx(expit(logits))
    assert fitted.of_each(np.array([0.0, 1.0])).tolist() == [0, 1]
    assert calibration.for_each(expit(logits[:9]), hits[:9]) == Calibration()


def test_distances_are_mahalanobis_distances():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(500, 4)) @ (np.eye(4) + rng.normal(0, 0.3, (4, 4)))
    ours = familiarity.distances(familiarity._cloud(torch.tensor(vectors), 3, 0), torch.tensor(vectors))
    assert ours.numpy() == pytest.approx(EmpiricalCovariance().fit(vectors).mahalanobis(vectors), rel=0.02)


@pytest.mark.parametrize("validating", [4, 15, 100])
def test_few_familiar_inputs_are_flagged_however_few_validate(validating):
    rng, flagged = torch.Generator().manual_seed(0), []

    def drawn(count):
        features = torch.randn(count, 64, generator=rng, dtype=torch.float64) / torch.arange(1, 65)
        return Traits(features, torch.randn(count, 4, generator=rng, dtype=torch.float64))

    for _ in range(30):
        cloud = familiarity.fit(drawn(60), drawn(validating), validating).features
        flagged += (familiarity.distances(cloud, drawn(100).features) > cloud.limit).tolist()
    assert np.mean(flagged) < 0.02


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("trust")
    return train(write_photos(home / "photos", 30), epochs=5, out=home / "run", cache_dir=home / "cache")


@pytest.fixture
def new():
    photo(np.random.default_rng(7), COLOURS["red"]).save("red.png")
    BLANK.save("blank.png")
    return ["red.png", "blank.png"]


def test_calibration_changes_scores_and_no_answer(run, new):
    ours, raw = (treadle.load(run.folder / f"{name}.safetensors").predict(new) for name in ("best", "last"))
    assert [own.label for own in ours] == [own.label for own in raw]
    assert ours[0].score != pytest.approx(raw[0].score, abs=1e-3)
    assert sum(ours[0].probabilities.values()) == pytest.approx(1)
    assert (raw[1].unsure, raw[1].unfamiliar) == (None, None)
    assert raw[1].plain().keys() == {"path", "width", "height", "label", "score"}


def test_the_threshold_overrides_the_score_and_not_what_is_unfamiliar(run, new):
    def flags(threshold):
        return [(own.unsure, own.unfamiliar) for own in treadle.load(run).predict(new, threshold=threshold)]

    assert flags(0) == [(False, False), (True, True)]
    assert flags(1) == [(True, False), (True, True)]


def test_the_terminal_the_table_and_the_export_have_the_flags(run, new, capsys):
    assert main(["predict", str(run.folder), *new, "--threshold", "0", "--out", "out", "--format", "csv"]) == 0
    assert [line.endswith("(unsure, unfamiliar)") for line in capsys.readouterr().out.splitlines()] == [False, True]
    rows = csv.DictReader(Path("out/predictions.csv").read_text("utf-8-sig").splitlines())
    assert [(row["unsure"], row["unfamiliar"]) for row in rows] == [("False", "False"), ("True", "True")]
    session = onnxruntime.InferenceSession(treadle.load(run).export("model.onnx")[0])
    blank = {"images": np.zeros((1, 3, 32, 32), np.float32)}
    assert np.ravel(session.run(["unsure", "unfamiliar"], blank)).tolist() == [True, True]


def test_the_rates_are_those_of_the_predictions(run):
    data = write_photos(Path("other"), 10, seed=5, classes={"red": (150, 90, 40), "green": COLOURS["green"]})
    model = treadle.load(run)
    found, metrics = model.predict(data), model.evaluate(data).metrics
    answered = [own.label == own.path.parent.name for own in found if not own.unsure]
    assert 0 < len(answered) < len(found)
    assert (metrics["answered"], metrics["answered_right"]) == pytest.approx((len(answered) / 20, np.mean(answered)))


def test_a_stopped_run_ends_with_the_same_model_and_says_what_it_answers(photos, said):
    with pytest.raises(treadle.Interrupted):
        train(photos, out="stopped", extensions=[InterruptAt(4)])
    resumed, whole = (ModelMetadata.read(train(photos, out=out).model).spec for out in ("stopped", "whole"))
    assert resumed == whole
    assert whole["familiarity"]
    assert "Sure   answers" in said.text
    Path("whole/best.safetensors").unlink()
    assert ModelMetadata.read(train(photos, out="whole").model).spec == whole
    titles = [figure["title"] for figure in json.loads(Path("whole/figures/validation.json").read_text())["figures"]]
    assert {"Scores as probabilities", "Choosing when to answer"} <= set(titles)


def test_a_classifier_with_almost_no_faults_suggests_anomaly(said):
    write_photos(Path("parts"), 20, classes={"fine parts": COLOURS["green"]})
    write_photos(Path("parts"), 3, classes={"bent": COLOURS["red"]})
    treadle.check("classify", "parts", backbone="test_resnet")
    assert "treadle train anomaly DATA --good 'fine parts'" in said.text
