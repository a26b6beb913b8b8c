"""What every job's predictions promise. The models take one step, since nothing here depends on what they know."""

import csv
import io
import json
import pickle
import re
from base64 import b64decode
from functools import partial
from pathlib import Path

import httpx
import jsonschema
import numpy as np
import pytest
import torch
from PIL import Image

import treadle
from tests.browser import serving
from tests.frozen.runs import write_data
from tests.support import photo, roughly
from tests.test_contract import CASES, JOBS, applicable
from treadle.config.pages import ServeOptions
from treadle.data.sources import videos
from treadle.inference.outputs.folder import plain
from treadle.web import serving as server

SIZE = (120, 90)
OF_OBJECTS = ("detect", "instance", "pose", "rotated")
PLACE = ("centre_x", "centre_y", "width", "height", "area")

pytestmark = pytest.mark.parametrize("task", JOBS, scope="module")


@pytest.fixture(scope="module")
def model(task, tmp_path_factory):
    folder = tmp_path_factory.mktemp(task)
    write_data(task, folder / "data")
    options = CASES[task].network | {"steps": 1, "batch_size": 4, "val_fraction": 0, "device": "cpu"}
    run = treadle.train(JOBS[task], folder / "data", **applicable(task, options), out=folder / "run")
    return treadle.load(run, job=JOBS[task], device="cpu")


@pytest.fixture
def predict(task, model):
    options = CASES[task].predicting | ({"threshold": 0} if task in OF_OBJECTS else {})
    return lambda *inputs, **more: model.predict(*inputs, **options, **more)


def written(task, folder, size=SIZE):
    """An input on disk, and its picture or its frames."""
    Path(folder).mkdir()
    rng = np.random.default_rng(0)
    pictures = [photo(rng, (200, 90, 40), size) for _ in range(2 if JOBS[task].takes_clips else 1)]
    for number, picture in enumerate(pictures):
        picture.save(f"{folder}/{number}.png")
    return Path(folder), pictures


def as_tensor(task, pictures):
    stacked = torch.from_numpy(np.stack(pictures)).movedim(-1, -3)
    return stacked if JOBS[task].takes_clips else stacked[0]


def test_every_form_of_an_input_gives_the_same_prediction(task, predict):
    folder, pictures = written(task, "new")
    tensor, encoded = as_tensor(task, pictures), [path.read_bytes() for path in sorted(folder.iterdir())]
    (expected,) = predict(folder)
    forms = pictures, list(map(np.asarray, pictures)), encoded, tensor, (tensor / 255).requires_grad_(), tensor[None]
    for form in forms:
        (prediction,) = predict(form)
        assert prediction.plain() == expected.plain() | {"path": None}
        assert prediction.draw().tobytes() == expected.draw().tobytes()


def test_each_prediction_has_its_own_inputs_size(task, predict):
    folder, _ = written(task, "new")
    small, tall = (as_tensor(task, written(task, str(size), size)[1]) for size in [(50, 40), (44, 70)])
    predictions = predict(torch.stack([small, small]), folder, tall, out="out")
    sizes = [(50, 40), (50, 40), SIZE, (44, 70)]
    assert [(own.width, own.height) for own in predictions] == [own.draw().size for own in predictions] == sizes
    lines = map(json.loads, Path("out/predictions.jsonl").read_text().splitlines())
    assert [(line["width"], line["height"]) for line in lines] == sizes


def test_a_prediction_draws_itself_and_leaves_its_input_alone(task, predict):
    _, pictures = written(task, "new")
    before = pictures[0].tobytes()
    (prediction,) = predict(pictures)
    drawn = pickle.loads(pickle.dumps(prediction)).draw()
    assert (drawn.tobytes() == before) == (task == "face")  # An embedding has nothing to show.
    assert pictures[0].tobytes() == before
    shown = re.fullmatch(r'<img src="data:image/png;base64,(.*)"><pre>\w+\(path=None.*</pre>', prediction._repr_html_())
    assert Image.open(io.BytesIO(b64decode(shown[1]))).tobytes() == drawn.tobytes()


def test_a_prediction_keeps_no_picture_of_its_file(task, predict):
    folder, _ = written(task, "new")
    (prediction,) = predict(folder)
    folder.rename("moved")
    assert (prediction.width, prediction.height) == SIZE
    assert prediction._repr_html_() is None
    with pytest.raises(treadle.UserError, match="Cannot draw on new"):
        prediction.draw()


