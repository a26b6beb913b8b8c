"""What is asked for next, what is proposed, and what is said of the score."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.linear_model import Ridge

import treadle
from tests.jobs.detect import tiny_detectors
from tests.labelling.support import SMALL, in_tables, label, sitting, surveyed, write_loose, write_scenes
from tests.support import TINY, flags, wait_until, write_photos
from treadle.cli.main import main
from treadle.labelling import choosing, classes, rounds
from treadle.labelling.background import Background
from treadle.labelling.guide import Point, Progress
from treadle.labelling.labels import Label, Shape
from treadle.labelling.objects import ObjectGuide, Proposer, count_corrections
from treadle.labelling.outlining import Outliner


def clusters(sizes):
    rng = np.random.default_rng(0)
    kinds = np.repeat(np.arange(len(sizes)), sizes)
    return (np.eye(64)[kinds] + rng.normal(0, 0.02, (len(kinds), 64))).astype(np.float32), kinds, rng


def test_varied_pictures_come_from_the_clusters_that_have_no_label():
    vectors, kinds, rng = clusters([200, 20, 20, 20, 20])
    assert {2, 3, 4} <= set(kinds[choosing.varied(vectors, np.arange(1, 279), np.array([0, 200]), 4, rng)])


@pytest.mark.parametrize("each", [5, 50])
def test_the_head_is_a_weighted_ridge_regression(each):
    vectors, kinds, _ = clusters([each, 4 * each, each])
    weights = np.bincount(kinds)[kinds] ** -0.5
    oracle = Ridge(classes.PENALTY).fit(vectors, np.eye(3)[kinds], weights / weights.mean())
    assert classes.Head.fit(vectors, list(map(str, kinds))).scores(vectors) == pytest.approx(
        oracle.predict(vectors), abs=1e-3
    )


def write_textures(count):
    rng = np.random.default_rng(0)
    Path("photos").mkdir()
    for number in range(count):
        picture = Image.fromarray(rng.integers(0, 255, (12, 12, 3), np.uint8)).resize(
            (96, 96), Image.Resampling.BICUBIC
        )
        picture.save(f"photos/{number:02}.png")
        picture.save(f"photos/{number:02}-copy.jpg", quality=85)


def test_next_names_no_picture_that_is_labelled_or_a_near_copy_of_one(capsys):
    write_textures(20)
    Path("photos/labels.csv").write_text("path,label\n00.png,a\n01.png,b\n02.png,a\n")
    Path("photos/cut.png").write_bytes(b"cut")
    assert main(["label", "classify", "photos", "--next", "30", "--json", *flags(**SMALL)]) == 0
    chosen = json.loads(capsys.readouterr().out)["next"]
    assert sorted(Path(path).name[:2] for path in chosen) == [f"{number:02}" for number in range(3, 20)]
    assert all(Path(path).is_file() for path in chosen)
    assert not Path("out").exists()


def test_validation_takes_whole_groups_and_new_relatives_join_it():
    write_textures(20)
    held = set(surveyed(sitting()).book.validation)
    assert len(held) == 2 * len({name[:2] for name in held}) == 8
    shutil.copy(Path("photos", min(held)), "photos/late.jpg")
    assert set(surveyed(sitting(seed=5)).book.validation) == {*held, "late.jpg"}


def test_a_whole_sitting_proposes_for_all_but_the_validation_pictures():
    truth, session, stages = write_loose(30), surveyed(sitting()), []
    while (screen := session.screen())["stage"] != "end":
        for picture in screen["pictures"]:
            assert picture["scores"] == (screen["stage"] == "validate") == (picture["name"] in session.book.validation)
            assert picture["choices"][:1] == ([] if picture["scores"] or not stages else [truth[picture["name"]]])
        label(session, {picture["name"]: truth[picture["name"]] for picture in screen["pictures"]})
        stages.append(screen["stage"])
    assert in_tables() == truth
    assert 0 < stages.index("validate") < len(stages) - 2
    status = session.status()
    # Clopper and Pearson's bound for 18 of 18.
    assert status["curve"][-1] == {
        "labels": 72,
        "score": 1,
        "low": pytest.approx(0.025 ** (1 / 18)),
        "high": 1,
        "judged": 18,
    }
    assert "can stop" in status["advice"]


def test_the_advice_follows_the_last_doubling():
    def advice(*scores):
        return Progress("", [Point(10 * 2**n, score, 0, 1, 50) for n, score in enumerate(scores)]).advice()

    assert "too early" in advice(0.9)
    assert "still rising" in advice(0.8, 0.8, 0.9)
    assert "since 20 labels" in advice(0.5, 0.9, 0.9)


def test_an_audits_findings_are_accepted_or_rejected_and_stay_so():
    write_photos(Path("photos"), 8)
    Path("photos/blue/0.png").rename("photos/red/stray.png")
    shutil.copy("photos/green/1.png", "photos/green/copy.png")
    treadle.audit("classify", "photos", **TINY)
    session = sitting()
    for question, accepts in (("labelled red. Is it blue?", True), ("a near copy. Leave it out?", False)):
        finding = session.screen()["finding"]
        assert question in finding["question"]
        session.settle("one", finding["key"], accepts, session.book.revision)
    assert (in_tables()["stray.png"], in_tables()["copy.png"]) == ("blue", "green")
    assert sitting().screen()["stage"] == "end"
    session.undo("one")
    assert session.screen()["stage"] == "finding"


def test_findings_about_objects_change_only_their_object():
    write_scenes(1)
    first, second = Shape("a", (0, 0, 20, 20)), Shape("a", (50, 50, 80, 80))
    label(sitting("detect"), {"0.png": Label("done", shapes=(first, second))})
    rows = [
        "elsewhere/photos/0.png;unlabelled object;;b;1;train;100 9 120 40;",
        "0.png;wrong class;a;b;1;train;50 50 80 80;",
    ]
    Path("audit.csv").write_text("\n".join(["path;problem;label;suggested;score;split;box;copy_of", *rows]))
    session = sitting("detect", audit="audit.csv")
    while finding := session.screen().get("finding"):
        session.settle("one", finding["key"], True, session.book.revision)
    assert session.book.labels["0.png"].shapes == (first, Shape("b", second.box), Shape("b", (100, 9, 120, 40)))


@pytest.mark.parametrize("within", ["photos", "photos/images"])
@pytest.mark.parametrize("task", ["classify", "detect"])
def test_audit_takes_a_folder_without_labels(task, within):
    Path(within).mkdir(parents=True)
    write_loose(3, within)
    shutil.copy(f"{within}/001.png", f"{within}/copy.png")
    found = treadle.audit(task, "photos", **TINY)
    assert (found.samples, found.near_copies) == (10, [[f"{within}/001.png", f"{within}/copy.png"]])


def test_corrections_are_counted_once_for_each_object():
    true = [Shape("a", (left, 0, left + 10, 10)) for left in (0, 20, 40, 60)]
    right, renamed, shifted, stray = (
        true[0],
        Shape("b", true[1].box),
        Shape("a", (42.5, 0, 52.5, 10)),
        Shape("a", (0, 50, 9, 59)),
    )
    assert count_corrections([right, renamed, shifted, stray], true) == 4


class Finding:
    """A model that finds these classes and boxes in every picture."""

    def __init__(self, *objects):
        labels, boxes = zip(*objects, strict=True)
        self._found = treadle.Detection(None, list(map(list, boxes)), list(labels), [0.9] * len(objects))

    def predict(self, picture, threshold):
        return [self._found]

    def iter_predict(self, pictures, threshold):
        return (self._found for _ in pictures)


def test_an_object_that_a_model_gives_two_classes_is_proposed_once():
    write_scenes(1)
    session = sitting("detect")
    session.guide.adopt(Finding(("cat", (10, 10, 60, 60)), ("dog", (11, 10, 60, 62)), ("dog", (30, 10, 80, 60))))
    assert [(shape.label, shape.box[0]) for shape in session.shapes(0)] == [("cat", 10), ("dog", 30)]


def test_the_learnt_model_names_the_boxes_that_a_given_one_places_better():
    write_scenes(3)
    session, left, right = sitting("detect"), (10, 10, 60, 60), (100, 10, 150, 60)
    session.book.reserve(["0.png"])
    label(session, {"0.png": Label("done", shapes=(Shape("pug", left), Shape("collie", right)))})
    guide = ObjectGuide(session.book, session.survey, 0, Finding(("dog", left), ("dog", right)), None)
    guide.adopt(Finding(("collie", (112, 10, 162, 60)), ("pug", (22, 10, 72, 60))))
    assert [(shape.label, shape.box) for shape in guide.shapes(1)] == [("pug", left), ("collie", right)]


def test_a_given_models_classes_become_those_that_people_give_them():
    truth, session = write_scenes(3), sitting("detect")
    stranger = Finding(("zebra", truth["0.png"]), ("car", (150, 100, 190, 140)))
    proposer = Proposer(stranger, session.book, session.survey)
    assert [shape.label for shape in proposer.shapes(0)] == ["zebra", "car"]
    label(session, {"0.png": Label("done", shapes=(Shape("tiger", truth["0.png"]),))})
    assert [(shape.label, shape.proposed) for shape in proposer.shapes(1)] == [("tiger", True)]


@pytest.mark.parametrize("family", ["detr", "rt_detr"])
def test_a_pretrained_detector_predicts_as_its_library_does(family):
    write_scenes(1)
    folder = tiny_detectors.save(family, Path("detector"))
    (folder / "preprocessor_config.json").write_text('{"size": {"height": 64, "width": 64}, "do_normalize": false}')
    picture = Image.open("photos/0.png").resize((64, 64))
    model, pixels = treadle.load(folder, device="cpu"), torch.tensor(np.array(picture)).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        logits = transformers.AutoModelForObjectDetection.from_pretrained(folder).eval()(pixels).logits[0]
    found, scores = model.network.detect(pixels), logits.softmax(1)[:, :-1] if family == "detr" else logits.sigmoid()
    assert float(found.scores[0, 0]) == pytest.approx(float(scores.max()), abs=1e-4)
    assert model.classes[found.labels[0, 0]] == tiny_detectors.LABELS[scores.amax(0).argmax()]
    assert set(model.predict(picture, threshold=0)[0].labels) <= set(tiny_detectors.LABELS)
    assert sitting("detect", model="detector").status()["hasModel"]


def test_the_outliner_takes_and_gives_the_pictures_own_pixels():
    outliner, prompts = Outliner("", lambda row: Image.new("RGB", (3000, 1000)), torch.device("cpu")), {}

    class Sam:
        config = transformers.Sam2Config()

        def get_image_embeddings(self, pixels):
            assert pixels.shape == (1, 3, 1024, 1024)
            return []

        def __call__(self, **given):
            prompts.update(given)
            masks = -torch.ones(1, 1, 2, 256, 256)
            masks[..., 1, 64:192, 128:192] = masks[..., 1, 5, 5] = 1
            return transformers.utils.ModelOutput(pred_masks=masks, iou_scores=torch.tensor([[[0.1, 0.9]]]))

    outliner._model = Sam()
    shape = outliner.outline(0, [(1500, 250, False)], (0, 500, 750, 1000))
    assert prompts["input_points"].ravel().tolist() == pytest.approx([512, 256])
    assert prompts["input_boxes"].ravel().tolist() == pytest.approx([0, 512, 256, 1024])
    assert (len(shape.polygons), shape.box) == (1, pytest.approx((1500, 250, 2250, 750), abs=3))


@pytest.mark.slow
def test_a_detector_learns_in_the_background_and_is_scored(monkeypatch):
    monkeypatch.setattr(rounds, "MOST_STEPS", 60)
    truth, session = write_scenes(15), surveyed(sitting("detect"))
    *seen, last = session.agenda.candidates()
    names = [name for name in truth if name != session.folder.names[last]]
    label(session, {name: Label("done", shapes=(Shape("block", truth[name]),)) for name in names})
    with Background(session).running():
        wait_until(lambda: session.status()["curve"] or session.notes)
    assert not session.notes
    assert [(point["labels"], point["judged"]) for point in session.status()["curve"]] == [(11, 3)]
    assert {shape.label for row in (*seen, last) for shape in session.shapes(row)} == {"block"}
    assert session.shapes(session.folder.rows[next(iter(session.book.validation))]) == []
    assert treadle.check("detect", "out", **TINY).splits == {"train": 11, "val": 3}


def test_a_person_who_outruns_the_survey_gets_short_screens():
    truth, session = write_loose(per_class=40), sitting()
    session.agenda.divide(0)
    names = [session.folder.names[row] for row in session.agenda.candidates()[:60]]
    label(session, {name: truth[name] for name in [*names, *session.book.validation]})
    assert len(session.screen()["pictures"]) == 12
    assert len(surveyed(session).screen()["pictures"]) == 30
