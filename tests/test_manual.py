"""The manual's commands work, and its links lead somewhere."""

import csv
import json
import re
import runpy
import shlex
from pathlib import Path

import av
import pytest

from tests.support import ROOT
from treadle.cli.main import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Tests have no pretrained weights, and little time.
SMALL = ["--backbone", "test_resnet", "--no-pretrained", "--size", "96x64", "--max-detections", "10", "--device", "cpu"]
EPOCHS = {"15": "1", "30": "2"}


def commands(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]


@pytest.mark.slow
def test_the_walkthrough_works_as_written(monkeypatch, capsys):
    for program, *words in commands(ROOT / "docs/walkthrough.md"):
        if program == "python":
            monkeypatch.setattr("sys.argv", words)
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
        else:
            small = SMALL if words[0] in ("check", "audit", "train") else []
            assert (program, main([*(EPOCHS.get(word, word) for word in words), *small])) == ("treadle", 0), words

    assert "boxes" in json.loads(capsys.readouterr().out.splitlines()[-1])
    with Path("runs/detect-photos/audit.csv").open(encoding="utf-8-sig", newline="") as file:
        copies = {Path(row["path"]).stem for row in csv.DictReader(file) if row["copy_of"]}
    assert copies == {"train000", "train001", "train002"}
    assert json.loads(Path("runs/detect-photos/run.json").read_text())["sizes"]["train"] <= 297
    assert "Choosing a threshold" in Path("runs/detect-photos/report.html").read_text("utf-8")
    assert Path("runs/labels/audit.html").exists()
    with av.open("drawn/clip.predicted.mp4") as drawn:
        assert len(list(drawn.decode(video=0))) == len(Path("drawn/predictions.jsonl").read_text().splitlines()) == 48


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    assert page.name == "README.md" or f"(docs/{page.name}" in PAGES[0].read_text("utf-8"), "the README omits it"
