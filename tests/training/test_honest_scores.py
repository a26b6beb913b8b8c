"""Nothing that training saw, or that a model chose, flatters a score."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageOps
from scipy import stats

import treadle
import treadle.jobs
from tests.scenes import noisy, save, sides_of, texture, write_bursts
from tests.support import COLOURS, TINY, InterruptAt, flags, photo, same, train, weights, write_photos
from treadle.cli.main import main
from treadle.data.related.relations import Relations
from treadle.engine.evaluation import Scores
from treadle.jobkit.resampling import Proportion
from treadle.report.cautions import cautions
from treadle.report.verdict import Verdict


def manifest(run, side):
    entries = map(json.loads, Path(run, "manifest.jsonl").read_text().splitlines())
    return {entry["path"] for entry in entries if entry["split"] == side}


def write_leaky(root, clean=4):
    """Validation has near copies of four training pictures of each class, under another label, and some new ones."""
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        pictures = [texture(rng, colour, 48) for _ in range(12 + clean)]
        for number, picture in enumerate(pictures):
            save(picture, root / ("train" if number < 12 else "val") / name / f"{number}.png")
        for number, picture in enumerate(pictures[:4]):
            save(ImageOps.mirror(noisy(rng, picture)), root / "val/red" / f"copy-{name}{number}.jpg")
    return root


def test_the_interval_counts_groups_and_eval_agrees():
    write_bursts("data")
    run = train("data")
    assert Verdict.read(run.folder, run.metrics).estimate.units == 4
    assert run.metrics["top1_high"] - run.metrics["top1_low"] > 0.5
    assert treadle.load(run).evaluate("data").metrics == pytest.approx(run.metrics)


def test_intervals_and_paired_tests_of_bursts_keep_their_promises():
    rng, groups, covered, alarms = np.random.default_rng(0), np.arange(120) // 6, [], []
    for _ in range(200):
        first, second = (rng.random(120) < rng.beta(0.7, 0.3, 20)[groups] for _ in range(2))
        ours, theirs = (Proportion(hits).in_groups(groups).estimate("top1", hits.mean()) for hits in (first, second))
        covered.append(ours.interval()[0] <= 0.7 <= ours.interval()[1])
        alarms.append(ours.p_value(theirs) < 0.05)
    assert np.mean(covered) > 0.92
    assert np.mean(alarms) < 0.09


def test_perfect_bursts_count_as_their_number():
    estimate = Proportion(np.ones(60, bool)).in_groups(np.arange(60) // 5).estimate("top1", 1)
    assert estimate.interval() == pytest.approx(tuple(stats.binomtest(12, 12).proportion_ci()))


def test_a_resumed_run_keeps_its_groups_whatever_would_be_found_now(monkeypatch):
    write_bursts("data")
    whole = train("data", out="whole")
    with pytest.raises(treadle.Interrupted):
        train("data", extensions=[InterruptAt(3)])
    monkeypatch.setattr(Relations, "group", lambda *_, **__: pytest.fail("The run folder lists the groups."))
    resumed = train("data")
    assert same(weights(resumed), weights(whole))
    assert (resumed.metrics, sides_of(resumed)) == (whole.metrics, sides_of(whole))


def test_a_users_split_stays_and_the_score_without_near_copies_leads(said, capsys):
    data = write_leaky(Path("data"))
    run = train(data, epochs=8)
    assert (len(manifest(run, "train")), run.metrics["samples"], run.metrics["unseen_samples"]) == (36, 24, 12)
    shutil.copytree(data / "val", "clean", ignore=shutil.ignore_patterns("copy-*"))
    clean = treadle.load(run).evaluate("clean").metrics
    assert {name: run.metrics[f"unseen_{name}"] for name in ("top1", "top1_low", "top1_high")}.items() <= clean.items()
    assert clean["top1"] != run.metrics["top1"]

    lead = (
        f"top1 {clean['top1']:.4f} (95% interval {clean['top1_low']:.4f} to {clean['top1_high']:.4f}) on the 12 samples"
    )
    assert lead in next(line for line in said.text.splitlines() if line.startswith("Best"))
    assert main(["eval", "run", "data"]) == 0
    assert lead in capsys.readouterr().out
    page = (run.folder / "report.html").read_text()
    assert page.index("<th>unseen_top1</th>") < page.index("<th>top1</th>")

    assert main(["check", "classify", "data", *flags(**TINY)]) == 0
    assert (
        "Leaks   near copies or other relatives of training files in val, 12: val/red/copy-" in capsys.readouterr().out
    )


def test_a_split_of_nothing_but_near_copies_has_no_score_for_new_data(said):
    assert train(write_leaky(Path("data"), clean=0)).metrics["unseen_samples"] == 0
    assert "No score for new data" in said.text


def test_a_patient_on_both_sides_is_a_leak():
    write_photos(Path("data"), 8)
    rows = [
        f"{name}/{n}.png,{name},{'val' if n > 5 else 'train'},{name}{n // 2 if name != 'red' else n % 6}"
        for name in COLOURS
        for n in range(8)
    ]
    Path("data/labels.csv").write_text("\n".join(["image,label,split,patient_id", *rows]))
    assert treadle.check("classify", "data", **TINY).near_leaks == {"val": ["red/6.png", "red/7.png"]}


def test_a_test_split_chooses_nothing_and_is_scored_once(said, monkeypatch):
    write_photos(Path("data/train"), 10)
    write_photos(Path("data/test"), 3, seed=1)
    shutil.copy("data/test/red/0.png", "data/train/red/copy.png")
    run = train("data", epochs=3)
    assert all(name.startswith("train/") for name in manifest(run, "val"))
    assert (len(manifest(run, "val")), len(manifest(run, "train"))) == (6, 24)
    scored = treadle.load(run).evaluate("data", split="test").metrics
    assert run.test == {name: scored[name] for name in ("top1", "top1_low", "top1_high", "samples")}
    assert f"Test   top1 {scored['top1']:.4f}" in said.text
    assert "On the test split: top1" in (run.folder / "report.html").read_text()
    assert train("data", epochs=3).test == run.test


def test_a_test_split_validates_where_it_is_named():
    write_photos(Path("data/train"), 4)
    write_photos(Path("data/test"), 2, seed=1)
    run = train("data", steps=1, val_split="test")
    assert (run.metrics["samples"], run.test) == (6, {})


def test_unlabelled_pictures_leave_out_all_that_scores_or_is_excluded():
    rng = np.random.default_rng(0)
    for split, number in {"train": 6, "val": 2, "test": 2}.items():
        for name, colour in COLOURS.items():
            for index in range(number):
                save(texture(rng, colour, 48), f"data/{split}/{name}/{index}.png")
    shutil.copytree("data", "more")
    save(texture(rng, side=48), "more/new.png")
    save(texture(rng, side=48), "more/blurred.png")
    save(noisy(rng, treadle.jobs.Decoder(10**6)(Path("data/test/red/0.png"))), "more/near.jpg")
    Path("list.txt").write_text("data/train/red/0.png\nmore/blurred.png")
    teacher = train("data", steps=1, out="teacher", exclude="list.txt")
    student = train("data", steps=1, teacher=teacher.folder, unlabelled="more", exclude="list.txt")
    assert manifest(student, "unlabelled") == {"new.png"}


def test_a_head_on_cached_features_is_scored_once_so_validation_chooses_nothing(photos, said):
    run = train(photos, tune_backbone="none", epochs=4)
    assert (run.folder / "history.jsonl").read_text().count("val/top1") == 1
    assert "also chose the epoch" not in said.text + (run.folder / "report.html").read_text()


def test_the_summary_says_what_the_commonest_class_would_score(said):
    rng = np.random.default_rng(0)
    for number in range(50):
        save(photo(rng, (99, 99, 99)), f"data/{'good' if number >= 5 else 'bad'}/{number}.png")
    train("data")
    assert "Always answering good would score top1 0.9000." in said.text


@pytest.mark.parametrize(("top1", "low", "is_said"), [(0.995, 0.97, True), (0.999, 0.99, True), (1, 0.998, False)])
def test_a_baseline_is_named_only_where_it_is_close(top1, low, is_said):
    assert bool(cautions(Scores({"top1": top1, "top1_low": low}, baselines={"top1": ("good", 0.995)}))) == is_said
