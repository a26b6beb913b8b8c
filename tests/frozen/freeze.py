"""Adds the samples that a release lacks: `python -m tests.frozen.freeze NAME [RUN ...]`, with that release on the path.

A sample that exists is never rewritten.
"""

import json
import shutil
import sys
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import safe_open
from safetensors.numpy import load_file

import treadle
from tests.frozen import runs
from tests.frozen.models import predicted
from tests.support import InterruptAt, history, write_photos

SMALL = {"backbone": "test_resnet", "pretrained": False}
CELLS = {"cells": 3, "channels": 2, "size": 8, "batch_size": 4, "device": "cpu", "precision": "fp32"}
NETWORKS = {
    "classify": ["linear", "calibrated"],
    "anomaly": ["bank"],
    "rotated": ["onestage"],
    "multitask": ["linear"],
    "face": ["embedding", "mobilefacenet"],
    "video": ["tsn", "i3d", "motion"],
    "segment": ["joined", "light", "unet", "fpn", "pspnet", "deeplabv3", "deeplabv3plus"],
    "detect": ["onestage", "joined", "fasterrcnn", "ssd"],
    "instance": ["onestage", "joined"],
    "pose": ["onestage"],
    "track": ["siamrpn"],
    "search": ["supernet"],
}
TRAINING = {
    "joined": SMALL | {"backbone": "test_vit", "size": 64},
    "light": SMALL | {"backbone": "test_vit"},
    "mobilefacenet": {"pretrained": False},
    "supernet": CELLS | {"space": "nas-bench-201"},
}
WHOLE_OPTIONS = {"calibrated": SMALL | {"steps": 30, "val_fraction": 0.02}, "bank": SMALL | {"size": 32}}
EXAMPLES = ("autoencoder.py", "custom_extension.py", "own_model.py")
PAGES = ("options.md", "python.md")
PREDICTING = {"track": {"box": "20,20,16,24"}} | {
    task: {"threshold": 0} for task in ("detect", "instance", "pose", "rotated")
}


def outline(task, network, scratch):
    brief = {"network": network, "steps": 1, "batch_size": 2, "eval_every": 0, "val_fraction": 0}
    options = WHOLE_OPTIONS.get(network) or TRAINING.get(network, SMALL) | brief
    path = treadle.train(task, "digits", **options, out=scratch / network / task).model
    with safe_open(path, "np") as file:
        entry = {"name": f"{task}-{network}", "metadata": file.metadata(), "options": PREDICTING.get(task, {})}
    entry["frames"] = 2 if task in ("video", "track") else 1
    entry["tensors"] = {name: (values.dtype.name, values.shape) for name, values in load_file(path).items()}
    return entry | {"predicted": predicted(entry, scratch / "outlined.safetensors")}


def interrupted_run(scratch):
    """A searched network is the smallest that there is, and its run has a file of every kind."""
    write_photos(Path("photos"), 4)
    found = treadle.search("photos", **CELLS, space="nas-bench-201", steps=2, out=scratch / "search")
    shutil.copy(found.folder / "architecture.json", ".")
    options = CELLS | {"network": "architecture.json", "aux_weight": 0, "optimizer": "sgd", "ema": 0.5, "patience": 9}
    with suppress(treadle.Interrupted):
        treadle.train("classify", "photos", **options, steps=6, out="run", extensions=[InterruptAt(4)])
    shutil.rmtree("run/tensorboard")
    Path("run/.lock").unlink(missing_ok=True)
    return history(treadle.train("classify", "photos", **options, steps=6, out=scratch / "whole"))[-1]


def freeze_run_folder(release):
    with chdir(release), TemporaryDirectory() as name:
        Path("last-record.json").write_text(json.dumps(interrupted_run(Path(name))) + "\n")


def freeze_models(path):
    frozen = {json.loads(line)["name"] for line in path.read_text().splitlines()} if path.exists() else set()
    with path.open("a") as file, TemporaryDirectory() as scratch:
        for task, networks in NETWORKS.items():
            for network in (own for own in networks if f"{task}-{own}" not in frozen):
                print(json.dumps(outline(task, network, Path(scratch)), separators=(",", ":")), file=file)


def freeze_verdict(path):
    with TemporaryDirectory() as scratch, chdir(scratch):
        write_photos(Path("photos/train"), 4)
        write_photos(Path("photos/test"), 2, seed=1)
        shutil.copy(treadle.train("classify", "photos", **SMALL, size=32, steps=2).folder / "verdict.json", path)


def freeze_labels(release, task):
    from treadle.config.pages import LabelOptions
    from treadle.labelling.labels import Label, Shape
    from treadle.labelling.session import Session

    with TemporaryDirectory() as scratch, chdir(scratch):
        shutil.copytree(release / "photos", "photos")
        session = Session(task, Path("photos"), LabelOptions.parse({"layout": "unlabelled", "out": "out"}))
        shapes = (Shape("old", (2, 3, 20, 25), ((2.0, 3.0, 20.0, 3.0, 9.0, 25.0),)),)
        done = Label("done", "old") if task == "classify" else Label("done", shapes=shapes)
        with session.claimed():
            session.book.reserve(session.folder.names[1:2])
            session.label("tab", {0: done, 1: done, 2: Label("skipped"), 3: Label("unusable")}, 0)
            session.label("tab", {4: done}, 0)
            session.undo("tab")
            session.book.rename_class("tab", "old", "new")
            session.write()
        shutil.copytree("out", release / "labels" / task, ignore=shutil.ignore_patterns(".lock"))


def freeze(release, only=()):
    """`only` names the stopped runs to keep, for a release that left the others' files as they were."""
    (release / "examples").mkdir(parents=True, exist_ok=True)
    (release / "docs").mkdir(exist_ok=True)
    if not (release / "run").exists():
        freeze_run_folder(release)
    freeze_models(release / "models.jsonl")
    if not (release / "verdict.json").exists():
        freeze_verdict(release / "verdict.json")
    for task in ("classify", "instance"):
        if not (release / "labels" / task).exists():
            freeze_labels(release, task)
    for name in PAGES:
        if not (release / "docs" / name).exists():
            shutil.copy(Path(treadle.__file__).parents[2] / "docs" / name, release / "docs")
    if not (names := release / "docs/names.txt").exists():
        names.write_text("".join(" ".join(module.__all__) + "\n" for module in (treadle, treadle.jobs)))
    for name in EXAMPLES:
        if not (release / "examples" / name).exists():
            shutil.copy(Path(treadle.__file__).parents[2] / "examples" / name, release / "examples")
    for name in only or runs.RUNS:
        if not (release / "stopped" / f"{name}.tar.xz").exists():
            with TemporaryDirectory() as scratch, chdir(scratch):
                runs.freeze(name, release)


if __name__ == "__main__":
    freeze(Path(__file__).resolve().with_name(sys.argv[1]), sys.argv[2:])
