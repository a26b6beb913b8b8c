"""Following and counting objects, on paths whose truth is known."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import treadle
from tests.support import train
from treadle.cli.main import main
from treadle.data.sources import videos
from treadle.inference.tracking.following import Follower
from treadle.jobkit.objects.predictor import ObjectPredictor
from treadle.jobkit.objects.recipe import ObjectPredictOptions

SIZE, UPRIGHT, SQUARE = (400, 300), "200,0,200,300", "100,100,300,100,300,200,100,200"


def thing(x, y=150, label="car", score=0.9):
    return [x - 15, y - 15, x + 15, y + 15], label, score


def followed(frames, every=1, **options):
    """Each frame is a list of things, at 25 a second."""
    follower, results = Follower({"car": 0.5, "van": 0.5}, ObjectPredictOptions.parse(options)), []
    for number, things in list(enumerate(frames))[::every]:
        found = treadle.Detection(None, *([one[part] for one in things] for part in range(3)))
        found.attach(SIZE, None, frame=number, time=number / 25)
        follower.follow(found)
        results.append(found)
    return results


def crossings(frames, line=UPRIGHT, **options):
    return followed(frames, line=line, **options)[-1].tally.crossings[0]


def ids_in(results):
    return {number for found in results for number in found.ids}


@given(st.integers(0, 999), st.floats(1, 8), st.integers(0, 12), st.sampled_from([1, 2, 3]))
def test_an_object_that_jitters_and_hides_on_the_line_counts_once(seed, speed, hidden, every):
    places = np.arange(60, 340, speed)
    places += np.random.default_rng(seed).uniform(-2, 2, len(places))
    frames = [[] if abs(x - 200) < hidden * speed / 2 else [thing(x)] for x in places]
    results = followed(frames, every, line=UPRIGHT)
    assert results[-1].tally.crossings == [{("car", "right"): 1}]
    assert [found.crossed for found in results if found.crossed] == [[1]]


def test_an_object_that_stands_on_the_line_counts_at_most_once():
    trembling = [[thing(200 + 4 * (-1) ** number)] for number in range(100)]
    arriving = [[thing(x)] for x in range(150, 200, 3)]
    assert crossings(trembling) == {}
    assert crossings(arriving + trembling) == {("car", "right"): 1}


def test_crossings_are_by_class_and_by_direction_on_the_screen_however_the_line_is_given():
    frames = [[thing(100 + step, 60), thing(300 - step, 240, "van")] for step in range(0, 200, 4)]
    assert crossings(frames) == crossings(frames, "200,300,200,0") == {("car", "right"): 1, ("van", "left"): 1}
    assert crossings(frames, (200, 0, 200, 100)) == {("car", "right"): 1}, "the van passes beyond its end"
    there_and_back = [[thing(100, y)] for y in [*range(100, 200, 4), *range(200, 100, -4)]]
    assert crossings(there_and_back, "0,150,400,150") == {("car", "down"): 1, ("car", "up"): 1}


def test_objects_keep_their_ids_as_they_pass_each_other():
    results = followed([[thing(100 + step), thing(300 - step, 155)] for step in range(0, 200, 5)], track=True)
    assert {tuple(found.ids) for found in results} == {(1, 2)}


def test_a_belt_that_moves_more_than_a_part_between_looks_is_counted():
    frames = [[thing(x) for x in range(5 * number % 160, 400, 160)] for number in range(320)]
    assert crossings(frames, every=8) == crossings(frames) == {("car", "right"): 10}


def test_weak_boxes_keep_an_id_alive_but_are_never_reported():
    frames = [[thing(50 + step, score=0.3 if 20 < step < 90 else 0.9), thing(300, 50, score=0.3)] for step in range(99)]
    results = followed(frames, track=True)
    assert ids_in(results) == {1}
    assert min(score for found in results for score in found.scores) == 0.9


def test_flickers_and_doubled_classes_count_nothing_more():
    assert crossings([[thing(190)], [thing(210)], [], []]) == {}
    frames = [[thing(x, label="van" if x % 40 == 0 else "car")] for x in range(100, 300, 4)]
    assert crossings(frames) == {("car", "right"): 1}
    assert crossings([[thing(x), thing(x, label="van", score=0.6)] for x in range(100, 300, 4)]) == {
        ("car", "right"): 1
    }


def test_a_zone_counts_who_is_inside_and_for_how_long():
    results = followed([[thing(x), thing(x, 30), thing(150, 180, "van")] for x in range(22, 380, 4)], zone=SQUARE)
    assert (results[45].inside, results[-1].inside) == ([1, 3], [3])
    assert results[-1].tally.entries == [{"car": 1, "van": 1}]
    assert results[-1].tally.seconds == [{"car": pytest.approx(200 / 4 / 25), "van": pytest.approx(89 / 25)}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"line": "1,2,3"}, "two different points"),
        ({"line": "0.5,0,0.5,1"}, "in pixels"),
        ({"line": "900,0,900,500"}, "not within the picture of 400x300"),
        ({"zone": "0,0,9,9"}, "three or more corners"),
        ({"zone": "0,0,9,9,9,0,0,9"}, "cross each other"),
    ],
)
def test_a_place_that_could_count_nothing_is_refused(options, message):
    with pytest.raises(treadle.UserError, match=message):
        followed([[]], **options)


def rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def finder(monkeypatch):
    """A run whose predictions are the white block in each picture."""

    def predict(self, compute, inputs):
        for picture in inputs:
            box = picture.convert("L").point(lambda level: 255 * (level > 128)).getbbox()
            yield treadle.Detection(None, [list(map(float, box))], [self.spec.classes[0]], [0.99])

    run = train("digits", "detect", steps=1, eval_every=0)
    monkeypatch.setattr(ObjectPredictor, "predict", predict)
    return str(run.folder)


def test_the_command_ends_with_totals_and_writes_events_tracks_and_a_video(finder, capsys):
    frames = [Image.new("RGB", SIZE) for _ in range(40)]
    for number, frame in enumerate(frames):
        frame.paste("white", (106 + 4 * number, 140, 126 + 4 * number, 160))
    videos.write(Path("belt.avi"), frames, lossless=True)
    command = ["predict", finder, "belt.avi", "belt.avi", "--line", UPRIGHT, "--line", "0,9,400,9", "--zone", SQUARE]
    assert main([*command, "--out", "out"]) == 0
    totals = [
        "line 1: 0 (0 left, 1 right)",
        "line 2: nothing crossed",
        "zone 1: 0 (1 entered, 1.6 s each); 1 object inside",
    ]
    assert capsys.readouterr().out.splitlines() == [f"belt.avi  {total}" for total in totals] * 2
    events = [(row["frame"], row["place"], row["event"], row["id"], row["seconds"]) for row in rows("out/events.csv")]
    assert (
        events
        == [
            ("2", "zone 1", "entered", "1", ""),
            ("22", "line 1", "right", "1", ""),
            ("39", "zone 1", "stayed", "1", "1.56"),
        ]
        * 2
    )
    assert Path("out/belt.mot.txt").read_text().splitlines()[1] == "2,1,111.00,141.00,20.00,20.00,0.9900,-1,-1,-1"
    lines = list(map(json.loads, Path("out/predictions.jsonl").read_text().splitlines()))
    assert [line["frame"] for line in lines if line["crossed"] == [1]] == [22, 22]
    *_, last = videos.timed_frames(Path("out/belt.predicted.mp4"), 10**6)
    assert min(last.picture.getpixel((200, 260))) > 150, "the line is drawn"
    assert max(last.picture.getpixel((170, 150))) > 100, "and so is the trail"
    assert main([*command, "--out", "tables", "--format", "csv"]) == 0
    assert {(row["id"], row["area"]) for row in rows("tables/objects.csv")} == {("1", "400")}
    assert [found.ids for found in treadle.load(finder).iter_predict(iter(frames), track=True)] == [[1]] * 40
