"""What a release stored opens, whole, in every later one. Each folder here is what one release wrote."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import treadle
from tests.frozen.models import predicted
from tests.support import history, weights
from treadle.cli.main import main
from treadle.report.verdict import Verdict

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/models.jsonl"))
MODELS = {
    f"{release.name}-{entry['name']}": entry
    for release in RELEASES
    for entry in map(json.loads, (release / "models.jsonl").read_text().splitlines())
}
RESUME = ["train", "classify", "photos", "--config", "run/recipe.yaml"]


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def copied(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def parts(step):
    return torch.load(f"run/checkpoints/step-{step}.pt", weights_only=True)["parts"].keys()


@pytest.mark.parametrize("name", MODELS)
def test_each_networks_model_predicts_what_it_did(name):
    assert predicted(MODELS[name], "model.safetensors") == pytest.approx(MODELS[name]["predicted"], rel=2e-3, abs=2e-3)


def test_a_model_scores_what_it_did(copied):
    stored = json.loads(Path("run/metrics.json").read_text())
    metrics = treadle.load("run", device="cpu").evaluate("photos").metrics
    assert {name: metrics[name] for name in stored} == pytest.approx(stored, abs=1e-5)


def test_a_run_continues_from_its_recipe_architecture_and_checkpoint(copied, said):
    assert main(["report", "run"]) == main(RESUME) == 0
    assert "Resuming from step 4" in said.text
    assert parts(6) >= parts(4) - {"InterruptAt/0"}
    expected = json.loads(Path("last-record.json").read_text())
    for name in ("step", "lr", "train/loss", "val/loss"):
        assert history("run")[-1][name] == pytest.approx(expected[name], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("run/best.safetensors", ["eval", "run", "photos"]),
        ("run/checkpoints/step-4.pt", RESUME),
        ("run/recipe.yaml", RESUME),
        ("run/run.json", RESUME),
        ("architecture.json", RESUME),
        ("run/figures/validation.json", ["report", "run"]),
    ],
)
def test_a_newer_version_is_refused(copied, name, command, capsys):
    path = Path(name)
    if path.suffix == ".pt":
        torch.save(torch.load(path, weights_only=True) | {"format_version": 99}, path)
    elif path.suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            metadata = file.metadata() | {"format_version": "99"}
        save_file(weights("run", "best"), path, metadata)
    else:
        path.write_text(re.sub(r'(format_version"?: ?)\d+', r"\g<1>99", path.read_text(), count=1))
    assert main(command) == 2
    assert re.search(rf"{path.name} has format version 99.*Upgrade Treadle", capsys.readouterr().err)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("*/verdict.json")), ids=lambda path: path.parent.name
)
def test_a_verdict_opens_whole(path):
    stored = json.loads(path.read_text())
    assert Verdict.read(path.parent, stored["metrics"]).model_dump(mode="json", include=set(stored)) == stored
