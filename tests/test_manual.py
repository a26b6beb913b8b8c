"""The manual's commands work, and its links lead somewhere."""

import csv
import json
import re
import runpy
import shlex
import signal
from pathlib import Path

import av
import httpx
import pytest
from playwright.sync_api import expect

from tests.browser import chromium, needs_chromium, watched_page
from tests.support import ROOT, TREADLE, finish, started
from treadle.cli.main import main

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Tests have no pretrained weights, and little time.
SMALL = ["--backbone", "test_resnet", "--no-pretrained", "--device", "cpu"]
SHORT = {"detect": ["--size", "96x64", "--max-detections", "10", "--epochs", "2"], "classify": ["--size", "32"]}


def commands(guide):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/guides" / guide).read_text("utf-8"), re.S | re.M)
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]


@pytest.fixture
def follow(monkeypatch):
    def run_commands(*lines):
        for program, *words in lines:
            if program == "python":
                monkeypatch.setattr("sys.argv", words)
                runpy.run_path(str(ROOT / words[0]), run_name="__main__")
            else:
                small = [*SMALL, *SHORT.get(words[1], ())] if words[0] in ("audit", "train") else []
                assert (program, main([*words, *small])) == ("treadle", 0), words

    return run_commands


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@needs_chromium
def test_the_guide_to_labelling(follow):
    pictures, (_, *labelling), *rest = commands("labelling.md")
    follow(pictures)
    with started([*TREADLE, *labelling, *SMALL, "--no-browser"]) as server:
        with chromium() as browser, watched_page(browser, server.stdout.readline().strip()) as page:
            page.fill("#answer", "zero, one, four, seven")
            page.keyboard.press("Enter")
            expect(page.locator(".class")).to_have_count(4, timeout=30_000)
            expect(page.locator(".tile")).to_have_count(12, timeout=30_000)
            for key in [*"123412341234", "Enter", "q"]:
                page.keyboard.press(key)
                expect(page.locator("#saved")).to_have_text("Saved", timeout=30_000)
                expect(page.locator("body")).to_have_attribute("aria-busy", "false", timeout=30_000)
            expect(page.locator("main")).to_contain_text(shlex.join(rest[0]), timeout=30_000)
        server.send_signal(signal.SIGINT)
        assert "12 pictures labelled" in finish(server).stderr
    follow(*rest)
    assert len(rows_of("sorted/predictions.csv")) == 300


@pytest.mark.slow
def test_the_guide_to_inspecting(follow):
    follow(*commands("inspecting.md"))
    assert len(Path("inspected/predictions.jsonl").read_text().splitlines()) == 4
    assert Path("inspected/3.heat.jpg").exists()


@pytest.mark.slow
def test_the_guides_to_counting_and_deploying(follow, capsys):
    follow(*commands("counting.md"))
    copies = {Path(row["path"]).stem for row in rows_of("runs/detect-photos/audit.csv") if row["copy_of"]}
    assert copies == {"train000", "train001", "train002"}
    assert json.loads(Path("runs/detect-photos/run.json").read_text())["sizes"]["train"] <= 297
    counted = sum(int(row[digit]) for row in rows_of("counts/predictions.csv") for digit in "0123456789")
    assert counted == len(rows_of("counts/objects.csv"))
    assert Path("passed/events.csv").exists()
    with av.open("passed/clip.predicted.mp4") as drawn:
        assert len(list(drawn.decode(video=0))) == 48

    *steps, (_, *serving), (*_, picture, address) = commands("deploying.md")
    follow(*steps)
    by_the_example = json.loads(capsys.readouterr().out.splitlines()[-1])
    with started([*TREADLE, *serving, "--port", "0"]) as server:
        address = address.replace("http://127.0.0.1:8000", server.stdout.readline().strip().rstrip("/"))
        served = httpx.post(address, content=Path(picture.removeprefix("@")).read_bytes(), timeout=30).json()
    assert served["labels"] == by_the_example["labels"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    assert page == PAGES[0] or f"({page.relative_to(ROOT)}" in PAGES[0].read_text("utf-8"), "the README omits it"
