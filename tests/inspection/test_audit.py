"""`audit` on datasets with planted faults, and its parts against independent oracles."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import NearestNeighbors

import treadle
from benchmarks import planted
from tests.scenes import noisy, save, texture
from tests.support import COLOURS, TINY, flags, train, write_photos
from treadle.cli.main import main
from treadle.data.structures import outlines
from treadle.data.structures.boxes import Box, Objects
from treadle.data.structures.keypoints import Skeleton
from treadle.inspection import labels
from treadle.inspection.copies import nearest
from treadle.jobkit.doubts import Column
from treadle.jobkit.linear_probe import PENALTIES
from treadle.jobkit.objects.doubts import doubts
from treadle.jobkit.objects.prediction import Detection
from treadle.jobs.instance.predictor import Instances
from treadle.jobs.pose.predictor import Poses
from treadle.training.features import ViewFeatures


def write_textures(root, change=lambda picture: None):
    rng = np.random.default_rng(0)
    for split, number in {"train": 24, "val": 8, "test": 8}.items():
        for name, colour in COLOURS.items():
            (folder := root / split / name).mkdir(parents=True)
            for index in range(number):
                change(picture := texture(rng, colour))
                picture.save(folder / f"{split}{index}.png")
    return root


def rows_of(table):
    with Path(table).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_planted_copies_and_odd_pictures_are_found_and_nothing_is_changed(capsys):
    copies, odd = planted.with_copies(write_textures(Path("clean")), Path("data"), seed=1)
    before = {path: path.read_bytes() for path in Path("data").rglob("*.*")}
    assert main(["audit", "classify", "data", "--json", *flags(**TINY)]) == 0
    found = json.loads(capsys.readouterr().out)
    assert {path: path.read_bytes() for path in Path("data").rglob("*.*")} == before

    assert sorted(map(sorted, found["near_copies"])) == sorted(
        sorted([own, first]) for own, (first, _) in copies.items()
    )
    crossing = [len({Path(path).parts[1] for path in group}) > 1 for group in found["near_copies"]]
    assert crossing == sorted(crossing, reverse=True)
    assert 0 < found["copies_across_splits"] == sum(crossing) < len(crossing)
    assert {own["path"] for own in found["outliers"][: len(odd)]} == set(odd)

    spare = [row for row in rows_of(found["table"]) if row["copy_of"]]
    assert sorted(sorted([row["path"], row["copy_of"]]) for row in spare) == sorted(map(sorted, found["near_copies"]))
    assert not any("/train/" in row["copy_of"] for row in spare if row["split"] != "train")


def test_wrong_labels_of_every_split_come_first_with_the_right_one():
    truth = planted.with_wrong_labels(write_textures(Path("clean")), Path("data"), seed=0)
    assert {Path(path).parts[1] for path in truth} == {"train", "val", "test"}
    suspects = treadle.audit("classify", "data", **TINY).suspects
    assert {own["path"]: own["suggested"] for own in suspects} == truth
    assert [own["label"] for own in suspects] == [Path(own["path"]).parent.name for own in suspects]
    assert [own["score"] for own in suspects] == sorted((own["score"] for own in suspects), reverse=True)


def test_look_alikes_are_no_copies_but_neighbouring_frames_are():
    write_textures(Path("data"), lambda picture: ImageDraw.Draw(picture).ellipse((24, 24, 72, 72), "white"))
    scene, frames = texture(np.random.default_rng(1), COLOURS["red"], 128), []
    for number in range(5):
        frames.append(f"data/train/red/frame{number}.jpg")
        scene.crop((4 * number, number, 96 + 4 * number, 96 + number)).save(frames[-1])
    found = treadle.audit("classify", "data", **TINY)
    assert (found.near_copies, found.suspects) == ([frames], [])


def test_training_afterwards_computes_no_features(photos, monkeypatch):
    treadle.audit("classify", photos, **TINY, cache_dir="cache")
    monkeypatch.setattr(ViewFeatures, "_encode", lambda *_: pytest.fail("The features should be in the cache."))
    train(photos, tune_backbone="none", flip="none", cache_dir="cache")


def test_an_edited_table_is_kept_and_its_cells_stay_text():
    data = write_photos(Path("=data"), 4, classes={"=1+1": COLOURS["red"], "猫": COLOURS["blue"]})
    shutil.copy(data / "=1+1/0.png", data / "=1+1/copy.png")
    (data / "猫/cut.png").write_bytes((data / "猫/0.png").read_bytes()[:200])
    for _ in range(2):
        table = Path(treadle.audit("classify", data, **TINY).table)
    (row,) = rows_of(table)
    assert (row["path"], row["label"]) == ("./=data/=1+1/copy.png", "'=1+1")
    table.write_text("path\n")
    with pytest.raises(treadle.UserError, match="not as an audit left it"):
        treadle.audit("classify", data, **TINY)
    assert table.read_text() == "path\n"
    assert treadle.audit("classify", data, **TINY, overwrite=True).samples == 9


def test_training_leaves_out_what_the_table_lists():
    planted.with_copies(write_textures(Path("clean")), Path("data"), seed=1)
    table = treadle.audit("classify", "data", **TINY, out="run").table
    sizes = json.loads((train("data", steps=1, exclude=table).folder / "run.json").read_text())["sizes"]
    for split in ("train", "val"):
        files = set(Path("data", split).rglob("*.*"))
        listed = {Path(row["path"]) for row in rows_of(table) if split == "train" or row["copy_of"]}
        assert sizes[split] == len(files - listed)
        assert files & listed or split == "val"


def test_a_model_of_another_job_is_refused(photos):
    with pytest.raises(treadle.UserError, match="is not a model of face"):
        treadle.audit("face", photos, model=train(photos, steps=1).folder)


@given(samples=st.integers(2, 200), seed=st.integers(0, 99))
def test_neighbours_found_in_blocks_are_the_nearest(samples, seed):
    vectors = np.random.default_rng(seed).normal(size=(samples, 8))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("treadle.inspection.copies.SIMILARITIES_AT_ONCE", 3000)
        similarities, rows = nearest(torch.from_numpy(vectors), 5)
    distances, expected = NearestNeighbors(n_neighbors=min(5, samples - 1), metric="cosine").fit(vectors).kneighbors()
    assert rows.tolist() == expected.tolist()
    assert np.allclose(1 - similarities.numpy(), distances)


def test_no_prediction_has_seen_its_own_label():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 20))
    features = (features - features.mean(0)) / features.std(0)
    targets = features[:, :2] + rng.normal(size=(60, 2))
    model = labels.LeaveOneOut(torch.from_numpy(features).float())
    ((_, predicted),) = model.predictions(torch.from_numpy(targets).float().__getitem__)
    oracle = RidgeCV(np.multiply(PENALTIES, 20), store_cv_results=True).fit(features, targets)
    squared_errors = oracle.cv_results_[..., oracle.cv_results_.sum((0, 1)).argmin()]
    assert np.allclose((predicted.numpy() - targets) ** 2, squared_errors, atol=0.02)


def test_each_column_is_doubted_by_itself_and_only_on_evidence():
    rng = np.random.default_rng(0)
    features = torch.from_numpy(rng.normal(size=(300, 8))).float()
    price, tag = (
        100 + 10 * features[:, 0].double().numpy() + rng.normal(size=300),
        (features[:, 1] > 0).double().numpy(),
    )
    surest = int(features[:, 1].argmax())
    price[7], price[20:40], tag[surest] = 10 * price[7], np.nan, 0
    noise, rare = rng.integers(3, size=300).astype(float), (np.arange(300) < 2).astype(float)
    columns = [Column("price", price), Column("wet", tag, ("no", "yes")), Column("noise", noise, tuple("abc"))]
    found = list(labels.doubts(features, [*columns, Column("rare", rare, ("no", "yes"))], nearest(features, 5)[1]))
    assert [own.row for own in found if own.score > 0.5] == [7, surest]
    assert {own.label.partition(":")[0] for own in found} == {"price", "wet"}


@pytest.mark.parametrize(
    ("chances", "listed"),
    [
        ([0.03] * 9, []),
        ([0.03, 0.3, 0.1], [1, 2]),
        ([0.02, 0.9, 0.04, 0.03, 0.8], [1, 4, 2]),
        ([0.001, 1.0, 1.0], [1, 2]),
    ],
)
def test_faint_doubts_are_listed_only_where_labels_are_clearly_wrong(chances, listed):
    assert labels.worth_a_look(np.array(chances)).tolist() == listed


def test_boxes_are_doubted_where_a_detector_contradicts_them():
    def at(place, side=20):
        return [30.0 * place, 0.0, 30.0 * place + side, float(side)]

    kinds = ["cat", "cat", "cat", "cat", "bird"]
    truth = Objects((*(Box(kind, *at(n)) for n, kind in enumerate(kinds)), Box("cat", *at(5), crowd=True)))
    said = [
        (at(0), "cat", 0.95),
        (at(1), "dog", 0.9),
        (at(6), "dog", 0.8),
        (at(6), "cat", 0.7),  # The same unlabelled object again.
        (at(2), "dog", 0.6),  # Hardly surer than of the label.
        (at(2), "cat", 0.5),
        (at(3, 8), "cat", 0.5),  # A part.
        (at(4), "dog", 0.5),  # A class that the model does not know.
        (at(5, 8), "dog", 0.5),
    ]
    found = list(doubts(0, truth, Detection(None, *map(list, zip(*said, strict=True))), ("cat", "dog")))
    assert [(own.problem, own.label, own.suggested, own.box) for own in found] == [
        ("wrong class", "cat", "dog", at(1)),
        ("unlabelled object", "", "dog", at(6)),
    ]
    assert all(np.any(picture) for own in found for picture, _ in own.draw(Image.new("RGB", (210, 30))))
    assert not list(doubts(0, Objects(), Detection(None, [], [], []), ("cat",)))


def test_masks_and_keypoints_are_doubted_only_once_they_are_spoilt():
    inside, box = np.pad(np.ones((40, 40), bool), 10), [10.0, 10.0, 50.0, 50.0]
    points, skeleton = np.array([[15, 15, 2], [45, 45, 2], [0, 0, 0]], "f4"), Skeleton(names=("nose", "tail", "ear"))
    masked = Objects((Box("cat", *box),), (60, 60), (outlines.of_pixels(inside),))
    posed = Objects(masked.boxes, (60, 60), points=(points.tobytes(),), skeleton=skeleton)
    said, in_another_order = (None, [box], ["cat"], [0.9]), Skeleton(names=("ear", "nose", "tail"))
    poses = Poses(*said, [[[30, 30, 0.9], [16, 15, 0.9], [45, 43, 0.9]]], in_another_order)
    problems = []
    for truth, found in (masked, Instances(*said, masked.regions())), (posed, poses):
        assert not list(doubts(0, truth, found, ("cat", "dog")))
        for problem, spoilt in planted.with_one_fault(truth, 0, ("cat", "dog"), np.random.default_rng(0)):
            (doubt,) = doubts(0, spoilt, found, ("cat", "dog"))
            assert (doubt.problem, doubt.box) == (problem, box)
            (labelled, _), (seen, _) = doubt.draw(Image.new("RGB", (60, 60)))
            assert labelled != seen
            problems.append(problem)
    assert {"mask disagrees", "keypoint disagrees"} < set(problems)
    other_points = Poses(*said, [[[45, 15, 0.9]]], Skeleton(names=("nose",)))
    assert not list(doubts(0, posed, other_points, ("cat",)))


def test_keypoints_that_changed_places_count_for_less_than_a_stray_one():
    box, skeleton = [0.0, 0.0, 40.0, 40.0], Skeleton(names=("left", "right"))
    found = Poses(None, [box], ["cat"], [0.9], [[[5, 35, 0.9], [35, 35, 0.9]]], skeleton)

    def scores(*points):
        truth = Objects((Box("cat", *box),), (40, 40), points=(np.array(points, "f4").tobytes(),), skeleton=skeleton)
        return [own.score for own in doubts(0, truth, found, ("cat",))]

    assert scores([5, 5, 2], [35, 35, 2]) == pytest.approx([0.9])
    assert scores([35, 35, 2], [5, 35, 2]) == pytest.approx([0.45])


def test_one_frame_of_each_camera_stays_and_a_second_audit_finds_no_copies():
    rng = np.random.default_rng(0)
    for camera in range(6):
        scene = texture(rng)
        for frame in range(20):
            save(noisy(rng, scene), f"data/{'ab'[camera % 2]}/{camera}_{frame}.png")
    table = treadle.audit("classify", "data", **TINY).table
    staying = set(Path("data").rglob("*.png")) - {Path(row["path"]) for row in rows_of(table) if row["copy_of"]}
    assert sorted(path.name[0] for path in staying) == list("012345")
    second = treadle.audit("classify", "data", **TINY, exclude=table, out="second")
    assert (second.samples, second.near_copies) == (6, [])


def test_a_long_pan_keeps_the_frames_that_differ():
    scene = texture(np.random.default_rng(0), side=96).resize((384, 384), Image.Resampling.BICUBIC)
    write_textures(Path("data"))
    frames = [save(scene.crop((4 * n, 0, 4 * n + 192, 192)), f"data/train/red/pan{n}.png") for n in range(40)]
    found = treadle.audit("classify", "data", **TINY)
    assert [len(group) for group in found.near_copies] == [len(frames)]
    assert 1 < len({*frames} - {Path(row["path"]) for row in rows_of(found.table) if row["copy_of"]}) < 15


@pytest.mark.parametrize("val_fraction", [None, 0.3])
def test_doubts_leave_training_and_never_validation(val_fraction):
    planted.with_wrong_labels(write_textures(Path("clean")), Path("data"), seed=0)
    table = treadle.audit("classify", "data", **TINY).table
    doubted = {Path(row["path"]).relative_to("data").as_posix() for row in rows_of(table)}
    doubted |= {f"train/red/{path.name}" for path in Path("data/train/red").iterdir() if path.stem[-1] in "1357"}
    with Path(table).open("a") as file:
        file.writelines(f"data/{name},wrong label\n" for name in doubted)

    def sides(out, **options):
        run = train("data", steps=1, out=out, val_fraction=val_fraction, **options)
        entries = list(map(json.loads, (run.folder / "manifest.jsonl").read_text().splitlines()))
        return [{own["path"] for own in entries if own["split"] == side} for side in ("train", "val")]

    (train_before, val_before), (train_after, val_after) = sides("plain"), sides("cleaned", exclude=table)
    assert val_after == val_before
    assert val_after & doubted
    assert train_after == train_before - doubted != train_before
