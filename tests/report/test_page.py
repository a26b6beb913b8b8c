"""The report, as Chromium shows it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import treadle
from tests.browser import chromium, needs_chromium
from tests.support import COLOURS, TINY, CrashAt, train, write_photos
from treadle.cli.main import main
from treadle.report import charts, figures

HOSTILE = "<img src=x onerror=alert(1)> $a_{ & 猫"
PHONE_WIDTH = 360

pytestmark = [
    needs_chromium,
    pytest.mark.xdist_group("page"),
]


@pytest.fixture(autouse=True)
def with_charts(drawn_charts, monkeypatch):
    monkeypatch.setattr(charts, "svg", drawn_charts)


@pytest.fixture
def opened():
    """Opens a file, and checks that it stands alone, shows all its pictures, and fits the window."""

    def open_page(path):
        page, requests = browser.new_page(viewport={"width": 1100, "height": 800}, offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(path).resolve().as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.evaluate("document.images.length > 0 && [...document.images].every(image => image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 1100
        page.set_viewport_size({"width": PHONE_WIDTH, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
        page.set_viewport_size({"width": 1100, "height": 800})
        return page

    with chromium() as browser:
        yield open_page


def test_a_run_ends_with_its_report_in_which_names_stay_text(opened):
    write_photos(Path("data"), 5, classes={HOSTILE: COLOURS["red"], "alike": COLOURS["red"]})
    Path("data/alike/<b>cut.png").write_bytes(b"cut")
    page = opened(train("data").folder / "report.html")
    assert page.inner_text(".lead").startswith("top1")
    assert page.inner_text(".advice").endswith(".")
    assert not page.is_visible("details table")
    page.click("summary")
    text = page.inner_text("body")
    assert all(words in text for words in ("macro_f1", "samples a second", "<b>cut.png", "test_resnet"))
    assert all(words in page.inner_text(".scores") for words in ("95% interval", "likeliest class"))
    assert "top5" not in text
    assert page.locator("h2").all_inner_texts()[:2] == ["Results", "Curves"]
    assert page.locator(".matrix th", has_text=HOSTILE).count() == 2
    assert HOSTILE in page.inner_text(".tiles")
    assert page.locator("b, script, img[src=x]").count() == 0
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 800})
    name, heading = (page.locator(".scrolls th", has_text=text).first.bounding_box() for text in ("alike", "precision"))
    assert max(name["height"], heading["height"]) < 30, "a word is broken over lines"


def test_unfinished_runs_are_reported_and_compared_by_what_differs(photos, opened, capsys):
    with pytest.raises(ZeroDivisionError):
        train(photos, epochs=4, save_every=3, out="killed", extensions=[CrashAt(7)])
    train(photos, epochs=4, save_every=3, lr=0.005, out="done")
    assert main(["report", "killed"]) == main(["report", "killed", "done"]) == 0
    printed = capsys.readouterr().out.splitlines()
    alone, together = opened(printed[0]), opened(printed[-1])
    assert "needs two finished runs" in together.inner_text(".remark")
    assert "has not finished" in alone.inner_text(".advice")
    alone.click("summary")
    assert all(words in alone.inner_text("body") for words in ("6 of 12", "Confusion"))
    assert together.locator(".row").last.locator("tr th:first-child").all_inner_texts() == ["", "lr"]
    assert together.locator(".legend").first.inner_text().split() == ["killed", "done"]
    assert main(["report", "photos"]) == 2


def test_an_audit_shows_its_findings_side_by_side(opened):
    data = write_photos(Path("data"), 8, classes={HOSTILE: COLOURS["red"], "blue": COLOURS["blue"]})
    (data / "blue/0.png").rename(data / HOSTILE / f"{'long' * 40}.png")
    shutil.copy(data / "blue/1.png", data / "blue/<b>copy.png")
    page = opened(treadle.audit("classify", data, **TINY).page)
    wrong, copied = page.locator(".card").all()
    assert all(words in wrong.inner_text() for words in ("perhaps blue", HOSTILE, "longlong"))
    assert "<b>copy.png" in copied.inner_text()
    assert page.locator("b, script, img[src=x]").count() == 0
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 800})
    left, right = (own.bounding_box() for own in wrong.locator("img").all())
    assert (left["y"], left["width"] > 120) == (right["y"], True)


def test_an_audit_leads_to_all_of_its_findings(opened, monkeypatch):
    monkeypatch.setattr("treadle.inspection.findings.MOST_CARDS", 2)
    data = write_photos(Path("data"), 5)
    for path in data.glob("red/*"):
        shutil.copy(path, path.with_stem(f"copy-{path.stem}"))
    page, seen = opened(treadle.audit("classify", data, **TINY).page), set()
    for number in "231":
        page.get_by_role("link", name=number, exact=True).first.click()
        page.wait_for_load_state()
        seen |= set(re.findall(r"copy-\d", page.inner_text("body")))
    assert len(seen) == 5


def test_a_thousand_classes_stay_readable(photos, opened):
    run, rng = train(photos, steps=1), np.random.default_rng(0)
    classes = [f"a class with a rather long name, number {number}" for number in range(1000)]
    labels = np.r_[rng.integers(1000, size=5000), [700] * 9]
    guesses = np.r_[np.where(rng.random(5000) < 0.3, rng.integers(1000, size=5000), labels[:5000]), [20] * 9]
    table = figures.per_class({name: {"f1": rng.random(), "samples": 5} for name in classes})
    figures.save(run.folder, "validation", [table, figures.confusion(labels, guesses, classes, "Confusion")])
    assert main(["report", "run"]) == 0
    page = opened("run/report.html")
    assert page.locator("table.matrix tr").count() == 25
    assert (
        "9" in page.locator("table.matrix tr", has=page.locator("td"), has_text="number 700").last.inner_text().split()
    )
    assert page.locator("meter").count() == 1000
    assert page.evaluate("document.documentElement.scrollHeight") < 4000
