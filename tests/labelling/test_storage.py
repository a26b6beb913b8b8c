"""Labels are the user's work."""

import errno
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pycocotools.coco import COCO

import treadle
from tests.labelling.support import in_tables, label, sitting, surveyed, write_loose, write_scenes
from tests.support import ROOT, TINY, write_photos
from treadle import UserError
from treadle.labelling.book import ConflictError
from treadle.labelling.labels import Label, Shape

JOURNAL = Path("out/.treadle-labels.jsonl")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def with_box(box, state="done", name="block", **more):
    return Label(state, shapes=(Shape(name, box, **more),))


def test_train_takes_the_tables_with_the_pages_own_validation_pictures():
    truth = write_loose()
    before, session = contents("photos"), surveyed(sitting())
    names = {"red": "=1+1", "green": 'a, "b"', "blue": "猫"}
    label(session, {name: names[kind] for name, kind in truth.items()})
    found = treadle.check("classify", "out", **TINY)
    assert found.splits == {"train": 29, "val": 7}
    assert not found.held_out
    assert set(found.classes["train"]) == set(names.values())
    assert in_tables("val").keys() == session.book.validation.keys() == sitting().book.validation.keys()
    assert Path(found.sheet).parent.name == "classify-out"
    assert contents("photos") == before


def test_a_class_that_only_validation_has_does_not_stop_training():
    truth = write_loose()
    session = surveyed(sitting())
    label(session, truth | {next(iter(session.book.validation)): "rare"})
    assert treadle.check("classify", "out", **TINY).classes["train"]["rare"] == 1


@pytest.mark.parametrize("task", ["detect", "instance"])
def test_only_finished_pictures_are_in_the_coco_file(task):
    truth, session = write_scenes(), sitting(task)
    unaccepted = with_box(truth["2.png"], "draft", proposed=True)
    labels = {"0.png": with_box(truth["0.png"]), "1.png": Label("done"), "2.png": unaccepted, "3.png": Label("skipped")}
    label(session, labels | {"4.png": with_box(truth["4.png"], "unusable")})
    coco = COCO("out/annotations/instances_train.json")
    assert [image["file_name"] for image in coco.imgs.values()] == ["0.png", "1.png"]
    (annotation,) = coco.anns.values()
    assert annotation["bbox"] == [*truth["0.png"][:2], 80, 60]
    assert task == "detect" or coco.annToMask(annotation).sum() == 80 * 60
    assert treadle.check(task, "out", **TINY, val_fraction=0).splits["train"] == 2
    session.undo("one")
    assert not list(Path("out").rglob("[!.]*.*"))


def test_a_turned_photo_is_labelled_and_stored_upright():
    Path("photos").mkdir()
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (80, 40)).save("photos/a.jpg", exif=exif)
    session = sitting("detect")
    assert session.screen()["pictures"][0]["size"] == (40, 80) == session.picture(0).size
    label(session, {"a.jpg": with_box((-5, 50, 30, 99))})
    assert COCO("out/annotations/instances_train.json").anns[1]["bbox"] == [0, 50, 30, 30]
    assert Image.open("out/images/train/a.jpg").size == (40, 80)


ACTIONS = st.one_of(
    st.tuples(st.just("label"), st.integers(0, 2), st.sampled_from(["ant", "bee", "cat"])),
    st.tuples(st.just("rename"), st.integers(0, 2), st.sampled_from(["ant", "bee", "dog"])),
    st.tuples(st.sampled_from(["undo", "restart"]), st.just(0), st.just("")),
)


@settings(suppress_health_check=list(HealthCheck), max_examples=15)
@given(st.lists(ACTIONS, max_size=10))
def test_any_run_of_actions_ends_as_a_list_of_states_would(actions):
    write_loose(1)
    shutil.rmtree("out", ignore_errors=True)
    session, states = sitting(), [{}]
    for action, number, name in actions:
        picture, now = f"{number:03}.png", states[-1]
        if action == "label" and now.get(picture) != name:
            label(session, {picture: name})
            states.append(now | {picture: name})
        elif action == "rename" and now.get(picture, name) != name:
            session.book.rename_class("one", now[picture], name)
            session.write()
            states.append({other: name if kind == now[picture] else kind for other, kind in now.items()})
        elif action == "undo":
            assert (session.undo("one") is None) == (len(states) == 1)
            states = states[:-1] or states
        elif action == "restart":
            session = sitting()
        assert in_tables() == states[-1]
        assert set(states[-1].values()) <= set(session.book.classes)


def test_a_line_that_a_kill_cut_short_costs_no_other_label():
    write_loose(1)
    label(sitting(), {"000.png": "ant"})
    JOURNAL.write_bytes(JOURNAL.read_bytes() + b'{"tab":"one","labels":{"001.p')
    label(sitting(), {"002.png": "bee"})
    assert {name: kept.label for name, kept in sitting().book.labels.items()} == {"000.png": "ant", "002.png": "bee"}


