import io
import os
import pickle

import numpy as np
import pytest
from PIL import Image

import treadle
from tests.data.support import DATA, for_training, labels, pictures, put
from tests.data.test_recordio import pictures as packed_pictures
from tests.data.test_recordio import write
from tests.support import train
from treadle import UserError


def identities(**options):
    return {split: sorted(set(own.values())) for split, own in labels("face", **options).items()}


@pytest.mark.parametrize(
    "folders", [("bounding_box_train", "bounding_box_test", "query"), ("image_train", "image_test", "image_query")]
)
def test_market_1501(folders):
    people = (["0001", "0002"], ["-1", "0000", "0003", "0004"], ["0003", "0004"], ["0001", "0003"])
    for folder, own in zip([*folders, "gt_bbox"], people, strict=True):
        pictures(*(f"Market/{folder}/{person}_c{camera}s1_000151_01.png" for person in own for camera in (1, 2)))
    assert identities() == {"train": ["0001", "0002"], "test": ["0003", "0004"], "query": ["0003", "0004"]}


def test_names_in_one_folder_and_folders_that_are_identities():
    pictures(*(f"{name}_{number:04}.png" for name in ("Ann_Lee", "Bo") for number in (1, 2)))
    assert identities() == {"": ["Ann_Lee", "Bo"]}
    assert set(labels(layout="names")[""].values()) == {"Ann_Lee", "Bo"}
    with pytest.raises(UserError, match="--layout names"):
        labels()
    for path in list(DATA.iterdir()):
        put(f"person {path.name[0]}/{path.name}", path.read_bytes())
        path.unlink()
    assert identities() == {"": ["person A", "person B"]}


def jpeg(level):
    Image.new("RGB", (16, 16), (level, 0, 255 - level)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


SAME = [True, False] * 10
FACES = [jpeg(level) for pair, same in enumerate(SAME) for level in (10 * pair, 10 * pair if same else 250 - 10 * pair)]


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("as_arrays", [False, True])
def test_a_verification_set_keeps_its_pairs(protocol, as_arrays):
    content = ([np.frombuffer(own, np.uint8) for own in FACES], np.array(SAME)) if as_arrays else (FACES, SAME)
    put("cfp_fp.bin", pickle.dumps(content, protocol))
    pictures(*(f"{person}/{number}.png" for person in "ab" for number in range(2)))
    val = for_training("face").val
    assert [sample.path.read_bytes() for sample in val] == FACES
    assert [val[row].label == val[row + 1].label for row in range(0, len(val), 2)] == SAME


def test_a_run_validates_on_lfw_and_eval_takes_any_set():
    put("lfw.bin", pickle.dumps((FACES, SAME)))
    put("agedb_30.bin", pickle.dumps((FACES[:24], SAME[:12])))
    write(DATA / "train.rec", packed_pictures(lambda key: key % 6))
    run = train(DATA, "face", steps=1)
    model = treadle.load(run)
    assert (run.metrics["pairs"], run.metrics["tar_at_far"]) == (20, 1)
    assert model.evaluate(DATA).metrics == run.metrics
    assert model.evaluate(DATA, split="agedb_30").metrics == model.evaluate(DATA / "agedb_30.bin").metrics
    with pytest.raises(UserError, match="Name one to train on"):
        train(DATA / "lfw.bin", "face", out="other")


class Planted:
    def __reduce__(self):
        return os.mkdir, ("planted",)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(([Planted(), b""], [True])),
        pickle.dumps(([np.array([None])] * 2, [True])),
        pickle.dumps((FACES, SAME))[:-50],
        pickle.dumps((FACES, SAME[1:])),
        b"\x80\x02]r\xff\xff\xff\x7f.",
    ],
    ids=["a call", "objects", "cut", "too few flags", "a huge memo"],
)
def test_anything_else_in_such_a_file_is_refused(content):
    with pytest.raises(UserError, match="not one of InsightFace's verification sets"):
        labels("face", put("lfw.bin", content))
    assert not DATA.with_name("planted").exists()
