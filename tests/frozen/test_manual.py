"""What a release's manual showed still works: its flags, its public names and its Python."""

import re
import runpy
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
import torch

import treadle
from tests.support import TINY, write_photos
from treadle.cli.main import main
from treadle.jobs import registry

FLAG = r"--[a-z0-9-]+"
pytestmark = pytest.mark.parametrize(
    "release", [path.parent for path in sorted(Path(__file__).parent.glob("*/docs"))], ids=lambda path: path.name
)


def test_its_flags_are_kept(release, capsys):
    @cache
    def offered(*command):
        with suppress(SystemExit):
            main([*command, "--help"])
        return set(re.findall(FLAG, capsys.readouterr().out))

    sections = re.split(r"^##+ (.*)\n", (release / "docs/options.md").read_text("utf-8"), flags=re.MULTILINE)[1:]
    listed = 0
    for heading, text in zip(sections[::2], sections[1::2], strict=True):
        if flags := set(re.findall(r"^\| `(--[a-z0-9-]+)`", text, re.MULTILINE)):
            listed += len(flags)
            match heading.split(": "):
                case ["train", _]:
                    commands = [("train", task) for task in registry.TRAINABLE if f"{task}: train" in sections]
                case [tasks, "train"]:
                    commands = [("search",) if task == "search" else ("train", task) for task in tasks.split(", ")]
                case ["label"]:
                    commands = [("label", "instance")]
                case [*_, names]:
                    commands = [(name,) for name in names.split(", ")]
            fewer = {task: set(re.findall(FLAG, kept)) for task, kept in re.findall(r"Of these, (\w+) has (.*)", text)}
            assert all(fewer.get(command[-1], flags) <= offered(*command) for command in commands), heading
    assert listed > 150


def test_its_public_names_are_kept(release):
    for module, names in zip(
        (treadle, treadle.jobs), (release / "docs/names.txt").read_text().splitlines(), strict=True
    ):
        assert [name for name in names.split() if not hasattr(module, name)] == []


def test_its_python_runs(release, monkeypatch):
    """Each example runs as written, on a network and data that are small enough for a test."""
    train = treadle.train

    def small(task, data, **options):
        length = {} if "epochs" in options else {"steps": 2}
        return train(task, data, **TINY | length | {"overwrite": True} | options)

    monkeypatch.setattr(treadle, "train", small)
    for seed, folder in enumerate(("photos/train", "photos/val", "photos/test")):
        write_photos(Path(folder), 3, seed, {"blue": (40, 40, 200), "red": (200, 40, 40)})
    shutil.copytree("photos/val/red", "new")
    small("detect", "digits", out="runs/detect-cells", size=64, val_fraction=0)
    names = {
        "torch": torch,
        "upload": Path("new/0.png").read_bytes(),
        "dataset": torch.utils.data.TensorDataset(torch.eye(2), torch.eye(2)),
        "loss": torch.nn.MSELoss(),
        "Autoencode": runpy.run_path(str(release / "examples/autoencoder.py"))["Autoencode"],
    }
    blocks = re.findall(r"^```python\n(.*?)^```", (release / "docs/python.md").read_text("utf-8"), re.M | re.S)
    for block in (block for block in blocks if "a type error" not in block):
        exec(block, names := names | {"model": torch.nn.Linear(2, 2)})
    assert names["model"].task == "autoencode"
    assert Path("found.png").exists()
    assert Path("runs/own/history.jsonl").exists()