def test_a_video_gives_what_its_frames_would(task, predict):
    _, pictures = written(task, "new")
    frames = [pictures[0], pictures[0].rotate(90), pictures[0].rotate(180)]
    videos.write(Path("clip.avi"), frames, rate=10, lossless=True)
    if JOBS[task].takes_clips:
        with pytest.raises(treadle.UserError, match="takes whole clips"):
            predict("clip.avi", every=2)
        return
    found = predict("clip.avi", every=2, out="out")
    for prediction, alone, number in zip(found, predict(frames[::2]), (0, 2), strict=True):
        assert prediction.plain() == alone.plain() | {"path": "clip.avi", "frame": number, "time": number / 10}
        assert pickle.loads(pickle.dumps(prediction)).draw().tobytes() == alone.draw().tobytes()
    assert len(videos.frame_times(Path("out/clip.predicted.mp4"))) == 2


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_its_predictions_fit_a_spreadsheet(task, model, predict):
    (found,) = predict(written(task, "new")[0], format="csv", out="out")
    (row,) = read_rows("out/predictions.csv")
    assert Path("out", row["path"]).resolve() == found.path.resolve()
    if task == "segment":
        areas = np.bincount(found.mask.ravel(), minlength=len(model.classes))
        assert [int(row[name]) for name in model.classes] == areas.tolist()
    if task in OF_OBJECTS:
        assert [int(row[name]) for name in model.classes] == list(map(found.labels.count, model.classes))
        objects = read_rows("out/objects.csv")
        assert [entry["class"] for entry in objects] == found.labels != []
        x, y, width, height, area = np.array([[float(entry[name]) for name in PLACE] for entry in objects]).T
        centres = np.mean(found.corners, axis=1) if task == "rotated" else found.xywh[:, :2] + found.xywh[:, 2:] / 2
        assert np.stack([x, y], axis=1) == pytest.approx(centres, abs=0.01)
        assert area == pytest.approx(found.masks.sum((1, 2)) if task == "instance" else width * height, rel=1e-3)


def test_its_objects_can_be_tracked(task, predict):
    _, pictures = written(task, "new")
    if task not in OF_OBJECTS:
        with pytest.raises(treadle.UserError, match="no option --track"):
            predict(pictures, track=True)
        return
    first, second = predict(pictures * 2, line="60,0,60,90", out="out")
    assert first.ids == second.ids == list(range(1, len(first.boxes) + 1)) != []
    assert {len(column) for column in second.plain().values() if isinstance(column, list)} == {0, len(first.ids)}
    assert len(Path("out/image-0.mot.txt").read_text().splitlines()) == 2 * len(first.ids)


def test_it_can_be_served(task, model, predict):
    if JOBS[task].takes_clips:
        with pytest.raises(treadle.UserError, match="takes clips"):
            server.application(model, {}, ServeOptions(), None)
        return
    picture = (written(task, "new")[0] / "0.png").read_bytes()
    options = {"threshold": 0} if task in OF_OBJECTS else {}
    with serving(server.application(model, options, ServeOptions(), None)) as address:
        answer = httpx.post(f"{address}predict", content=picture, timeout=60).json()
        routes = httpx.get(f"{address}openapi.json").json()["paths"]
    assert answer == roughly(json.loads(json.dumps(plain(predict(picture)[0]))))
    schema = routes["/predict"]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(answer, schema | {"additionalProperties": task == "autoencode"})


def test_its_data_can_be_audited_with_its_model(task, model):
    folder = model.path.parents[1]
    audit = partial(treadle.audit, JOBS[task], folder / "data", model=model.path, **CASES[task].network, val_fraction=0)
    if task == "search":
        with pytest.raises(treadle.UserError, match="with a network of cells"):
            audit()
        return
    found = audit()
    assert found.samples == json.loads((folder / "run/run.json").read_text())["sizes"]["train"]
    assert all(Path(own["path"]).exists() for own in found.suspects)
    assert bool(found.suspects) or task != "segment"  # One step teaches it no mask.
    assert Path(found.page).read_text().count('class="card"') >= len(found.suspects) + len(found.near_copies)


def test_a_model_says_what_it_is(task, model):
    assert model.input_size == tuple(
        json.loads((model.path.parent / "run.json").read_text())["spec"]["preprocessing"]["size"]
    )
    assert all(
        part in repr(model) for part in (task, "{}x{}".format(*model.input_size), str(model.path), *model.classes[:2])
    )
