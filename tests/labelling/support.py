"""Folders to label, and sittings on them."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tests.support import COLOURS, photo
from treadle.config.pages import LabelOptions
from treadle.labelling.labels import Label
from treadle.labelling.session import Session

SMALL = {"backbone": "test_resnet", "pretrained": False, "device": "cpu", "outliner": "none", "out": "out"}
SCENE = (200, 150)


def write_loose(per_class=12, root="photos"):
    """Returns each file's class, which its name does not tell."""
    rng, truth = np.random.default_rng(0), {}
    Path(root).mkdir(exist_ok=True)
    for number, name in enumerate(rng.permutation([*COLOURS] * per_class).tolist()):
        photo(rng, COLOURS[name]).save(Path(root, f"{number:03}.png"))
        truth[f"{number:03}.png"] = name
    return truth


def write_scenes(count=8):
    """Returns the box of the one red block in each."""
    rng, truth = np.random.default_rng(0), {}
    Path("photos").mkdir()
    for number in range(count):
        left, top = rng.integers(10, 70, 2).tolist()
        scene = Image.fromarray(rng.integers(0, 120, (*SCENE[::-1], 3), np.uint8))
        truth[f"{number}.png"] = box = (left, top, left + 80, top + 60)
        ImageDraw.Draw(scene).rectangle(box, COLOURS["red"])
        scene.save(f"photos/{number}.png")
    return truth


def sitting(task="classify", folder="photos", **options):
    session = Session(task, Path(folder), LabelOptions.parse(SMALL | options))
    session.out.mkdir(exist_ok=True)
    return session


def surveyed(session):
    for rows in session.survey.batches():
        session.survey.compute(rows)
    session.agenda.divide(session.options.seed)
    return session


def label(session, labels, tab="one"):
    """`labels` has a class or a `Label` for each name."""
    whole = {name: Label("done", given) if isinstance(given, str) else given for name, given in labels.items()}
    session.label(tab, {session.folder.rows[name]: one for name, one in whole.items()}, session.book.revision)


def in_tables(*sides):
    found = {}
    for path in (Path("out", f"{side}.csv") for side in sides or ("train", "val")):
        if path.exists():
            with path.open(encoding="utf-8-sig", newline="") as file:
                found |= {Path(row["path"]).name: row["label"] for row in csv.DictReader(file)}
    return found