@pytest.mark.parametrize("writes_that_work", [0, 1])
def test_a_full_disk_is_told_and_the_action_can_be_sent_again(writes_that_work, monkeypatch):
    write_loose(1)
    session, allowed = sitting(), [None] * writes_that_work
    label(session, {"000.png": "ant"})

    def sync(descriptor):
        if not allowed:
            raise OSError(errno.ENOSPC, "No space left on device")
        allowed.pop()

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", sync)
        with pytest.raises(UserError, match="No space left"):
            label(session, {"001.png": "bee"})
    assert in_tables() == {"000.png": "ant"}
    label(session, {"001.png": "bee"})
    assert in_tables() == {"000.png": "ant", "001.png": "bee"}
    assert sitting().undo("one")["pictures"][0]["name"] == "001.png"
    assert in_tables() == {"000.png": "ant"}


def test_a_second_tab_neither_overwrites_nor_undoes_the_first():
    write_loose(1)
    session = sitting()
    label(session, {"000.png": "ant"})
    with pytest.raises(ConflictError, match="another tab"):
        session.label("two", {0: Label("done", "bee"), 1: Label("done", "bee")}, seen=0)
    assert session.undo("two") is None
    label(session, {"000.png": "cat"}, "two")
    with pytest.raises(ConflictError, match="cannot be undone"):
        session.undo("one")
    assert in_tables() == {"000.png": "cat"}


def test_a_table_that_was_edited_elsewhere_is_not_replaced():
    write_loose(1)
    label(session := sitting(), {"000.png": "ant"})
    (table := Path("out/train.csv")).write_bytes(edited := table.read_bytes().replace(b"ant", b"aunt"))
    with pytest.raises(UserError, match="did not write it"):
        label(session, {"001.png": "bee"})
    with pytest.raises(UserError, match="changed outside"), sitting().claimed():
        pass
    assert table.read_bytes() == edited
    assert [kept.label for kept in sitting(folder="out", out="further").book.labels.values()] == ["aunt"]


def test_labels_follow_a_moved_folder_and_refuse_another():
    write_loose(1)
    label(sitting(), {"000.png": "ant"})
    shutil.copytree("photos", "moved")
    assert sitting(folder="moved").book.labels["000.png"].label == "ant"
    shutil.copy("photos/001.png", "moved/000.png")
    with pytest.raises(UserError, match="labels of other pictures"):
        sitting(folder="moved")
    with pytest.raises(UserError, match="has labels for classify"):
        sitting("detect")
    with pytest.raises(UserError, match="holds the pictures"):
        sitting(out="photos")


def test_an_out_inside_the_folder_is_not_read_back():
    write_scenes(3)
    label(sitting("detect", out="photos/labels"), {"0.png": with_box((1, 1, 9, 9))})
    folder = sitting("detect", out="photos/labels").folder
    assert (folder.names, folder.labels) == (["0.png", "1.png", "2.png"], {})


def test_partly_labelled_folders_keep_their_labels_and_the_rest_is_open():
    write_photos(Path("photos"), 2)
    write_loose(4)
    write_loose(1, "photos/unlabeled")
    session = sitting()
    assert (session.book.classes, len(session.book.labels)) == (["blue", "green", "red"], 6)
    assert len(session.agenda.candidates()) == 15
    assert not sitting(layout="unlabelled").book.labels


def test_a_listed_picture_without_objects_is_not_taken_for_background():
    write_scenes(3)
    images = [{"id": number, "file_name": f"{number}.png"} for number in range(2)]
    annotations = [{"image_id": 0, "category_id": 7, "bbox": [1, 2, 30, 40]}]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 7, "name": "block"}]}
    Path("photos/labels.json").write_text(json.dumps(content))
    assert sitting("detect").book.labels == {"0.png": Label("done", "", (Shape("block", (1, 2, 31, 42)),), (200, 150))}
    assert list(sitting("detect", unannotated="background").book.labels) == ["0.png", "1.png"]


@pytest.mark.parametrize("release", sorted(ROOT.glob("tests/frozen/*/labels")), ids=lambda path: path.parent.name)
@pytest.mark.parametrize("task", ["classify", "instance"])
def test_a_releases_labels_open_whole(release, task):
    shutil.copytree(release.parent / "photos", "photos")
    shutil.copytree(release / task, "out")
    stored = {path: content for path, content in contents("out").items() if not path.name.startswith(".")}
    for path in stored:
        path.unlink()
    session = sitting(task, layout="unlabelled")
    session.write()
    assert stored
    assert {path: path.read_bytes() for path in stored} == stored
    assert {kept.state for kept in session.book.labels.values()} == {"done", "skipped", "unusable"}
    JOURNAL.write_text(JOURNAL.read_text().replace('"format_version":1', '"format_version":99'))
    with pytest.raises(UserError, match="Upgrade Treadle"):
        sitting(task)
