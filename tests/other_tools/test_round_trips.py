"""What `predict --format` writes, opened by Datumaro and by Label Studio's converter, in their own environment."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

import treadle
from tests.inference.test_labels import ells, finder_of, read_back  # noqa: F401
from treadle.data.structures import outlines

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("labels")]
TOOLS = Path(__file__).parents[2] / ".venv-tools" / "bin"
COUNT = """
import collections, json, sys, datumaro
dataset = datumaro.Dataset.import_from(sys.argv[1], sys.argv[2])
shapes = collections.Counter(shape.type.name for item in dataset for shape in item.annotations)
print(json.dumps([len(dataset), shapes]))
"""


def run(program, *arguments):
    if not (TOOLS / program).exists():
        pytest.skip("make test-slow installs the other tools.")
    result = subprocess.run([TOOLS / program, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("task", "format", "importer", "shape"),
    [
        ("detect", "coco", "coco_instances", "bbox"),
        ("instance", "coco", "coco_instances", "polygon"),
        ("pose", "coco", "coco_person_keypoints", "points"),
    ],
)
def test_datumaro_opens_them(finder_of, ells, task, format, importer, shape):  # noqa: F811
    predictions = finder_of(task).predict(ells, format=format, out="out")
    annotations = json.loads(next(Path("out/annotations").iterdir()).read_text())["annotations"]
    parts = sum(len(entry["segmentation"]) or 1 for entry in annotations)
    pictures, shapes = json.loads(run("python", "-c", COUNT, "out", importer))
    assert (pictures, shapes[shape]) == (len(predictions), parts)


@pytest.mark.parametrize("task", ["detect", "instance", "pose"])
def test_they_come_back_from_label_studio(finder_of, ells, task, context):  # noqa: F811
    finder_of(task).predict(ells, format="coco", out="out")
    shutil.copytree("out/images/train", "back")
    run("label-studio-converter", "import", "coco", "-i", next(Path("out/annotations").iterdir()), "-o", "back/a.json")
    Path("back/a.label_config.xml").unlink()
    before, after = (list(read_back(task, folder, context).values()) for folder in ("out", "back"))
    assert sum(len(sample.target.boxes) for sample in after) > 10
    for ours, theirs in zip((sample.target for sample in before), (sample.target for sample in after), strict=True):
        assert theirs.corners() == pytest.approx(ours.corners(), abs=1)
        assert theirs.keypoints() == pytest.approx(ours.keypoints(), abs=0.02)
        areas = ([*map(outlines.area, each.regions())] if task == "instance" else [] for each in (ours, theirs))
        assert np.allclose(*areas, rtol=0.02)
    if task == "instance":
        counts = (treadle.check("segment", folder, val_fraction=0).classes["train"] for folder in ("out", "back"))
        assert next(counts) == pytest.approx(next(counts), rel=0.02)


@pytest.mark.parametrize("task", ["detect", "pose"])
def test_data_yaml_has_only_the_keys_that_cvat_knows_and_each_picture_once(finder_of, ells, task):  # noqa: F811
    finder_of(task).predict(ells, format="yolo", out="out")
    config = yaml.safe_load(Path("out/data.yaml").read_text())
    assert config.keys() - {"kpt_shape", "flip_idx"} == {"train", "val", "names"}
    listed = [
        Path("out", line) for split in ("train", "val") for line in Path("out", config[split]).read_text().split()
    ]
    assert sorted(listed) == sorted(Path("out/images/train").iterdir())
