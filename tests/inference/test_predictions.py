import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image

import treadle
from tests.support import photo, train, write_photos
from treadle import UserError, jobs
from treadle.data.sources import images
from treadle.inference.predicting import with_originals
from treadle.jobkit.objects.prediction import Detection
from treadle.jobs.track.prediction import Trajectory


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return treadle.load(train(write_photos(folder / "photos", 6), out=folder / "run"))


@pytest.fixture
def sideways():
    """A JPEG that is 300 wide and 400 high once upright, and large enough to be decoded at a fraction of that."""
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    photo(np.random.default_rng(0), (40, 200, 40), (400, 300)).save("sideways.jpg", exif=exif)
    return Path("sideways.jpg")


def test_probabilities_cover_every_class_in_order(model, sideways):
    (prediction,) = model.predict(sideways, top_k=2)
    assert tuple(prediction.probabilities) == model.classes
    assert sum(prediction.probabilities.values()) == pytest.approx(1)
    assert prediction.probabilities[prediction.label] == prediction.score == max(prediction.probabilities.values())
    assert prediction.plain().keys() == {"path", "width", "height", "label", "score", "unsure", "unfamiliar", "top"}


def test_the_size_is_the_upright_one_and_bytes_predict_as_their_file(model, sideways):
    content = sideways.read_bytes()
    forms = [sideways, content, bytearray(content), memoryview(content), io.BytesIO(content), Image.open(sideways)]
    predictions = model.predict(forms, eval_batch_size=1)
    assert {(own.width, own.height) for own in predictions} == {own.draw().size for own in predictions} == {(300, 400)}
    assert len({own.score for own in predictions}) == 1


def test_the_size_is_known_in_a_format_that_pillow_does_not_open(model):
    pillow_heif.from_pillow(Image.new("RGB", (64, 48))).save("phone.heic")
    assert [(own.width, own.height) for own in model.predict("phone.heic", Path("phone.heic").read_bytes())] == [
        (64, 48)
    ] * 2


def test_a_file_is_read_again_only_to_draw(model, sideways, monkeypatch):
    decoded, opened = [], images.Decoder.opened
    monkeypatch.setattr(images.Decoder, "opened", lambda *given: decoded.append(given) or opened(*given))
    (prediction,) = model.predict(sideways, out="out")
    assert len(decoded) == 1
    prediction.draw()
    assert len(decoded) == 2


def test_grey_tensors_need_no_channels(model):
    grey = torch.rand(20, 30)
    forms = grey, grey[None], grey.expand(3, -1, -1), grey.double()
    assert len({own.score for own in model.predict(forms, eval_batch_size=1)}) == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (torch.zeros(20, 30, 3), r"shape \(20, 30, 3\). Give \(1 to 4 channels, height, width\)"),
        (torch.zeros(5), "shape"),
        (torch.zeros(3, 0, 8), "shape"),
        (torch.zeros(1, 1, 3, 8, 8), "shape"),
        (torch.linspace(-2, 2, 48).view(3, 4, 4), "from -2 to 2.*normalises"),
        (torch.full((3, 4, 4), 255.0), "floats from 0 to 1"),
        (torch.full((3, 4, 4), torch.nan), "from nan"),
        (torch.ones(3, 4, 4, dtype=torch.int64), "int64"),
        (b"photos/cat.jpg", "bytes is damaged, or not in an image format"),
        (b"", "bytes is damaged"),
        (io.StringIO("cat.jpg"), "Give paths"),
        (3.5, "Give paths"),
    ],
)
def test_what_is_no_picture_is_refused(model, source, message):
    with pytest.raises(UserError, match=message):
        model.predict(source)


def test_bytes_obey_the_limit_on_pixels(model, sideways):
    with pytest.raises(UserError, match="more than 1,000 pixels"):
        model.predict(sideways.read_bytes(), max_pixels=1000)


def test_a_count_does_not_run_into_a_class_that_is_a_number():
    assert str(Detection(None, [[0, 0, 1, 1]] * 3, ["5", "cat", "5"], [0.9] * 3)) == "2 x 5, 1 cat"


def test_boxes_are_arrays_in_both_forms():
    found, followed = Detection(None, [[1, 2, 4, 8]], ["cat"], [0.9]), Trajectory(None, [[1, 2, 3, 6]], None, None)
    assert found.xyxy.tolist() == followed.xyxy.tolist() == found.boxes
    assert found.xywh.tolist() == followed.xywh.tolist() == followed.boxes
    nothing = Detection(None, [], [], [])
    assert nothing.xyxy.shape == nothing.xywh.shape == (0, 4)


@dataclass(frozen=True)
class Crack(jobs.Prediction):
    length: float
    width: float


def test_an_outside_job_keeps_its_own_width_and_may_read_other_files(sideways):
    (table := Path("scan.csv")).write_text("1,2")
    made = [Crack(sideways, 9.0, 0.5), Crack(table, 8.0, 0.25)]
    first, second = with_originals(made, [sideways, table], images.Decoder(10**6), clips=False, sizes={})
    assert (first.length, first.width, first.height) == (9.0, 0.5, 400)
    assert second.height == 0
