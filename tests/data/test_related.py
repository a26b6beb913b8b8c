"""Finding the samples that belong together, against datasets whose groups are known."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw, ImageOps
from sklearn.metrics import adjusted_rand_score

from tests.data.support import DATA, for_training, new_context
from tests.scenes import board, burst, noisy, save, texture, write_bursts
from treadle import UserError, own_files
from treadle.data.related import comparison
from treadle.data.sources import images
from treadle.data.sources.images import Decoder
from treadle.data.sources.preprocessors import Stretched
from treadle.data.sources.store import open_store


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def groups(job="classify", **options):
    samples = for_training(job, **options).grouped
    return dict(zip(samples.names(), samples.groups.tolist(), strict=True))


def agrees(found, truth):
    return adjusted_rand_score([str(found[name]) for name in truth], list(truth.values())) == 1


def write_distinct(rng, names):
    for name in names:
        save(texture(rng, side=32), DATA / name)


@given(samples=st.integers(2, 60), sets=st.integers(1, 60), seed=st.integers(0, 99))
def test_the_nearest_in_other_sets_are_exact_among_few(samples, sets, seed):
    rng = np.random.default_rng(seed)
    vectors, numbers = rng.normal(size=(samples, 5)).astype("f4"), rng.integers(sets, size=samples)
    products, _ = comparison.nearest_outside(torch.tensor(vectors), numbers, np.arange(1, samples), 3)
    everything = np.where(numbers[:, None] == numbers, -np.inf, vectors @ vectors.T)
    expected = -np.sort(-np.pad(everything, [(0, 0), (0, 3)], constant_values=-np.inf))[1:, :3]
    np.testing.assert_allclose(products, expected, rtol=1e-4, atol=1e-5)


def test_among_many_nearly_all_close_pairs_are_found_and_equal_vectors_end(rng, monkeypatch):
    monkeypatch.setattr(comparison, "LARGEST_CELL", 64)
    originals = rng.normal(size=(2000, 72))
    vectors = np.r_[originals, rng.normal(originals, 0.2), np.ones((300, 72))]
    rows = np.arange(len(vectors))
    unit = torch.nn.functional.normalize(torch.tensor(vectors).float())
    products, found = comparison.nearest_outside(unit, rows, rows[:2000], 4)
    assert (found[:, 0].numpy() == rows[2000:4000]).mean() > 0.95
    assert all(
        len(set(own[known > -np.inf].tolist())) == (known > -np.inf).sum()
        for own, known in zip(found, products, strict=True)
    )


def test_bursts_are_found_whatever_their_names_and_stay_on_one_side(said):
    truth = write_bursts(DATA)
    assert agrees(groups(), truth)
    assert "Found 20 groups among 80 samples" in said.text
    splits = for_training("classify")
    assert {truth[name] for name in splits.train.names()}.isdisjoint(truth[name] for name in splits.val.names())
    assert Counter(sample.label for sample in splits.val) == {"a": 8, "b": 8}


def test_copies_that_were_changed_join_their_original(rng):
    truth = {}
    for number in range(12):
        picture = texture(rng)
        changed = (
            picture.resize((60, 50)),
            ImageOps.mirror(picture),
            picture.rotate(90),
            picture.point(lambda v: v // 2),
        )
        for copy in (picture, *changed):
            truth[name := f"{'ab'[number % 2]}/{rng.integers(10**8)}.jpg"] = number
            save(copy, DATA / name)
    assert agrees(groups(), truth)


def test_a_long_burst_takes_about_one_comparison_for_each_picture(rng, monkeypatch):
    truth, compared, confirm = {}, [], comparison.ThumbnailComparison._confirm
    for camera in range(6):
        scene = texture(rng, side=64)
        for _ in range(40):
            truth[name := f"{'ab'[camera % 2]}/{rng.integers(10**8)}.png"] = camera
            save(noisy(rng, scene), DATA / name)
    monkeypatch.setattr(
        comparison.ThumbnailComparison,
        "_confirm",
        lambda own, pairs, laid: compared.append(len(pairs)) or confirm(own, pairs, laid),
    )
    assert agrees(groups(), truth)
    assert sum(compared) < 2 * len(truth)


@pytest.mark.parametrize("pieces", [4, 16])
def test_boards_in_different_positions_are_distinct(rng, pieces):
    for number in range(100):
        save(board(rng, pieces), DATA / "ab"[number % 2] / f"{number}.png")
    splits = for_training("classify")
    assert len(set(splits.grouped.groups)) >= 95
    assert len(splits.val) == 20


@pytest.mark.parametrize("ordered_names", [True, False])
def test_one_fixed_camera_gives_whole_stretches(rng, said, ordered_names):
    scene, times = texture(rng), {}
    for time in range(160):
        ImageDraw.Draw(frame := scene.copy()).ellipse((time / 2, 30, time / 2 + 20, 60), "white")
        name = f"{time if ordered_names else rng.integers(10**8)}.png"
        times[name] = time
        save(noisy(rng, frame), DATA / name)
        (DATA / name).with_suffix(".txt").write_text("0 0.5 0.5 0.2 0.3")
    held = np.sort([times[name] for name in for_training("detect").val.names()])
    assert "whole stretches" in said.text
    assert 16 <= len(held) <= 48
    assert np.mean(np.diff(held) <= (1 if ordered_names else 4)) > 0.8


def test_a_class_that_is_one_recording_still_validates(rng, said):
    for label in "ab":
        scene = texture(rng, side=48)
        for frame in range(40):
            save(noisy(rng, scene), DATA / label / f"{frame}.png")
    assert {sample.label for sample in for_training("classify").val} == {"a", "b"}
    assert "whole stretches" in said.text


def test_more_pictures_move_few_others():
    write_bursts(DATA, scenes=40, shots=3)
    before = set(for_training("classify").val.names())
    added = write_bursts(DATA, scenes=2, shots=3, seed=1)
    after = set(for_training("classify").val.names())
    assert len((before ^ after) - added.keys()) <= 6


@pytest.mark.parametrize(
    ("heading", "options"),
    [("patient_id", {}), ("Patient ID", {}), ("lesionId", {}), ("subject", {}), ("ward", {"group_by": "Ward"})],
)
@pytest.mark.parametrize("job", ["classify", "multitask"])
def test_a_column_states_groups(rng, job, heading, options):
    truth = {f"{number}.png": number // 4 for number in range(40)}
    write_distinct(rng, truth)
    rows = (f"{name};{'pP'[row % 2]}{patient};{'ab'[row % 2]}" for row, (name, patient) in enumerate(truth.items()))
    (DATA / "labels.csv").write_text("\n".join([f"image;{heading};label", *rows]))
    assert agrees(groups(job, **options), truth)


def test_a_table_beside_any_layout_states_groups_and_an_empty_cell_says_nothing(rng):
    truth = {f"images/{number}.png": number // 3 if number < 24 else number for number in range(30)}
    write_distinct(rng, truth)
    (DATA / "labels").mkdir()
    for number in range(30):
        (DATA / f"labels/{number}.txt").write_text("0 0.5 0.5 0.2 0.3")
    rows = (f"{Path(name).name},{slide if slide < 24 else ('', 'N/A')[slide % 2]}" for name, slide in truth.items())
    (DATA / "slides.csv").write_text("\n".join(["file,slide_id", *rows]))
    assert agrees(groups("detect"), truth)


def test_a_column_that_only_repeats_the_class_is_no_obstacle(rng):
    write_distinct(rng, names := [f"{number}.png" for number in range(40)])
    rows = (f"{name},{row % 2},{'ab'[row % 2]}" for row, name in enumerate(names))
    (DATA / "labels.csv").write_text("\n".join(["image,product_id,label", *rows]))
    held = Counter(sample.label for sample in for_training("classify").val)
    assert held == pytest.approx({"a": 4, "b": 4}, abs=1)


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("{label}/IMG_{group}_jpg.rf.{number:032x}.jpg", {}),
        ("{label}/clip{group}_mp4-{number}_jpg.rf.{number:032x}.jpg", {}),
        ("{label}/walk {group}_frame_{number:04}.png", {}),
        ("{label}/visit{group}/{number}.png", {"group_by": "folder"}),
        ("{label}/cow{group}-{number}.png", {"group_by": r"^(\w+)-"}),
        ("{label}/{number}-cow{group}.png", {"group_by": r"cow\d+"}),
    ],
)
def test_names_state_groups(rng, pattern, options):
    truth = {pattern.format(label="ab"[n // 3 % 2], group=n // 3, number=n): n // 3 for n in range(30)}
    write_distinct(rng, truth)
    assert agrees(groups(**options), truth)


def test_numbered_names_are_frames_only_where_predict_wrote_them(rng):
    truth = {f"{'ab'[n // 3 % 2]}/clip{n // 3}-{n % 3:06}.jpg": n // 3 for n in range(30)}
    write_distinct(rng, truth)
    assert len(set(groups().values())) == 30
    (DATA / own_files.LEDGER).touch()
    assert agrees(groups(), truth)


def test_asked_groups_hold_though_all_pictures_are_alike(rng):
    scene, truth = texture(rng, side=48), {f"{'ab'[n % 2]}/{n}-cow{n % 10}.png": n % 10 for n in range(60)}
    for name in truth:
        save(noisy(rng, scene), DATA / name)
    assert agrees(groups(group_by=r"cow\d"), truth)


@pytest.mark.parametrize(
    ("group_by", "message"),
    [
        ("patiant", "is no column of a table.*Did you mean patient"),
        (r"^(\d+)_", "matches no file name such as 0.png"),
        ("*_", "is not a regular expression"),
        ("folder", "leaves no group to hold out"),
    ],
)
def test_a_group_by_that_cannot_be_meant_is_refused(rng, group_by, message):
    write_distinct(rng, names := [f"{'ab'[number % 2]}/{number}.png" for number in range(10)])
    (DATA / "labels.csv").write_text("\n".join(["image,label,patient", *(f"{own},{own[0]},{own[2]}" for own in names)]))
    with pytest.raises(UserError, match=message):
        for_training("classify", group_by=group_by)


def test_a_clip_and_its_mirror_image_are_one_group(rng):
    truth = {}
    for number in range(8):
        frames = burst(rng, 3)
        for name, change in {"": ImageOps.mirror, "-again": lambda frame: frame}.items():
            truth[clip := f"{'ab'[number % 2]}/{number}{name}"] = number
            for time, frame in enumerate(frames):
                save(change(frame), DATA / clip / f"{time}.png")
    assert agrees(groups("video"), truth)


def test_training_gets_the_same_pixels_from_the_drafts_without_decoding_again(rng, monkeypatch):
    exif = Image.Exif()
    for number in range(6):
        exif[ExifTags.Base.Orientation] = 1 + number
        (path := DATA / "ab"[number % 2] / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        texture(rng).resize((1200, 1000)).save(path, exif=exif)
    samples, loader = for_training("classify", context := new_context()).grouped, Stretched(Decoder(10**7), (224, 224))
    expected = np.stack(list(map(loader.load, samples)))
    monkeypatch.setattr(images, "upright_rgb", lambda _: pytest.fail("It was decoded again."))
    assert (open_store(samples, loader, context)[0].fetch(np.arange(6)).numpy() == expected).all()
