"""Each flow of the labelling page, in Chromium."""

import errno
import json
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

import treadle
from tests.browser import chromium, needs_chromium, serving, watched_page
from tests.labelling.support import SMALL, in_tables, sitting, surveyed, write_loose, write_scenes
from tests.support import TINY, TREADLE, finish, flags, started, write_photos
from treadle.labelling.labels import Shape
from treadle.web import labelling

pytestmark = [needs_chromium, pytest.mark.xdist_group("labelling page")]
expect.set_options(timeout=30_000)

HOSTILE = "<img src=x onerror=alert(1)>"
TOKEN = "token-of-the-test"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def opened(browser):
    def open_page(session, **settings):
        address = stack.enter_context(serving(labelling.application(session, TOKEN), TOKEN))
        return idle(stack.enter_context(watched_page(browser, address, **settings)))

    with ExitStack() as stack:
        yield open_page


def idle(page):
    expect(page.locator("#saved")).to_have_text("Saved")
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        idle(page)


def answer(page, text):
    page.fill("#answer", text)
    press(page, "Enter")


def shown(page):
    tiles = page.locator(".tile").evaluate_all("tiles => tiles.map(tile => [tile.title, tile.innerText.trim()])")
    return dict(tiles)


def with_classes(session, *names):
    session.book.add_classes("", list(names))
    return session


def test_a_folder_is_labelled_from_the_first_screen_to_the_command(opened):
    truth = write_loose()
    page = opened(surveyed(sitting()))
    answer(page, "blue, green, red")
    expect(page.locator(".class")).to_have_count(3)
    keys = 0
    while tiles := shown(page):
        for name, proposed in tiles.items():
            if proposed != truth[name]:
                page.locator(f'.tile[title="{name}"]').hover()
                press(page, str(["blue", "green", "red"].index(truth[name]) + 1))
                keys += 1
        assert page.evaluate("document.querySelector('main').scrollHeight <= innerHeight")
        press(page, "Enter")
    assert in_tables() == truth
    assert keys == 12 + 7, "only the first screen and validation have no proposals"
    expect(page.locator("main")).to_contain_text("treadle train classify out")
    expect(page.locator("#score")).to_contain_text("accuracy 1.00")


def test_the_grids_actions_are_saved_and_undone_through_a_reload(opened):
    write_loose()
    Path("photos/000.png").rename(f"photos/{HOSTILE}.png")
    page = opened(with_classes(surveyed(sitting()), HOSTILE, "b"), color_scheme="dark")
    names = list(shown(page))
    press(page, "ArrowRight", "ArrowRight", "Shift+Digit1", "2", "s", "x")
    assert in_tables() == dict.fromkeys(names[:3], HOSTILE) | {names[3]: "b"}
    assert list(shown(page).values())[3:7] == ["b", "skipped", "unusable", "?"]
    page.locator(".tile").first.click()
    idle(page)
    assert in_tables()[names[0]] == "b"
    press(page, "r")
    answer(page, "b")
    answer(page, HOSTILE)
    expect(page.locator(".class")).to_have_count(1)
    assert set(in_tables().values()) == {HOSTILE}
    assert page.locator("img[src=x]").count() == 0
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 24, 28)"
    page.reload()
    press(idle(page), *"zzzzz")
    assert in_tables() == dict.fromkeys(names[:3], HOSTILE)
    press(page, "l")
    assert shown(page) == in_tables()
    press(page, "z", "z")
    expect(page.locator("#alert")).to_have_text("There is nothing to undo.")
    assert not in_tables()


def test_a_second_tab_is_told_of_a_conflict(opened):
    write_loose()
    session = with_classes(surveyed(sitting()), "a", "b")
    first, second = opened(session), opened(session)
    press(first, "1")
    press(second, "2")
    expect(second.locator("#alert")).to_contain_text("changed in another tab")
    assert list(in_tables().values()) == ["a"]


def test_a_label_is_not_called_saved_until_the_disk_has_room(opened, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_loose()
    page = opened(with_classes(surveyed(sitting()), "a"))
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fail)
        page.keyboard.press("1")
        expect(page.locator("#saved")).to_contain_text("No space left")
        assert not in_tables()
    idle(page)
    assert list(in_tables().values()) == ["a"]


def test_findings_are_settled_with_a_key(opened):
    write_photos(Path("photos"), 8)
    Path("photos/blue/0.png").rename("photos/red/stray.png")
    shutil.copy("photos/green/1.png", "photos/green/copy.png")
    treadle.audit("classify", "photos", **TINY)
    page = opened(sitting())
    expect(page.locator("h1")).to_contain_text("Is it blue?")
    press(page, "n", "z", "y")
    expect(page.locator("figure")).to_have_count(2)
    press(page, "y")
    assert in_tables()["stray.png"] == "blue"
    assert len(Path("out/train.csv").read_text().splitlines()) == 1 + 25 - 1


def on_screen(page, x, y):
    script = "([x, y]) => new DOMPoint(x, y).matrixTransform(document.querySelector('.canvas').getScreenCTM()).toJSON()"
    point = page.evaluate(script, [x, y])
    return point["x"], point["y"]


def drag(page, start, end, button="left"):
    page.mouse.move(*on_screen(page, *start))
    target = on_screen(page, *end)
    page.mouse.down(button=button)
    page.mouse.move(*target, steps=3)
    page.mouse.up(button=button)
    idle(page)


def click(page, *points):
    for point in points:
        page.mouse.click(*on_screen(page, *point))
        idle(page)


def annotations():
    path = Path("out/annotations/instances_train.json")
    return json.loads(path.read_text())["annotations"] if path.exists() else []


