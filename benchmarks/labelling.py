"""Labels a dataset with its true labels standing in for the person.

python benchmarks/labelling.py order DATA     labels needed in the chosen order and at random, for class folders
python benchmarks/labelling.py keys DATA      keys and clicks for each picture, for class folders
python benchmarks/labelling.py boxes DATA     boxes to draw or correct after the first 30 pictures
python benchmarks/labelling.py waits FOLDER   seconds until the page shows things
"""

import argparse
import logging
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path

import numpy as np
import torch

from treadle.config.pages import LabelOptions
from treadle.inference.model import Model
from treadle.jobkit import foundation, linear_probe
from treadle.labelling.folder import TRAIN
from treadle.labelling.labels import Label
from treadle.labelling.objects import count_corrections
from treadle.labelling.rounds import Rounds
from treadle.labelling.session import Session

WITHIN, AT_ONCE, FIRST_PICTURES = 0.03, 6, 30


def sitting(task, data, seed, divides=True, **options):
    out = tempfile.mkdtemp(dir=SCRATCH)
    session = Session(task, data, LabelOptions.parse({"layout": "unlabelled", "out": out, "seed": seed} | options))
    for rows in session.survey.batches():
        session.survey.compute(rows)
    session.survey.finish()
    session.agenda.divide(seed) if divides else session.survey.find_groups()
    return session


def order(data, seeds):
    """Judges by the head that a frozen run fits, on DATA/val. The chosen pictures come from DATA/train."""
    needs = {"chosen": [], "random": []}
    for seed in seeds:
        session = sitting("classify", data, seed, divides=False)
        names, features = session.folder.names, torch.from_numpy(session.survey._features)
        classes, numbers = np.unique([Path(name).parent.name for name in names], return_inverse=True)
        is_val = np.array([name.startswith("val/") for name in names])
        session.book.reserve([name for name in names if name.startswith("val/")])

        def score(rows, features=features, numbers=numbers, is_val=is_val, classes=classes):
            fit = linear_probe.fit(features[rows, None], torch.eye(len(classes))[numbers[rows]], "class")
            return ((features[is_val] @ fit.weight.T + fit.bias).argmax(1).numpy() == numbers[is_val]).mean()

        pool = np.flatnonzero(~is_val)
        aim, shuffled = score(pool) - WITHIN, np.random.default_rng(seed).permutation(pool)
        for way, rows in (("chosen", np.empty(0, int)), ("random", np.empty(0, int))):
            while not len(rows) or score(rows) < aim:
                number = max(AT_ONCE, len(rows) // 6)
                if way == "random":
                    rows = shuffled[: len(rows) + number]
                    continue
                more = session.agenda.choose(session.agenda.candidates(), number)
                session.book.record("", {names[row]: Label("done", str(classes[numbers[row]])) for row in more}, 0)
                rows = np.concatenate([rows, more])
            needs[way].append(len(rows))
    print(f"To {aim:.3f}: {needs}, a share of {np.mean(needs['chosen']) / np.mean(needs['random']):.2f}")


def keys(data, seeds):
    """Counts Enter, and a digit for each correction or, where nothing is proposed, for each run of one class."""
    for seed in seeds:
        session, pressed = sitting("classify", data, seed), 0
        while (screen := session.screen())["pictures"] or (screen := session.screen("copies"))["pictures"]:
            truth = {picture["row"]: Path(picture["name"]).parent.name for picture in screen["pictures"]}
            proposed = [picture for picture in screen["pictures"] if picture["choices"]]
            bare = [truth[picture["row"]] for picture in screen["pictures"] if not picture["choices"]]
            pressed += 1 + sum(picture["choices"][0] != truth[picture["row"]] for picture in proposed)
            pressed += len(list(groupby(bare)))
            session.label("tab", {row: Label("done", name) for row, name in truth.items()}, screen["revision"])
        done = session.status()["done"]
        print(f"Seed {seed}: {pressed} keys for {done} pictures, {pressed / done:.3f} each")


def boxes(data, seeds, pictures, **options):
    """The person waits for each round of learning, as one who takes some seconds for each picture about does."""
    truth = Session("detect", data, LabelOptions.parse({"out": SCRATCH / "unused"})).folder.labels
    for seed in seeds:
        session, corrections, objects = sitting("detect", data, seed, **options), 0, 0
        rounds = Rounds("detect", session.out, {"backbone": foundation.BACKBONE, "tune_backbone": "none", "seed": seed})
        for number in range(pictures):
            if not session.agenda.ahead:
                session.agenda.ahead = session.agenda.choose(session.agenda.candidates(), 4).tolist()
            (picture,) = session.screen()["pictures"]
            true = truth[picture["name"]]
            if number >= FIRST_PICTURES and not picture["scores"]:
                corrections += count_corrections(session.shapes(picture["row"]), true.shapes)
                objects += len(true.shapes)
            elif not picture["scores"]:
                session.shapes(picture["row"])
            session.label("tab", {picture["row"]: true}, session.book.revision)
            session.agenda.ahead = [row for row in session.agenda.ahead if row != picture["row"]]
            if rounds.is_due(done := len(session.book.done()[TRAIN])) and number < pictures - 5:
                rounds.take_snapshot()
                rounds.learn(done, session.writer.path_of("val").exists())
                session.guide.adopt(Model(rounds.model))
        print(f"Seed {seed}: {corrections} corrections for {objects} objects, {corrections / objects:.2f} each")
        print([(point.labels, round(point.score, 2)) for point in rounds.progress.curve])


def waits(folder, seeds):
    """Times the real page: from the command, and then over ten screens once all features are there."""
    from playwright.sync_api import expect, sync_playwright

    command = [sys.executable, "-m", "treadle", "label", "classify", folder, "--layout", "unlabelled", "--no-browser"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began, actions, screens = time.perf_counter(), [], []
        more = ["--classes", "a,b,c", "--out", SCRATCH / "labels"]
        with subprocess.Popen([*command, *more], stdout=subprocess.PIPE, text=True) as process:
            page.goto(process.stdout.readline())
            page.wait_for_selector(".tile img")
            print(f"The first pictures after {time.perf_counter() - began:.1f} s. {page.inner_text('#notes')}")
            expect(page.locator("#notes")).not_to_contain_text(re.compile("Looking"), timeout=0)
            for number in range(10):
                began = time.perf_counter()
                page.keyboard.press(str(number % 3 + 1))
                page.evaluate("new Promise(requestAnimationFrame)")
                actions.append(time.perf_counter() - began)
                page.keyboard.press("End")
                page.keyboard.press(f"Shift+Digit{(number + 1) % 3 + 1}")
                began = time.perf_counter()
                page.keyboard.press("Enter")
                page.wait_for_selector("body[aria-busy=false]")
                screens.append(time.perf_counter() - began)
            process.terminate()
    for name, times in {"An action shows": actions, "The next screen, with new proposals,": screens}.items():
        print(f"{name} after {statistics.median(times):.2f} s, and at most {max(times):.2f}")


parser = argparse.ArgumentParser()
parser.add_argument("measure", choices=["order", "keys", "boxes", "waits"])
parser.add_argument("data", type=Path)
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--pictures", type=int, default=90)
parser.add_argument("--model")
given = parser.parse_args()
logging.disable(logging.WARNING)
with tempfile.TemporaryDirectory() as name:
    SCRATCH = Path(name)
    more = {"pictures": given.pictures, "model": given.model} if given.measure == "boxes" else {}
    globals()[given.measure](given.data, range(given.seeds), **more)
