"""The entry point under the real toolkit, which here reads local folders in place of /opt/ml."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import treadle
from tests import support
from tests.support import ROOT, TINY, checkpoints
from treadle import UserError
from treadle.sagemaker import hyperparameters

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the toolkit runs on Linux")

TOOLKIT = [sys.executable, "-c", "from sagemaker_training.cli.train import main; main()"]
USUAL = {"task": "classify", **TINY, "epochs": 2, "learning_rate": 0.004, "wd": 0.02, "betas": [0.8, 0.9]}


def container(base, photos, settings, hosts=("localhost",), host="localhost"):
    """Lay out the folders as SageMaker does, and return the environment that points the toolkit at them."""
    for folder in ("input/config", "model", "output/data", "code"):
        (base / folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "examples/sagemaker/train.py", base / "code")
    for channel, split in (("train", "train"), ("validation", "val")):
        shutil.copytree(photos / split, base / "input/data" / channel, dirs_exist_ok=True)
    script = {"sagemaker_program": "train.py", "sagemaker_submit_directory": str(base / "code")}
    configs = {
        "hyperparameters": {name: json.dumps(value) for name, value in (settings | script).items()},
        "inputdataconfig": {channel: {"TrainingInputMode": "File"} for channel in ("train", "validation")},
        "resourceconfig": {"current_host": host, "hosts": hosts, "network_interface_name": "lo"},
    }
    for name, content in configs.items():
        (base / f"input/config/{name}.json").write_text(json.dumps(content))
    return {
        "SAGEMAKER_BASE_DIR": str(base),
        "AWS_EC2_METADATA_DISABLED": "true",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }


@pytest.mark.slow
def test_a_spot_job_resumes_in_the_checkpoint_folder_and_leaves_its_model(photos, tmp_path):
    base = tmp_path / "ml"
    (base / "checkpoints").mkdir(parents=True)
    environment = container(base, photos, USUAL | {"epochs": 30, "save_every": 4})
    with support.started(TOOLKIT, **environment) as process:
        support.wait_until(lambda: checkpoints(base / "checkpoints"), process)
    result = support.run(TOOLKIT, **environment)
    assert re.search(r"Resuming from step [1-9]", result.stdout + result.stderr)

    recipe = yaml.safe_load((base / "model/recipe.yaml").read_text())
    assert [recipe[name] for name in ("lr", "weight_decay", "betas", "pretrained")] == [0.004, 0.02, [0.8, 0.9], False]
    metrics = treadle.load(base / "model").evaluate(photos).metrics
    patterns = re.findall(r'"Regex": r"(.*)"', (ROOT / "examples/sagemaker/launch.py").read_text())
    losses, accuracies = ([float(value) for value in re.findall(pattern, result.stdout)] for pattern in patterns)
    assert losses
    assert (max(accuracies), metrics["samples"]) == (pytest.approx(metrics["top1"]), 9)


@pytest.mark.slow
def test_two_hosts_with_their_own_disks_train_together(photos, tmp_path):
    hosts, port = ["127.0.0.1", "localhost"], str(support.free_port())
    first, second = (container(tmp_path / host, photos, USUAL, hosts, host) | {"MASTER_PORT": port} for host in hosts)
    with support.started(TOOLKIT, **first) as a, support.started(TOOLKIT, **second) as b:
        results = support.finish(a), support.finish(b)
    assert [result.returncode for result in results] == [0, 0], results
    assert "with 2 processes" in results[0].stdout + results[0].stderr
    assert [(tmp_path / host / "model/best.safetensors").exists() for host in hosts] == [True, False]


def test_a_failure_leaves_its_reason(photos, tmp_path):
    with support.started(TOOLKIT, **container(tmp_path / "ml", photos, USUAL | {"epocs": 3})) as process:
        assert support.finish(process).returncode != 0
    assert "Did you mean --epochs?" in (tmp_path / "ml/output/failure").read_text()[:1024]


def test_hyperparameters():
    words = ["--batch-size", "4", "--no_pretrained", "True", "--weights", "", "--wd", "0"]
    assert hyperparameters(words) == {"batch_size": "4", "pretrained": "false", "weight_decay": "0"}
    with pytest.raises(UserError, match="--key value"):
        hyperparameters(["--deterministic"])


def test_a_job_that_is_stopped_without_warning_leaves_the_models_saved_so_far(photos, tmp_path):
    base = tmp_path / "ml"
    (base / "checkpoints").mkdir(parents=True)
    with support.started(TOOLKIT, **container(base, photos, USUAL | {"epochs": 10**5, "save_every": 4})) as process:
        support.wait_until(lambda: checkpoints(base / "checkpoints"), process)
    names = {"best.safetensors", "last.safetensors", "metrics.json", "recipe.yaml"}
    assert {path.name for path in (base / "model").glob("[!.]*")} == names
    assert treadle.load(base / "model").classes == ("blue", "green", "red")
