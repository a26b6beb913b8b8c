import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import treadle
from tests.jobkit.objects import shapes
from tests.jobkit.objects.oracle import pycocotools_map
from tests.support import train
from tools.made_up import decided
from treadle.data.structures.boxes import Box, Objects
from treadle.data.structures.keypoints import Skeleton
from treadle.errors import UserError
from treadle.jobkit.objects.prediction import Boxes
from treadle.jobs.pose.metrics import KeypointMatching
from treadle.jobs.pose.model import PoseEstimator

UNSIDED = [shapes.CATEGORIES[0] | {"keypoints": ["green", "blue", "unseen"]}]


def test_keypoints_are_learnt_and_scored_as_pycocotools_scores_them():
    sigmas = [0.03, 0.05, 0.1]
    content = shapes.write(Path("data"), pictures=12, categories=[UNSIDED[0] | {"sigmas": sigmas}])
    for own in content["annotations"]:
        own["keypoints"][-1] = 0
    bare, crowd, *_ = content["annotations"]
    bare.update(keypoints=[0] * 9, num_keypoints=0)
    crowd["iscrowd"] = 1
    Path("data/annotations.json").write_text(json.dumps(content))
    run = train("data", "pose", size=64, steps=60, eval_every=0, val_fraction=0, max_detections=9)
    assert yaml.safe_load((run.folder / "recipe.yaml").read_text())["flip"] == "none"

    model = treadle.load(run)
    assert model.evaluate("data").metrics["pck"] > 0.8

    # The model may be perfect, which would leave little to compare. Against shaken labels it cannot be.
    rng = np.random.default_rng(0)
    for own in content["annotations"][1:]:
        own["keypoints"][:2] = (own["keypoints"][:2] + rng.integers(-2, 3, 2)).tolist()
    Path("data/annotations.json").write_text(json.dumps(content))
    metrics, lines = model.evaluate("data").metrics, [own.plain() for own in model.predict("data", threshold=0.001)]
    expected = pycocotools_map(content, lines, "keypoints", sigmas)
    assert [metrics["keypoint_map"], metrics["keypoint_map50"]] == pytest.approx(expected)
    assert 0.2 < metrics["keypoint_map"] < 0.9

    shapes.write(Path("swapped"), categories=[UNSIDED[0] | {"keypoints": ["blue", "green", "unseen"]}])
    with pytest.raises(UserError, match="in the same order"):
        model.evaluate("swapped")


def test_a_flip_is_refused_where_the_dataset_does_not_say_how():
    shapes.write(Path("data"), categories=UNSIDED)
    with pytest.raises(UserError, match="--flip horizontal needs to know which keypoints change places"):
        train("data", "pose", flip="horizontal")


def test_pck_counts_labelled_points_and_those_of_missed_objects():
    points = np.float32([[[10, 10, 2], [20, 10, 1], [0, 0, 0]], [[60, 60, 2], [0, 0, 0], [0, 0, 0]], [[0] * 3] * 3])
    boxes = Box("a", 0, 0, 40, 20), Box("a", 50, 50, 70, 70), Box("b", 80, 80, 90, 90)
    truth = Objects(
        boxes,
        (99, 99),
        points=tuple(map(np.ndarray.tobytes, points)),
        skeleton=Skeleton(names=[*"xyz"], sigmas=[0.3] * 3),
    )
    guesses = np.array([[[13.9, 10, 1], [20, 14.1, 1], [0, 0, 1]]])
    found = Boxes(np.array([[0.0, 0, 40, 20]]), np.array([1]), np.array([0.9]), keypoints=guesses)
    scores = KeypointMatching([truth], [found], ["absent", "a", "b"]).scores(np.zeros(3))
    assert scores.metrics["pck"] == pytest.approx(1 / 3)
    assert scores.metrics["keypoint_map50"] == pytest.approx(51 / 101)  # b has no points, and no part in it.
    assert scores.metrics["map50"] == pytest.approx(51 / 202)


def test_a_point_is_read_between_cells_and_a_second_peak_only_lowers_its_score():
    cells = torch.arange(32) + 0.5
    first, second = (-((cells - x) ** 2 + (cells[:, None] - y) ** 2) / 2 for x, y in [(8.3, 20.9), (25, 5)])
    logits = torch.logaddexp(first + np.log(3), second)[None, None, None]
    x, y, score = PoseEstimator.read(None, logits, torch.tensor([[[100.0, 0, 164, 32]]])).flatten()
    assert (x, y, score) == pytest.approx((116.6, 20.9, 0.75), abs=0.1)


def test_a_point_goes_where_most_of_the_chance_is_and_not_to_the_highest_cell():
    chances = torch.zeros(32, 32)
    chances[9:12, 19:22], chances[25, 5] = 0.09, 0.19
    found = PoseEstimator.read(None, chances.log()[None, None, None], torch.tensor([[[0.0, 0, 32, 32]]]))
    assert found.flatten().tolist() == pytest.approx([20.5, 10.5, 0.81])


@pytest.mark.parametrize(
    ("share", "asked", "size", "mosaic"), [(0.5, {}, 192, 0), (0.25, {}, 256, 0.5), (0.5, {"size": 256}, 256, 0)]
)
def test_a_cpu_shrinks_pictures_only_where_their_objects_are_large(share, asked, size, mosaic):
    recipe = decided("pose", size=(256, 256), share=share, given=asked | {"backbone": "resnet18.a1_in1k"}).recipe
    assert (recipe.size, recipe.mosaic) == ((size, size), mosaic)


@pytest.mark.parametrize("points", [2, 5, 40])
@pytest.mark.parametrize(("error", "expected"), [(0.01, 1), (0.15, 0)])
def test_the_tolerance_is_the_same_for_any_number_of_points(points, error, expected):
    places = np.float32([[50, 50, 2]] * points)
    skeleton = Skeleton(names=list(map(str, range(points))))
    truth = Objects((Box("a", 0, 0, 100, 100),), (200, 200), points=(places.tobytes(),), skeleton=skeleton)
    guesses = places[None] + [100 * error, 0, 0]
    found = Boxes(np.array([[0.0, 0, 100, 100]]), np.array([0]), np.array([0.9]), keypoints=guesses)
    assert KeypointMatching([truth], [found], ["a"]).scores(np.zeros(1)).metrics["keypoint_map"] == pytest.approx(
        expected
    )
