"""Inspection from good pictures alone."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import treadle
from tests.support import by_the_example, roughly, weights
from treadle import UserError
from treadle.jobs.anomaly import fitting
from treadle.jobs.anomaly.evaluation import picture_auroc
from treadle.jobs.anomaly.predictor import by_tiles
from treadle.report import figures

pytestmark = pytest.mark.xdist_group("anomaly")
SMALL = {"backbone": "test_resnet", "pretrained": False, "size": 64, "device": "cpu", "precision": "fp32"}
SPOT = (20, 24, 36, 40)


def part(seed, fault=None, size=(64, 64)):
    picture = Image.fromarray(
        np.random.default_rng(seed).normal(110, 25, (*size[::-1], 3)).clip(0, 255).astype("uint8")
    )
    if fault:
        picture.paste((255, 0, 0), fault)
    return picture


def write(folder, seeds, fault=None, **settings):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        part(seed, fault, **settings).save(Path(folder, f"{number:03}.png"))


def train(data, **options):
    return treadle.train("anomaly", data, **SMALL | {"out": "run"} | options)


@pytest.fixture(scope="module")
def mvtec(tmp_path_factory):
    root = tmp_path_factory.mktemp("mvtec") / "parts"
    write(root / "train/good", range(24))
    write(root / "test/good", range(100, 110))
    for seed, (kind, fault) in enumerate({"spot": SPOT, "dot": (50, 4, 52, 6)}.items(), 2):
        write(root / "test" / kind, range(100 * seed, 100 * seed + 4), fault)
        (root / "ground_truth" / kind).mkdir(parents=True)
        (mask := Image.new("L", (64, 64))).paste(255, fault)
        for number in range(4):
            mask.save(root / f"ground_truth/{kind}/{number:03}_mask.png")
    return root, train(root, out=root.parent / "run", cache_dir=root.parent / "cache")


def test_its_metrics_are_those_of_its_predictions(mvtec):
    root, run = mvtec
    found = treadle.load(run).predict(root / "test")
    kinds = np.array([own.path.parent.name for own in found])
    scores, alarms = np.array([own.score for own in found]), np.array([own.anomalous for own in found])
    masks = [
        np.asarray(Image.open(root / f"ground_truth/{kind}/{own.path.stem}_mask.png")) > 0
        if kind != "good"
        else np.zeros((64, 64), bool)
        for own, kind in zip(found, kinds, strict=True)
    ]
    expected = {
        "auroc": roc_auc_score(kinds != "good", scores),
        "pixel_auroc": roc_auc_score(np.ravel(masks), np.ravel([own.heat for own in found])),
        "false_alarms": alarms[kinds == "good"].mean(),
        "caught": alarms[kinds != "good"].mean(),
    }
    for name, value in expected.items():
        assert run.metrics[name] == pytest.approx(value, abs=2e-3)
        assert run.metrics[f"{name}_low"] <= run.metrics[name] <= run.metrics[f"{name}_high"]
    by_kind = treadle.load(run).evaluate(root).per_class
    assert {kind: row["caught"] for kind, row in by_kind.items()} == {"spot": 1, "dot": alarms[kinds == "dot"].mean()}
    assert by_kind["dot"]["auroc"] == pytest.approx(
        roc_auc_score(kinds[kinds != "spot"] == "dot", scores[kinds != "spot"])
    )


def test_a_fault_gets_a_box_and_a_drawing_and_the_threshold_can_move(mvtec):
    model = treadle.load(mvtec[1])
    (found,) = model.predict(part(999, SPOT).resize((128, 128), Image.Resampling.NEAREST), out="out")
    left, top, right, bottom = found.boxes[0]
    assert 0 < left < 2 * SPOT[2] and 2 * SPOT[0] < right < 128  # noqa: PT018
    assert 0 < top < 2 * SPOT[3] and 2 * SPOT[1] < bottom < 128  # noqa: PT018
    assert found.heat.shape == (128, 128)
    assert len(list(Path("out").glob("*.heat.jpg"))) == 1
    (lenient,) = model.predict(part(999, SPOT), threshold=1e6)
    assert (lenient.anomalous, lenient.boxes) == (False, [])


def test_the_auroc_counts_ties_and_weights_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    scores, is_good, weights = rng.integers(5, size=40), rng.random(40) < 0.5, rng.integers(4, size=(3, 40))
    expected = [roc_auc_score(~is_good, scores, sample_weight=row) for row in weights]
    assert picture_auroc(scores, is_good, weights) == pytest.approx(expected)


@pytest.mark.parametrize(("groups", "copies", "share"), [(19, 1, 0.05), (60, 1, 0.05), (4, 1, 0.2), (39, 5, 0.05)])
def test_the_threshold_keeps_its_promise(groups, copies, share):
    rng, names = np.random.default_rng(0), np.repeat(np.arange(groups), copies)
    assert fitting.promised_share(names, 0.05) == share
    # Scores are uniform, so a new one passes a threshold with the chance that is left above it.
    passed = [1 - fitting.threshold_for(rng.random(groups)[names], names, share) for _ in range(2000)]
    assert share - 1 / (groups + 1) < np.mean(passed) < share * 1.05


def test_near_copies_do_not_lower_the_threshold():
    write("single", range(6))
    write("copied", range(6))
    for path in sorted(Path("copied").iterdir()):
        Image.open(path).point(lambda level: level + 1).save(path.with_stem(f"again {path.stem}"))
    single, copied = (float(weights(train(name, out=f"run-{name}"))["threshold"]) for name in ("single", "copied"))
    assert copied > 0.7 * single


def test_four_pictures_give_a_model_that_says_what_it_can_promise(said):
    write("parts", range(4))
    run = train("parts")
    assert "at most 20% of good pictures" in said.text
    assert "To promise 5% takes 19 good pictures" in said.text
    assert treadle.load(run).predict(part(9, SPOT))[0].anomalous


def test_a_fault_among_the_good_pictures_is_shown_first():
    write("parts", range(8))
    part(9, SPOT).save("parts/spoilt.png")
    (gallery,) = figures.load(train("parts").folder)
    assert gallery.tiles[0][1][1] == "spoilt.png"
    assert "Oddest good pictures" in Path("run/report.html").read_text()


@pytest.mark.parametrize(("folder", "options"), [("OK", {}), ("Normal", {}), ("fine", {"good": "Fine"})])
def test_of_class_folders_only_the_good_train(folder, options):
    write(f"parts/{folder}", range(10))
    write("parts/bent", range(20, 25), SPOT)
    run = train("parts", **options)
    found = treadle.check("anomaly", "parts", **SMALL | options)
    assert found.classes == {"train": {folder: 8}, "val": {folder: 2, "bent": 5}}
    assert treadle.load(run).evaluate("parts").metrics == run.metrics


@pytest.mark.parametrize(
    ("options", "message"), [({}, "Name the good one among bent, fine"), ({"good": "fin"}, "Did you mean fine")]
)
def test_folders_of_unknown_meaning_are_not_taken_for_good(options, message):
    write("parts/fine", range(4))
    write("parts/bent", range(20, 24), SPOT)
    with pytest.raises(UserError, match=message):
        train("parts", **options)
    assert treadle.check("anomaly", "parts", **SMALL, layout="pictures").splits["train"] == 8


def test_loose_pictures_beside_a_folder_of_faults_are_not_mixed_with_them():
    write("parts", range(6))
    write("parts/bent", range(20, 24), SPOT)
    with pytest.raises(UserError, match="good"):
        train("parts")


def test_the_bank_is_bounded(monkeypatch, said):
    monkeypatch.setattr(fitting, "MOST_CANDIDATES", 100)
    monkeypatch.setattr(fitting, "MOST_IN_THE_BANK", 70)
    write("parts", range(50))
    assert weights(train("parts"))["bank"].shape[1] == 70
    assert "40 of the 50 good pictures" in said.text


def test_thinning_keeps_what_is_rare():
    torch.manual_seed(0)
    points = torch.cat([torch.randn(5000, 8), torch.randn(3, 8) + 30])
    assert (fitting.thin(points, 128) >= 5000).any()


@pytest.mark.parametrize("grid", [(2, 3), (40, 40), (41, 40), (97, 33), (2, 900)])
def test_tiles_give_each_cell_its_own_answer(grid):
    pixels = np.random.default_rng(0).integers(256, size=(grid[0] * 2, grid[1] * 2, 3), dtype=np.uint8)
    assert (by_tiles(lambda tiles: tiles[:, ::2, ::2], pixels, 2) == pixels[::2, ::2]).all()


@pytest.mark.slow
def test_a_small_fault_in_a_large_picture_is_found_by_tiles_in_an_export_too():
    write("parts", range(4), size=(2000, 1500))
    model = treadle.load(train("parts", size="auto"))
    part(9, (1500, 300, 1516, 316), (2000, 1500)).save("new.png")
    (found,) = model.predict("new.png")
    assert found.boxes[0] == pytest.approx([1500, 300, 1516, 316], abs=80)
    (theirs,) = by_the_example(model.export()[0], "new.png")
    assert theirs == roughly({"path": "new.png", "score": found.score, "anomalous": True})