def test_boxes_are_accepted_drawn_moved_resized_and_deleted(opened, monkeypatch):
    write_scenes(3)
    session = with_classes(sitting("detect"), "a", "b")
    proposals = [Shape("a", (10, 10, 50, 50), proposed=True), Shape("a", (150, 10, 190, 50), proposed=True)]
    monkeypatch.setattr(session.guide, "shapes", lambda row: proposals)
    page = opened(session)
    expect(page.locator(".proposed")).to_have_count(2)
    click(page, (170, 30))
    press(page, "Delete")
    page.mouse.move(*on_screen(page, 100, 100))
    page.mouse.wheel(0, -100)
    drag(page, (100, 100), (90, 90), "right")
    drag(page, (60, 70), (100, 100))
    drag(page, (80, 85), (90, 90))
    drag(page, (110, 105), (130, 120))
    press(page, "2")
    page.reload()
    expect(idle(page).locator(".shape")).to_have_count(2)
    assert not annotations(), "a draft is no label"
    press(page, "Enter")
    assert [(entry["category_id"], entry["bbox"]) for entry in annotations()] == [
        (1, [10, 10, 40, 40]),
        (2, pytest.approx([70, 75, 60, 45], abs=0.6)),
    ]
    press(page, "e", "s")
    assert (len(annotations()), len(list(Path("out/images/train").iterdir()))) == (2, 2)
    expect(page.locator("main")).to_contain_text("treadle train detect out")
    press(page, "z", "z", "z")
    assert not annotations()
    expect(page.locator(".shape")).to_have_count(2)


def test_a_box_needs_no_pointer(opened):
    write_scenes(1)
    page = opened(with_classes(sitting("detect"), "a"))
    press(page, "Enter")
    expect(page.locator("#alert")).not_to_be_empty()
    press(page, "b", "ArrowLeft", "Shift+ArrowDown", "Enter")
    ((left, _, width, height),) = (entry["bbox"] for entry in annotations())
    assert left + width / 2 < 100
    assert (width, height > 0.2 * 162) == (pytest.approx(0.2 * 212, abs=0.1), True)


def test_polygons_are_drawn_and_edited_without_an_outliner(opened):
    write_scenes(1)
    page = opened(with_classes(sitting("instance"), "a"))
    click(page, (20, 20), (120, 20), (120, 100), (20, 100), (20, 20))
    drag(page, (120, 100), (150, 130))
    page.mouse.dblclick(*on_screen(page, 70, 25))
    page.keyboard.down("Alt")
    click(page, (20, 100))
    page.keyboard.up("Alt")
    press(page, "Enter")
    assert annotations()[0]["segmentation"] == [pytest.approx([20, 20, 70, 25, 120, 20, 150, 130], abs=0.6)]


def test_a_click_gives_an_outline_that_further_clicks_refine(opened):
    class Outliner:
        def outline(self, row, clicks, box):
            asked.append([(round(x), round(y), is_on) for x, y, is_on in clicks])
            return Shape("", (10, 10, 40 * len(clicks), 50), ((10, 10, 40 * len(clicks), 10, 10, 50),))

    write_scenes(1)
    session, asked = with_classes(sitting("instance"), "a"), []
    session.guide.outliner = Outliner()
    page = opened(session)
    click(page, (20, 20))
    expect(page.locator(".click")).to_have_count(1)
    for number, (key, point) in enumerate([("Shift", (100, 90)), ("Alt", (150, 90))], 2):
        page.keyboard.down(key)
        click(page, point)
        page.keyboard.up(key)
        expect(page.locator(".click")).to_have_count(number)
    press(page, "Enter")
    assert asked[-1] == [(20, 20, True), (100, 90, True), (150, 90, False)]
    assert [entry["bbox"] for entry in annotations()] == [[10, 10, 110, 40]]


def test_only_the_page_itself_is_answered():
    write_loose(1)
    Path("photos/secret.txt").write_text("secret")
    with serving(labelling.application(sitting(), TOKEN)) as address, httpx.Client(base_url=address) as client:
        assert {client.get(path).status_code for path in ("", "picture/0", "picture/0?token=x")} == {401}
        assert client.post("api/status", json={}).status_code == 401
        client.params = {"token": TOKEN}
        assert client.get("picture/0").headers["content-type"] == "image/jpeg"
        assert client.get("picture/0", headers={"Host": "other.example"}).status_code == 403
        assert client.post("api/status", json={}, headers={"Origin": "http://other.example"}).status_code == 403
        paths = "picture/3", "picture/secret.txt", "static/%2e%2e/guard.py"
        assert {client.get(path).status_code for path in paths} == {404}
        for labels in ({"0": {"state": "done"}}, {"0": {"state": "lost"}}, {"0": {"state": "done", "label": "N/A"}}):
            assert client.post("api/label", json={"tab": "a", "labels": labels}).status_code == 400
    assert not in_tables()


@pytest.mark.slow
def test_the_command_loses_nothing_to_a_kill_and_ends_with_the_next_one(browser):
    write_loose()
    command = [*TREADLE, "label", "classify", "photos", "--classes", "a,b", "--no-browser", *flags(**SMALL)]
    with started(command) as process, watched_page(browser, process.stdout.readline().strip()) as page:
        press(idle(page), "1", "2")
        with started(command) as second:
            assert "Another run is using out" in finish(second).stderr
        process.kill()
    assert sorted(in_tables().values()) == ["a", "b"]
    with started(command) as process, watched_page(browser, process.stdout.readline().strip()) as page:
        expect(page.locator("#count")).to_have_text("2 of 36 labelled")
        process.send_signal(signal.SIGINT)
        ended = finish(process)
    assert (ended.returncode, ended.stderr.splitlines()[-1]) == (
        0,
        "2 pictures labelled. Next: treadle train classify out",
    )
